package main

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"
)

// endpoint is the webhook's address. Like a load balancer it passes each request
// to some consumer, and it notes those that it answers with success.
type endpoint struct {
	consumers func() []*process
	transport http.RoundTripper

	mu   sync.Mutex
	seen []int64
}

func (e *endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, "cut short", http.StatusServiceUnavailable)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	(&httputil.ReverseProxy{
		Transport: e.transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			consumers := e.consumers()
			r.Out.URL.Scheme, r.Out.URL.Host = "http", consumers[rand.N(len(consumers))].address()
		},
		ModifyResponse: func(reply *http.Response) error {
			if reply.StatusCode < http.StatusMultipleChoices {
				e.mu.Lock()
				defer e.mu.Unlock()
				e.seen = append(e.seen, fingerprint(r.Header.Get("Ce-Id"), body))
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}).ServeHTTP(w, r)
}

func (e *endpoint) arrivals() []int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.seen)
}
