package main

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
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
			postern:    func(r *run) { r.drainPostern(b, r.webhookTransport(r.slowEndpoint())) },
			bareClient: func(r *run) { r.drainBareHTTP(b, r.slowEndpoint()) },
		}})
	}
}

func (r *run) slowEndpoint() string {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		time.Sleep(webhookDelay)
	}))
	r.Cleanup(server.Close)
	return server.URL
}

func (r *run) webhookTransport(url string) *webhook.Transport {
	transport, err := webhook.NewTransport(webhook.TransportConfig{URL: url, Secret: webhookSecret})
	r.must(err)
	r.Cleanup(func() { _ = transport.Close() })
	return transport
}

func (r *run) drainBareHTTP(b backlog, url string) {
	b.events = r.size(b.events)
	workers := min(core.TraitsOf(r.webhookTransport(url)).Concurrency, b.keyCount())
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
