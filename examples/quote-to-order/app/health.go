package app

import (
	"context"
	"net/http"
)

// checked is a relay or a consumer.
type checked interface {
	Ready() error
	Live() error
}

// probes serves the health of a service's parts, if it has an address for that.
func probes(addr string, parts ...checked) func(context.Context) error {
	if addr == "" {
		return func(context.Context) error { return nil }
	}
	mux := http.NewServeMux()
	mux.Handle("GET /readyz", probe(checked.Ready, parts))
	mux.Handle("GET /livez", probe(checked.Live, parts))
	return func(ctx context.Context) error { return listen(ctx, addr, mux) }
}

func probe(check func(checked) error, parts []checked) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for _, part := range parts {
			if err := check(part); err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
		}
	}
}
