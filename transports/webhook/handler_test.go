package webhook_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/jackc/pgx/v5"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/webhook"
)

// receiver is a running consumer that keeps the events it handles. An event's
// type can make it fail.
type receiver struct {
	t        *testing.T
	url      string
	consumer *inbox.Consumer
	stop     func()

	mu     sync.Mutex
	events []core.Event
}

func newReceiver(t *testing.T) *receiver { return newDecodingReceiver(t, nil) }

func newDecodingReceiver(t *testing.T, decode func(inbox.Message) (core.Event, error)) *receiver {
	o := outboxtest.New(t)
	rc := &receiver{t: t, url: o.URL}
	var err error
	rc.consumer, err = inbox.New(inbox.Pgx(o.Pool), inbox.Config{Name: "receiver", Decode: decode, Logger: testenv.Logger(t)},
		func(_ context.Context, _ pgx.Tx, e core.Event) error {
			switch e.Type {
			case "Poison":
				return core.Permanent(errors.New("poison"))
			case "Outage":
				return core.Unavailable(errors.New("outage"))
			}
			rc.mu.Lock()
			defer rc.mu.Unlock()
			rc.events = append(rc.events, e)
			return nil
		})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(context.WithoutCancel(t.Context()))
	var running sync.WaitGroup
	running.Go(func() { assert.NoError(t, rc.consumer.Run(ctx)) })
	rc.stop = func() { cancel(); running.Wait() }
	t.Cleanup(rc.stop)
	testenv.Eventually(t, "the consumer to start", func() bool { return rc.consumer.Ready() == nil })
	return rc
}

func (rc *receiver) handler(cfg webhook.HandlerConfig) http.Handler {
	if cfg.Secret == "" {
		cfg.Secret = secret
	}
	if cfg.Sender == "" && cfg.Sources == nil {
		cfg.Sources, cfg.AnyTenant = []string{"shop", "another shop", "test"}, true
	}
	h, err := webhook.NewHandler(rc.consumer, cfg)
	require.NoError(rc.t, err)
	return h
}

// take returns the events handled since the last call.
func (rc *receiver) take() []core.Event {
	rc.mu.Lock()
	defer rc.mu.Unlock()
	events := rc.events
	rc.events = nil
	return events
}

func status(h http.Handler, req *http.Request) int {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return w.Code
}

// signed signs as a sender that is not ours.
func signed(t *testing.T, id string, at time.Time, header http.Header, body []byte) request {
	signer, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	signature, err := signer.Sign(id, at, body)
	require.NoError(t, err)
	header.Set("webhook-id", id)
	header.Set("webhook-timestamp", strconv.FormatInt(at.Unix(), 10))
	header.Set("webhook-signature", signature)
	return request{header, "/", body}
}

func TestEventArrivesWholeAndOnce(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	cfg := webhook.TransportConfig{
		URL:    serve(t, rc.handler(webhook.HandlerConfig{Secret: otherSecret + " " + secret}).ServeHTTP),
		Secret: secret, Header: http.Header{"Authorization": {"Bearer s3cret"}},
	}
	m := message()
	m.ID, m.CorrelationID, m.Headers = `"order.7" 100%`, "żółć", map[string]string{"x-Region": "eu", "x-empty": ""}
	m.TraceParent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
	require.NoError(t, post(t, cfg, m))
	require.NoError(t, post(t, cfg, m))
	assert.Equal(t, []core.Event{m.Event}, rc.take())

	m.Source = "another shop"
	require.NoError(t, post(t, cfg, m))
	assert.Len(t, rc.take(), 1, "two sources may use one id")
}

func TestChangedRequestIsRefused(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{MaxBodyBytes: 100})
	original := capture(t, webhook.TransportConfig{Secret: secret}, message())
	set := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header.Set(name, value) }
	}
	body := func(from io.Reader) func(*http.Request) {
		return func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(from), -1 }
	}
	for name, test := range map[string]struct {
		change func(*http.Request)
		want   int
	}{
		"method":            {func(r *http.Request) { r.Method = http.MethodGet }, 405},
		"no signature":      {set("webhook-signature", ""), 401},
		"webhook-id":        {set("webhook-id", "other"), 401},
		"dot in webhook-id": {set("webhook-id", "a.b"), 400},
		"timestamp":         {set("webhook-timestamp", "soon"), 401},
		"body":              {body(strings.NewReader("{}")), 401},
		"cut body":          {body(iotest.ErrReader(io.ErrUnexpectedEOF)), 408},
		"long body":         {body(bytes.NewReader(make([]byte, 101))), 413},
		"long length":       {func(r *http.Request) { r.ContentLength = 101 }, 413},
		"ce-id":             {set("ce-id", "other"), 412},
		"ce-source":         {set("ce-source", "other"), 412},
		"ce-type":           {set("ce-type", "OrderRefunded"), 412},
		"second ce-tenant":  {func(r *http.Request) { r.Header.Add("ce-tenantid", "other") }, 412},
		"dropped ce-tenant": {func(r *http.Request) { r.Header.Del("ce-tenantid") }, 412},
		"content type":      {set("content-type", "application/cloudevents+json"), 412},
		"list":              {set("postern-signed-headers", "ce-id"), 412},
		"no own signature":  {set("postern-signature", ""), 401},
	} {
		req := original.build()
		test.change(req)
		assert.Equal(t, test.want, status(h, req), name)
	}
	assert.Equal(t, 401, status(h, capture(t, webhook.TransportConfig{Secret: otherSecret}, message()).build()))
	assert.Empty(t, rc.take())

	req := original.build()
	req.Header.Set("ce-causationid", "added")
	req.Header.Set("ce_id", "added")
	require.Equal(t, 204, status(h, req))
	e := rc.take()[0]
	assert.Empty(t, e.CausationID, "an unlisted header is not read")
	assert.Equal(t, original.header.Get("ce-id"), e.ID)
}

func TestPlainStandardWebhook(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "pay 100%"})
	body := []byte(`{"type":"invoice.paid","data":{"id":7}}`)
	send := func(h http.Handler, at time.Time) int {
		return status(h, signed(t, "msg_1", at, http.Header{"Content-Type": {"application/json"}, "Cookie": {"s3cret"}}, body).build())
	}
	assert.Equal(t, 401, send(rc.handler(webhook.HandlerConfig{}), time.Now()), "not admitted by default")
	assert.Equal(t, 401, send(h, time.Now().Add(-10*time.Minute)))
	assert.Equal(t, 401, send(h, time.Now().Add(10*time.Minute)))
	assert.Equal(t, 204, send(h, time.Now()))
	assert.Equal(t, 204, send(h, time.Now()))
	assert.Equal(t, []core.Event{{
		ID: "msg_1", Source: "pay 100%", Type: "invoice.paid", Version: 1, ContentType: "application/json", Payload: body,
	}}, rc.take())

	batch := signed(t, "msg_2", time.Now(), http.Header{"Content-Type": {"application/cloudevents-batch+json"}}, []byte("[]"))
	assert.Equal(t, 422, status(h, batch.build()))
}

func TestFailingEventIsParkedAndOutageIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	var log bytes.Buffer
	logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	send := func(eventType string, timeout time.Duration) int {
		m := message()
		m.Type, m.Key = eventType, eventType
		req := capture(t, webhook.TransportConfig{URL: "/?token=s3cret", Secret: secret}, m).build()
		return status(rc.handler(webhook.HandlerConfig{Timeout: timeout, Logger: logger}), req)
	}
	assert.Equal(t, 204, send("Poison", 0))
	assert.Equal(t, 503, send("Outage", 100*time.Millisecond))
	rc.stop()
	assert.Equal(t, 503, send("Late", 0))

	assert.Equal(t, "Poison DEAD", testenv.Value[string](t, rc.url, "SELECT string_agg(event_type || ' ' || status, ',') FROM postern.inbox_event"))
	assert.Contains(t, log.String(), "not running")
	assert.NotContains(t, log.String(), "s3cret")
}

func TestBadHandlerConfigIsRefused(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]webhook.HandlerConfig{
		"Secret is empty": {},
		"not base64":      {Secret: "s3cret!"},
		"needs Sender":    {Secret: secret, TrustHeaders: true},
		"set either":      {Secret: secret},
		"empty name":      {Secret: secret, Sources: []string{""}},
		"choose one":      {Secret: secret, Sender: "a", Tenants: []string{"a"}, AnyTenant: true},
		"MaxBodyBytes":    {Secret: secret, Sender: "a", MaxBodyBytes: -1},
		"Timeout":         {Secret: secret, Sender: "a", Timeout: -1},
	} {
		_, err := webhook.NewHandler(&inbox.Consumer{}, cfg)
		assert.ErrorContains(t, err, want)
	}
}

func TestSignedEventWithTooManyAttributesIsRefused(t *testing.T) {
	t.Parallel()
	rc := newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{Sender: "partner", TrustHeaders: true})
	body, header := []byte(`{"specversion":"1.0","id":"1","source":"partner","type":"Placed"`), http.Header{}
	for i := range int64(700_000) {
		name := strconv.FormatInt(i, 36)
		if body = append(body, `,"x`+name+`":1`...); i < 40_000 {
			header.Set("ce-x"+name, "1")
		}
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, signed(t, "1", time.Now(), http.Header{}, append(body, '}')).build())
	assert.Equal(t, http.StatusUnprocessableEntity, w.Code)
	assert.Contains(t, w.Body.String(), "limit of 1000 attributes")
	assert.Equal(t, http.StatusRequestHeaderFieldsTooLarge, status(h, signed(t, "2", time.Now(), header, []byte("{}")).build()))
	assert.Empty(t, rc.take())
}
