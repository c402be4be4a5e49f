package webhook_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/webhook"
)

const (
	secret      = "whsec_dGhlIGZpcnN0IHNlY3JldCBvZiB0aGVzZSB0ZXN0cw=="
	otherSecret = "whsec_dGhlIHNlY29uZCBzZWNyZXQgb2YgdGhlc2UgdGVzdHM="
)

type request struct {
	header http.Header
	uri    string
	body   []byte
}

// build makes the request again, with its own copy of the headers.
func (r request) build() *http.Request {
	req := httptest.NewRequest(http.MethodPost, r.uri, bytes.NewReader(r.body))
	req.Header = r.header.Clone()
	return req
}

// recorder is an endpoint that keeps what it accepts.
type recorder struct {
	mu       sync.Mutex
	accepted []request
}

func (rec *recorder) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	rec.mu.Lock()
	defer rec.mu.Unlock()
	rec.accepted = append(rec.accepted, request{r.Header, r.RequestURI, body})
}

func (rec *recorder) requests() []request {
	rec.mu.Lock()
	defer rec.mu.Unlock()
	return slices.Clone(rec.accepted)
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func newTransport(t *testing.T, cfg webhook.TransportConfig) *webhook.Transport {
	transport, err := webhook.NewTransport(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, transport.Close()) })
	return transport
}

var loopback = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}

// at finds one URL for every message.
func at(url string) func(context.Context, *core.Message) (webhook.Endpoint, error) {
	return func(context.Context, *core.Message) (webhook.Endpoint, error) { return webhook.Endpoint{URL: url}, nil }
}

func message() *core.Message {
	return &core.Message{Route: "partner", Topic: "partner", Event: core.Event{
		ID: core.NewID(), Source: "shop", Type: "OrderPlaced", Version: 2, Key: "acme:7",
		Tenant: "acme", AggregateType: "ORDER", AggregateID: "7", AggregateVersion: 1 << 40,
		ContentType: "application/json", Payload: []byte(`{"card": "s3cret"}`),
		OccurredAt: time.Date(2026, 5, 6, 7, 8, 9, 123456000, time.UTC),
	}}
}

func post(t *testing.T, cfg webhook.TransportConfig, m *core.Message) error {
	return newTransport(t, cfg).Publish(t.Context(), []*core.Message{m})[0]
}

// capture returns the request that a transport makes for m.
func capture(t *testing.T, cfg webhook.TransportConfig, m *core.Message) request {
	var rec recorder
	cfg.URL = serve(t, rec.ServeHTTP) + cfg.URL
	require.NoError(t, post(t, cfg, m))
	return rec.requests()[0]
}
