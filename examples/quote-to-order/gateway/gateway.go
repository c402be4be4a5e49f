// Package gateway stands in for a payment provider, in the example's tests and its check.
package gateway

import (
	"encoding/json"
	"net/http"
	"slices"
	"sync"
)

// Limit is the largest charge that is not declined, in cents.
const Limit = 1_000_000

// Payment is a charge, or with a negative amount a refund.
type Payment struct {
	Order string
	Cents int64
}

// Gateway makes the payment that is posted to it, once for each Idempotency-Key.
type Gateway struct {
	// Flaky has it answer each payment's first request with 502, after it has moved the money.
	Flaky bool

	mu       sync.Mutex
	keys     []string
	payments []Payment
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var p Payment
	key := r.Header.Get("Idempotency-Key")
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case json.NewDecoder(r.Body).Decode(&p) != nil || key == "":
		w.WriteHeader(http.StatusBadRequest)
	case p.Cents > Limit:
		w.WriteHeader(http.StatusPaymentRequired)
	case !slices.Contains(g.keys, key):
		g.keys, g.payments = append(g.keys, key), append(g.payments, p)
		if g.Flaky {
			w.WriteHeader(http.StatusBadGateway)
		}
	}
}

// Payments returns those that were made, in order.
func (g *Gateway) Payments() []Payment {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.payments)
}
