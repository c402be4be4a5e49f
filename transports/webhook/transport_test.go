package webhook_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/transporttest"
	"github.com/postern/postern/transports/webhook"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	answer := func(status string) func(*core.Message) {
		return func(m *core.Message) { m.Headers = map[string]string{"X-Answer": status} }
	}
	transporttest.Run(t, func(t *testing.T) transporttest.Destination {
		var rec recorder
		network, proxied := proxy.ForURL(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
			if status, err := strconv.Atoi(r.Header.Get("X-Answer")); err == nil {
				w.WriteHeader(status)
				return
			}
			rec.ServeHTTP(w, r)
		}))
		return transporttest.Destination{
			Transport:       newTransport(t, webhook.TransportConfig{URL: proxied, Secret: secret, Permanent: []int{422}}),
			AttributePrefix: "ce-",
			Received:        func() []transporttest.Delivery { return deliveries(rec.requests()) },
			Refuse: map[core.FailureKind]func(*core.Message){
				core.KindPermanent: answer("422"), core.KindUnavailable: answer("503"),
			},
			Interrupt: func() func() { network.Cut(); return network.Restore },
			Stall:     func() func() { network.BlackHole(); return network.Restore },
		}
	})
}

func deliveries(requests []request) (all []transporttest.Delivery) {
	for _, r := range requests {
		headers := map[string]string{}
		for name := range r.header {
			if headers[name] = r.header.Get(name); strings.HasPrefix(name, "Ce-") {
				headers[name], _ = url.PathUnescape(headers[name])
			}
		}
		all = append(all, transporttest.Delivery{ID: headers["Ce-Id"], Payload: r.body, ContentType: headers["Content-Type"], Headers: headers})
	}
	return all
}

func TestStatusesAreClassedAndRepliesNotQuoted(t *testing.T) {
	t.Parallel()
	var requests atomic.Int32
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		body, _ := io.ReadAll(r.Body)
		status, _ := strconv.Atoi(r.URL.Query().Get("status"))
		w.Header().Set("Location", "/s3cret?status=200")
		w.WriteHeader(status)
		_, _ = w.Write(body)
	})
	for kind, statuses := range map[core.FailureKind][]int{
		"":                   {200, 201, 202, 204, 299},
		core.KindPermanent:   {451},
		core.KindUnavailable: {401, 410, 429, 502, 503, 504},
		core.KindPlain:       {301, 302, 303, 304, 307, 308, 400, 403, 404, 405, 408, 409, 413, 415, 422, 500, 501, 599},
	} {
		for _, status := range statuses {
			err := post(t, webhook.TransportConfig{URL: fmt.Sprintf("%s/s3cret?token=s3cret&status=%d", address, status), Permanent: []int{451}}, message())
			assert.EqualValues(t, 1, requests.Swap(0), "no redirect is followed")
			if kind == "" {
				assert.NoError(t, err)
				continue
			}
			require.Error(t, err)
			f := core.Classify(err)
			assert.Equal(t, kind, f.Kind, status)
			assert.Equal(t, fmt.Sprint("http_", status), f.Code)
			assert.NotContains(t, err.Error(), "s3cret")
		}
	}
}

func TestRetryAfter(t *testing.T) {
	t.Parallel()
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Retry-After", r.URL.Query().Get("after"))
		w.WriteHeader(map[string]int{"/": 429, "/forbidden": 403}[r.URL.Path])
	})
	limited := core.Classify(post(t, webhook.TransportConfig{URL: address + "/forbidden?after=60"}, message()))
	assert.Equal(t, core.KindUnavailable, limited.Kind)
	assert.NotZero(t, limited.Until)

	until := func(value string) time.Time {
		return core.Classify(post(t, webhook.TransportConfig{URL: address + "?after=" + url.QueryEscape(value)}, message())).Until
	}
	for value, wait := range map[string]time.Duration{"120": 2 * time.Minute, "99999999999999999999999": time.Hour} {
		before := time.Now()
		got := until(value)
		assert.WithinRange(t, got, before.Add(wait), time.Now().Add(wait))
	}
	date := time.Now().Add(30 * time.Minute).UTC()
	for _, layout := range []string{http.TimeFormat, time.ANSIC} {
		assert.WithinDuration(t, date, until(date.Format(layout)), 2*time.Second)
	}
	for _, value := range []string{"", "0", "-5", "soon", "NaN", "Mon, 02 Jan 2006 15:04:05 GMT"} {
		assert.Zero(t, until(value), value)
	}
}

func TestFailureWithoutAStatusQuotesNoSecret(t *testing.T) {
	t.Parallel()
	raw := func(reply string) string {
		return serve(t, func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_, _ = io.WriteString(conn, reply)
			_ = conn.Close()
		})
	}
	network, refusing := proxy.ForURL(t, raw(""))
	network.Cut()
	for address, kind := range map[string]core.FailureKind{
		refusing:                           core.KindUnavailable,
		raw(""):                            core.KindPlain,
		raw("s3cret\r\n\r\n"):              core.KindPlain,
		raw("HTTP/1.1 200 OK\r\ns3cret\n"): core.KindPlain,
		raw("HTTP/1.1 500 s3cret\r\n\r\n"): core.KindPlain,
	} {
		address = strings.Replace(address, "//", "//s3cret:s3cret@", 1) + "/s3cret?token=s3cret"
		err := post(t, webhook.TransportConfig{URL: address}, message())
		require.Error(t, err)
		assert.Equal(t, kind, core.Classify(err).Kind, err)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestReplyThatNeverEndsStillAcknowledges(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 8 << 20} {
		address := serve(t, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = w.Write(make([]byte, size))
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		})
		assert.NoError(t, post(t, webhook.TransportConfig{URL: address}, message()))
	}
}

func TestEventCannotSteerTheRequest(t *testing.T) {
	t.Parallel()
	var rec recorder
	address := serve(t, rec.ServeHTTP)
	for _, headers := range []map[string]string{
		{"Host": "other"}, {"content-LENGTH": "1"}, {"Transfer-Encoding": "chunked"}, {"Upgrade": "h2c"},
		{"Postern-Signature": "v1,x"}, {"X-Note": "s3cret\r\nX-Admin: 1"}, {"two words": "x"},
	} {
		m := message()
		m.Headers = headers
		err := post(t, webhook.TransportConfig{URL: address}, m)
		require.Error(t, err, headers)
		assert.Equal(t, core.KindPermanent, core.Classify(err).Kind)
		assert.NotContains(t, err.Error(), "s3cret")
	}
	assert.Empty(t, rec.requests())

	m := message()
	m.Topic, m.Headers = "/elsewhere", map[string]string{"authorization": "event"}
	got := capture(t, webhook.TransportConfig{URL: "/hook?a=b", Header: http.Header{"authorization": {"Bearer route\n"}}}, m)
	assert.Equal(t, "/hook?a=b", got.uri)
	assert.Equal(t, []string{"Bearer route"}, got.header.Values("Authorization"))
	assert.NotContains(t, got.header, "Idempotency-Key")
	assert.NotContains(t, got.header, "Webhook-Signature")
}

func TestAttributesAreEncodedAsTheBindingSays(t *testing.T) {
	t.Parallel()
	m := message()
	m.CorrelationID, m.Headers = "a \"b\" 5% é\n+/:", map[string]string{"ce-subject": "x y"}
	got := capture(t, webhook.TransportConfig{}, m)
	assert.Equal(t, "a%20%22b%22%205%25%20%C3%A9%0A+/:", got.header.Get("ce-correlationid"))
	assert.Equal(t, "x%20y", got.header.Get("ce-subject"))
}

func TestStandardWebhooksLibraryVerifiesWithEitherSecret(t *testing.T) {
	t.Parallel()
	m := message()
	m.ID = "order.7 é"
	got := capture(t, webhook.TransportConfig{Secret: secret + ", " + strings.TrimRight(otherSecret, "=") + "\r\n"}, m)
	assert.Equal(t, "order%2E7%20%C3%A9", got.header.Get("webhook-id"))
	for _, s := range []string{secret, otherSecret} {
		verifier, err := standardwebhooks.NewWebhook(s)
		require.NoError(t, err)
		assert.NoError(t, verifier.Verify(got.body, got.header))
		assert.Error(t, verifier.Verify([]byte("{}"), got.header))
	}
}

func TestTLSAndBasicAuthentication(t *testing.T) {
	t.Parallel()
	var rec recorder
	cert := testenv.NewCertificate(t)
	server := httptest.NewUnstartedServer(&rec)
	server.TLS, server.EnableHTTP2 = cert.Server, true
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	t.Cleanup(server.Close)
	address := strings.Replace(server.URL, "//", "//app:p%40ss@", 1)

	err := post(t, webhook.TransportConfig{URL: address}, message())
	require.ErrorContains(t, err, "certificate")
	assert.Equal(t, core.KindUnavailable, core.Classify(err).Kind)

	require.NoError(t, post(t, webhook.TransportConfig{URL: address, TLS: cert.Client}, message()))
	user, password, _ := rec.requests()[0].build().BasicAuth()
	assert.Equal(t, "app:p@ss", user+":"+password)
}

func TestBatchIsPostedSideBySide(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int32
	all := make(chan struct{})
	transport := newTransport(t, webhook.TransportConfig{URL: serve(t, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if arrived.Add(1) == 3 {
			close(all)
		}
		select {
		case <-all:
		case <-r.Context().Done():
		}
	})})
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	assert.Equal(t, make([]error, 3), transport.Publish(ctx, []*core.Message{message(), message(), message()}))
}

func TestBadConfigIsRefused(t *testing.T) {
	t.Parallel()
	const good = "http://127.0.0.1/s3cret"
	for want, cfg := range map[string]webhook.TransportConfig{
		"URL is empty":        {},
		"http:// or https://": {URL: "127.0.0.1/s3cret"},
		"not base64":          {URL: good, Secret: "whsec_s3cret!"},
		"at least 24":         {URL: good, Secret: "whsec_s3cret00"},
		"blank":               {URL: good, Secret: "\n"},
		"Concurrency":         {URL: good, Concurrency: -1},
		"TLS is set":          {URL: good, TLS: &tls.Config{}},
		"control character":   {URL: good, Header: http.Header{"Authorization": {"s3cret\nx"}}},
		"attribute":           {URL: good, Header: http.Header{"Ce-Id": {"1"}}},
		"leave those two":     {URL: good, Endpoint: at(good)},
		"two empty":           {Secret: secret, Endpoint: at(good)},
		"is for Endpoint":     {URL: good, Allow: loopback},
		"without a Proxy":     {Endpoint: at(good), Allow: loopback, Proxy: good},
		"not valid":           {Endpoint: at(good), Allow: []netip.Prefix{{}}},
		"Proxy: URL":          {URL: good, Proxy: "s3cret"},
		"300 to 599":          {URL: good, Permanent: []int{200}},
		"MaxIdleConns":        {URL: good, MaxIdleConns: -1},
		"transport's to set":  {Endpoint: at(good), Header: http.Header{"Host": {"s3cret"}}},
		"choose one":          {URL: "http://a:s3cret@127.0.0.1/", Header: http.Header{"Authorization": {"x"}}},
	} {
		_, err := webhook.NewTransport(cfg)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
