package webhook_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/webhook"
)

func TestEachMessageGetsItsEndpointsURLSecretAndHeaders(t *testing.T) {
	t.Parallel()
	var rec recorder
	address := serve(t, rec.ServeHTTP)
	endpoints := map[string]webhook.Endpoint{
		"acme":   {URL: address + "/acme", Secret: secret, Header: http.Header{"x-plan": {"gold"}, "X-Token": {"acme's"}}},
		"globex": {URL: address + "/globex#top", Secret: otherSecret},
	}
	transport := newTransport(t, webhook.TransportConfig{
		Endpoint: func(_ context.Context, m *core.Message) (webhook.Endpoint, error) { return endpoints[m.Tenant], nil },
		Header:   http.Header{"X-Plan": {"basic"}}, Allow: loopback,
	})
	for i, want := range []struct{ tenant, plan, token string }{{"acme", "gold", "acme's"}, {"globex", "basic", ""}} {
		m := message()
		m.Tenant = want.tenant
		require.NoError(t, endpoints[m.Tenant].Validate())
		require.NoError(t, transport.Publish(t.Context(), []*core.Message{m})[0])
		got := rec.requests()[i]
		assert.Equal(t, "/"+want.tenant, got.uri)
		assert.Equal(t, []string{want.plan}, got.header.Values("X-Plan"))
		assert.Equal(t, want.token, got.header.Get("X-Token"))
		verifier, err := standardwebhooks.NewWebhook(endpoints[m.Tenant].Secret)
		require.NoError(t, err)
		assert.NoError(t, verifier.Verify(got.body, got.header))
	}
}

func TestBadEndpointIsAnOutageThatSaysWhy(t *testing.T) {
	t.Parallel()
	good := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") }) + "/s3cret"
	for want, e := range map[string]webhook.Endpoint{
		"URL is empty":        {},
		"http:// or https://": {URL: "file:///s3cret"},
		"malformed":           {URL: "http://s3cret:%zz@127.0.0.1"},
		"not base64":          {URL: good, Secret: "s3cret!"},
		"transport's to set":  {URL: good, Header: http.Header{"Host": {"s3cret"}}},
		"attribute":           {URL: good, Header: http.Header{"Ce-Tenantid": {"s3cret"}}},
	} {
		require.ErrorContains(t, e.Validate(), want)
		find := func(context.Context, *core.Message) (webhook.Endpoint, error) { return e, nil }
		err := post(t, webhook.TransportConfig{Endpoint: find, Allow: loopback}, message())
		require.ErrorContains(t, err, want)
		assert.Equal(t, core.Failure{Kind: core.KindUnavailable, Code: "bad_endpoint", Err: err}, core.Classify(err))
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestLookupErrorsAreClassed(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		lookup func() error
		kind   core.FailureKind
		code   string
	}{
		{func() error { return fmt.Errorf("acme: %w", webhook.ErrNoEndpoint) }, core.KindPermanent, "no_endpoint"},
		{func() error { return core.Deferred(webhook.ErrNoEndpoint, time.Time{}) }, core.KindDeferred, "deferred"},
		{func() error { return context.DeadlineExceeded }, core.KindUnavailable, "endpoint_lookup"},
		{func() error { panic("s3cret") }, core.KindUnavailable, "endpoint_lookup"},
	} {
		find := func(context.Context, *core.Message) (webhook.Endpoint, error) { return webhook.Endpoint{}, tt.lookup() }
		err := post(t, webhook.TransportConfig{Endpoint: find}, message())
		assert.Equal(t, core.Failure{Kind: tt.kind, Code: tt.code, Err: err}, core.Classify(err))
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

// watched starts a server, with TLS and HTTP/2 if it has a certificate, that counts its connections.
func watched(t *testing.T, cert *testenv.Certificate, opened, closed *atomic.Int32) string {
	server := httptest.NewUnstartedServer(&recorder{})
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if counter := map[http.ConnState]*atomic.Int32{http.StateNew: opened, http.StateClosed: closed}[state]; counter != nil {
			counter.Add(1)
		}
	}
	if cert == nil {
		server.Start()
	} else {
		server.TLS, server.EnableHTTP2 = cert.Server, true
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	return server.URL
}

func TestLoopbackIsDialledOnlyIfAllowedOrFixed(t *testing.T) {
	t.Parallel()
	var opened, closed atomic.Int32
	address := watched(t, nil, &opened, &closed)
	for _, host := range []string{"127.0.0.1", "localhost", "[::ffff:127.0.0.1]"} {
		err := post(t, webhook.TransportConfig{Endpoint: at(strings.Replace(address, "127.0.0.1", host, 1) + "/s3cret")}, message())
		require.ErrorContains(t, err, "not a public host")
		assert.Equal(t, core.Failure{Kind: core.KindUnavailable, Code: "refused_address", Err: err}, core.Classify(err))
		assert.NotContains(t, err.Error(), "s3cret")
	}
	require.NoError(t, post(t, webhook.TransportConfig{Endpoint: at(address), Allow: loopback}, message()))
	require.NoError(t, post(t, webhook.TransportConfig{URL: address}, message()))
	assert.EqualValues(t, 2, opened.Load())
}

func TestNamedProxyGetsTheRequest(t *testing.T) {
	t.Parallel()
	var direct, proxy recorder
	address := serve(t, direct.ServeHTTP) + "/hook"
	require.NoError(t, post(t, webhook.TransportConfig{Endpoint: at(address), Proxy: serve(t, proxy.ServeHTTP)}, message()))
	assert.Equal(t, address, proxy.requests()[0].uri)
	assert.Empty(t, direct.requests())
}

func TestConnectionsStayBoundedOverManyEndpoints(t *testing.T) {
	t.Parallel()
	const endpoints, idle = 20, 3
	var opened, closed atomic.Int32
	var address string
	cert := testenv.NewCertificate(t)
	transport := newTransport(t, webhook.TransportConfig{
		Endpoint: func(context.Context, *core.Message) (webhook.Endpoint, error) {
			return webhook.Endpoint{URL: address}, nil
		},
		Allow: loopback, MaxIdleConns: idle, TLS: cert.Client,
	})
	for range endpoints {
		address = watched(t, &cert, &opened, &closed)
		require.NoError(t, transport.Publish(t.Context(), []*core.Message{message()})[0])
	}
	testenv.Eventually(t, "the oldest connections to close", func() bool { return closed.Load() == endpoints-idle })
	assert.EqualValues(t, endpoints, opened.Load())
}

func TestEndpointsFailAloneAndRecoverInOrder(t *testing.T) {
	t.Parallel()
	var rec recorder
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		rec.ServeHTTP(w, r)
	})
	// One tenant has them all, so only Lane tells them apart.
	names := []string{"url", "secret", "path", "lookup", "none", "good"}
	broken := map[string]webhook.Endpoint{"url": {URL: "partner"}, "secret": {URL: address, Secret: "short"}, "path": {URL: address + "/typo"}}
	var mended atomic.Bool
	var mu sync.Mutex
	tries := map[string]int{}
	transport := newTransport(t, webhook.TransportConfig{
		Allow: loopback,
		Lane:  func(m *core.Message) string { return m.Type },
		Endpoint: func(_ context.Context, m *core.Message) (webhook.Endpoint, error) {
			mu.Lock()
			defer mu.Unlock()
			switch tries[m.Type]++; {
			case mended.Load(), m.Type == "good":
				return webhook.Endpoint{URL: address}, nil
			case m.Type == "lookup":
				return webhook.Endpoint{}, errors.New("the table is locked")
			case m.Type == "none":
				return webhook.Endpoint{}, webhook.ErrNoEndpoint
			}
			return broken[m.Type], nil
		},
	})
	routes := []core.Route{{Name: "hooks", Transport: transport, Retry: core.RetryPolicy{MaxAttempts: 1, Backoff: []time.Duration{50 * time.Millisecond}}}}
	var events []core.Event
	for i := range 12 {
		for _, name := range names {
			events = append(events, core.Event{Type: name, Tenant: "acme", Key: fmt.Sprint(name, i%4)})
		}
	}
	o := outboxtest.New(t)
	ids := o.Enqueue(routes, events...)
	o.StartRelay(core.RelayConfig{Routes: routes})
	waitCount(t, o, 12, "status = 'PUBLISHED'")
	waitCount(t, o, 4, "status = 'DEAD' AND last_error_code = 'no_endpoint'")
	testenv.Eventually(t, "each broken endpoint to be probed", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return min(tries["url"], tries["secret"], tries["path"], tries["lookup"]) > 6
	})
	assert.Equal(t, 4, count(t, o, "status = 'DEAD'"))

	mended.Store(true)
	want, got := map[string][]string{}, map[string][]string{}
	for i, e := range events {
		if e.Type == "none" && want[e.Key] == nil {
			o.Request("retry", ids[i])
		}
		want[e.Key] = append(want[e.Key], ids[i])
	}
	waitCount(t, o, len(events), "status = 'PUBLISHED'")
	for _, r := range rec.requests() {
		key := r.header.Get("ce-partitionkey")
		got[key] = append(got[key], r.header.Get("ce-id"))
	}
	assert.Equal(t, want, got)
}
