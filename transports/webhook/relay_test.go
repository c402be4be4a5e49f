package webhook_test

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/webhook"
)

func TestOutboxToInboxWithLostReplies(t *testing.T) {
	t.Parallel()
	o, rc := outboxtest.New(t), newReceiver(t)
	h := rc.handler(webhook.HandlerConfig{})
	var requests atomic.Int32
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if h.ServeHTTP(w, r); requests.Add(1)%5 == 0 {
			panic(http.ErrAbortHandler)
		}
	})
	routes := []core.Route{{
		Name: "partner", Transport: newTransport(t, webhook.TransportConfig{URL: address, Secret: secret}),
		Retry: core.RetryPolicy{Backoff: []time.Duration{10 * time.Millisecond}},
	}}
	events := make([]core.Event, 60)
	for i := range events {
		events[i] = core.Event{Type: "Placed", Key: fmt.Sprint(i % 6)}
	}
	ids := o.Enqueue(routes, events...)
	o.StartRelay(core.RelayConfig{Routes: routes})

	want, got := map[string][]string{}, map[string][]string{}
	for i, id := range ids {
		o.WaitStatus(id, "PUBLISHED")
		want[events[i].Key] = append(want[events[i].Key], id)
	}
	for _, e := range rc.take() {
		got[e.Key] = append(got[e.Key], e.ID)
	}
	assert.Equal(t, want, got)
	assert.Greater(t, int(requests.Load()), len(ids))
}

func TestRelayHonoursRetryAfter(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var arrivals []time.Time
	address := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		if arrivals = append(arrivals, time.Now()); len(arrivals) == 1 {
			w.Header().Set("Retry-After", "2")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	})
	o := outboxtest.New(t)
	routes := []core.Route{{Name: "partner", Transport: newTransport(t, webhook.TransportConfig{URL: address}), Retry: core.RetryPolicy{MaxAttempts: 1}}}
	ids := o.Enqueue(routes, core.Event{Type: "Placed"})
	o.StartRelay(core.RelayConfig{Routes: routes})
	o.WaitStatus(ids[0], "PUBLISHED")

	mu.Lock()
	defer mu.Unlock()
	require.Len(t, arrivals, 2)
	assert.GreaterOrEqual(t, arrivals[1].Sub(arrivals[0]), 2*time.Second)
}

func TestRefusalsAreStoredAndLoggedWithoutSecrets(t *testing.T) {
	t.Parallel()
	address := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.WriteHeader(map[string]int{"Bad": 422, "Broken": 500, "Good": 200}[r.Header.Get("ce-type")])
		_, _ = w.Write(body)
	})
	address = strings.Replace(address, "//", "//app:s3cret@", 1) + "/s3cret?token=s3cret"
	o := outboxtest.New(t)
	routes := []core.Route{{Name: "partner", Transport: newTransport(t, webhook.TransportConfig{URL: address, Secret: secret, Permanent: []int{422}})}}
	event := func(eventType, key string) core.Event {
		return core.Event{Type: eventType, Key: key, Payload: []byte(`"s3cret"`)}
	}
	ids := o.Enqueue(routes, event("Bad", "a"), event("Broken", "b"), event("Good", "b"), event("Good", "c"))
	var log bytes.Buffer
	stop := o.StartRelay(core.RelayConfig{Routes: routes, Logger: slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))})
	for i, status := range []string{"DEAD", "FAILED", "HELD", "PUBLISHED"} {
		o.WaitStatus(ids[i], status)
	}
	stop()

	stored := testenv.Value[string](t, o.URL, "SELECT string_agg(last_error_code || last_error_message, ' ') FROM postern.outbox_event")
	assert.Contains(t, stored, "http_422")
	assert.Contains(t, log.String(), "422")
	assert.NotContains(t, stored+log.String(), "s3cret")
	assert.NotContains(t, stored+log.String(), secret)
}
