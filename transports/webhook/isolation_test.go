package webhook_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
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

func count(t *testing.T, o *outboxtest.Outbox, condition string) (n int) {
	t.Helper()
	require.NoError(t, o.Pool.QueryRow(t.Context(), "SELECT count(*) FROM postern.outbox_event WHERE "+condition).Scan(&n))
	return n
}

func waitCount(t *testing.T, o *outboxtest.Outbox, want int, condition string) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(want, " events with ", condition), func() bool { return count(t, o, condition) == want })
}

// relayTo enqueues events on the route, and relays them to a handler with the least buffer.
func relayTo(t *testing.T, handler http.HandlerFunc, route core.Route, events []core.Event) (o *outboxtest.Outbox, ids []string) {
	o = outboxtest.New(t)
	route.Name, route.Transport = "partner", newTransport(t, webhook.TransportConfig{URL: serve(t, handler), Secret: secret})
	routes := []core.Route{route}
	ids = o.Enqueue(routes, events...)
	o.StartRelay(core.RelayConfig{Routes: routes, MaxBufferBytes: 1 << 20, StopTimeout: time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	return o, ids
}

// spread returns n events, each with a key of its own.
func spread(eventType string, n int) (events []core.Event) {
	for i := range n {
		events = append(events, core.Event{Type: eventType, Key: fmt.Sprint(eventType, i)})
	}
	return events
}

func firewall(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("ce-type") == "Bad" {
		w.WriteHeader(http.StatusForbidden)
	}
}

func TestForbiddenEventsFailWhileTheRestFlow(t *testing.T) {
	t.Parallel()
	const n = 400
	events := spread("Good", n)
	for i := 0; i < n; i += 20 {
		events[i].Type = "Bad"
	}
	o, _ := relayTo(t, firewall, core.Route{}, events)
	waitCount(t, o, n-n/20, "status = 'PUBLISHED'")
	waitCount(t, o, n/20, "status = 'FAILED' AND last_error_code = 'http_403'")
}

func TestForbiddenEventHoldsOnlyItsKeyHoweverLong(t *testing.T) {
	t.Parallel()
	const behind = 5000 // More than the buffer holds.
	events := []core.Event{{Type: "Bad", Key: "stuck"}}
	for range behind {
		events = append(events, core.Event{Type: "Behind", Key: "stuck"})
	}
	o, ids := relayTo(t, firewall, core.Route{}, append(events, spread("Good", 50)...))
	waitCount(t, o, 50, "status = 'PUBLISHED'")
	o.WaitStatus(ids[0], "FAILED")
	waitCount(t, o, behind, "status = 'HELD'")
}

func TestKeysThatHangLeaveSlotsForTheRest(t *testing.T) {
	t.Parallel()
	const hanging, healthy = 100, 736
	var arrived atomic.Int32
	handler := func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Header.Get("ce-type") == "Hang" {
			arrived.Add(1)
			<-r.Context().Done()
		}
	}
	// Eight keys, so that each event has to win a slot anew.
	events := spread("Hang", hanging)
	for i := range healthy {
		events = append(events, core.Event{Type: "Good", Key: fmt.Sprint(i % 8)})
	}
	o, _ := relayTo(t, handler, core.Route{Timeout: time.Second, Retry: core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}}}, events)
	waitCount(t, o, healthy, "status = 'PUBLISHED'")
	assert.Less(t, int(arrived.Load()), healthy, "healthy events did not each wait for a timeout")
}

func TestWrongSecretKillsNothing(t *testing.T) {
	t.Parallel()
	const n = 200
	var verifier atomic.Pointer[standardwebhooks.Webhook]
	expect := func(secret string) {
		v, err := standardwebhooks.NewWebhook(secret)
		require.NoError(t, err)
		verifier.Store(v)
	}
	expect(otherSecret)
	var refused atomic.Int32
	handler := func(w http.ResponseWriter, r *http.Request) {
		if body, _ := io.ReadAll(r.Body); verifier.Load().Verify(body, r.Header) != nil {
			refused.Add(1)
			w.WriteHeader(http.StatusBadRequest)
		}
	}
	o, _ := relayTo(t, handler, core.Route{Retry: core.RetryPolicy{MaxAttempts: 1}}, spread("Placed", n))
	testenv.Eventually(t, "the first requests and some probes", func() bool { return refused.Load() > 36 })
	assert.Zero(t, count(t, o, "status IN ('DEAD', 'PUBLISHED')"))
	expect(secret)
	waitCount(t, o, n, "status = 'PUBLISHED'")
}

func TestEndpointsThatBeginToHangCostOthersNoTimeout(t *testing.T) {
	t.Parallel()
	address := serve(t, func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); r.Header.Get("ce-type") == "Hang" {
			<-r.Context().Done()
		}
	})
	routes := []core.Route{{Name: "tenants", Timeout: time.Hour, Transport: newTransport(t, webhook.TransportConfig{
		Endpoint: func(context.Context, *core.Message) (webhook.Endpoint, error) {
			return webhook.Endpoint{URL: address}, nil
		},
		Allow: loopback,
	})}}
	events := append(spread("Hang", 500), spread("Good", 200)...)
	for i := range events {
		events[i].Tenant = fmt.Sprint(events[i].Type, i%50)
	}
	o := outboxtest.New(t)
	o.Enqueue(routes, events...)
	o.StartRelay(core.RelayConfig{Routes: routes, StopTimeout: time.Millisecond})
	waitCount(t, o, 200, "status = 'PUBLISHED'")
}
