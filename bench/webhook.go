package main

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/webhook"
)

const (
	webhookDelay  = 20 * time.Millisecond
	webhookSecret = "whsec_dGhlIHNlY3JldCBvZiB0aGUgYmVuY2htYXJrcw=="
)

// The endpoint takes 20 ms, and Postern signs each request. bare-client measures
// what the concurrency limit allows: as many goroutines as the limit, or as keys
// if those are fewer, post the bare payloads from memory in no order.
func init() {
	for name, b := range map[string]backlog{
		"drain-webhook":         {events: 3000},
		"drain-webhook/50-keys": {events: 3000, keys: 50},
		"drain-webhook/1-key":   {events: 60, keys: 1},
		"drain-webhook/100-kb":  {events: 1500, payload: 100_000},
	} {
		register(scenario{name: name, targets: []target{{atLeast: 0.8, against: bareClient}}, systems: systems{
			postern:    func(r *run) { r.drainPostern(b, r.webhookTo(r.slowEndpoint())) },
			bareClient: func(r *run) { r.drainBareHTTP(b, r.slowEndpoint()) },
		}})
	}
}

func (r *run) slowEndpoint() string { return r.serve(acceptSlowly) }

func acceptSlowly(http.ResponseWriter, *http.Request) { time.Sleep(webhookDelay) }

// serve returns the URL of a server on loopback that reads each request, and then answers.
func (r *run) serve(answer http.HandlerFunc) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		answer(w, req)
	}))
	r.Cleanup(server.Close)
	return server.URL
}

func (r *run) webhookTo(url string) *webhook.Transport {
	return r.webhookTransport(webhook.TransportConfig{URL: url, Secret: webhookSecret})
}

// webhookPerTenant posts each event to the path that is named after its tenant.
func (r *run) webhookPerTenant(url string) *webhook.Transport {
	return r.webhookTransport(webhook.TransportConfig{
		Allow: []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")},
		Endpoint: func(_ context.Context, m *core.Message) (webhook.Endpoint, error) {
			return webhook.Endpoint{URL: url + "/" + m.Tenant, Secret: webhookSecret}, nil
		},
	})
}

func (r *run) webhookTransport(cfg webhook.TransportConfig) *webhook.Transport {
	transport, err := webhook.NewTransport(cfg)
	r.must(err)
	r.Cleanup(func() { _ = transport.Close() })
	return transport
}

func (r *run) drainBareHTTP(b backlog, url string) {
	b.events = r.size(b.events)
	workers := min(core.TraitsOf(r.webhookTo(url)).Concurrency, b.keyCount())
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: workers}}
	r.Cleanup(client.CloseIdleConnections)
	messages := b.messages()
	r.timed(b.events, func() {
		r.parallel(workers, func(worker int) {
			for i := worker; i < len(messages); i += workers {
				req, err := http.NewRequestWithContext(r.ctx, http.MethodPost, url, bytes.NewReader(messages[i].Payload))
				r.must(err)
				reply, err := client.Do(req)
				r.must(err)
				r.must(reply.Body.Close())
			}
		})
	})
}
