package core_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestOutageCountsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, err := range map[string]error{"declared": core.Unavailable(errRefused), "plain errors": errRefused} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.route.Retry = core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: 3}
			r.failWith(func(*core.Message) error { return err })
			r.add("a1", "a2", "b1", "c1", "d1")
			r.start()
			testenv.Eventually(t, "a probe with each key", func() bool {
				return min(r.tried("a1"), r.tried("b1"), r.tried("c1"), r.tried("d1")) > 1
			})
			r.awaitCount(1, "outbox_route WHERE outage = 'refused'")
			require.Zero(t, r.count("outbox_parked"))

			r.failWith(nil)
			r.awaitCount(5, "outbox_event WHERE status = 'PUBLISHED' AND attempt_count = 1")
			r.awaitCount(0, "outbox_route WHERE outage IS NOT NULL")
			r.requireOrder(t)
		})
	}
}

func TestBadEventsThatLookLikeAnOutageHoldNoOtherKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuse(errRefused, "a1", "b1", "c1", "d1")
	r.add("a1", "b1", "c1", "d1", "a2")
	r.start()
	r.awaitCount(1, "outbox_route WHERE outage IS NOT NULL")
	r.add("e1")
	r.WaitStatus("e1", "PUBLISHED")
	r.awaitCount(4, "outbox_event WHERE status = 'FAILED'")
	r.WaitStatus("a2", "HELD")
}

func TestDestinationIsLeftAloneForAsLongAsItAsks(t *testing.T) {
	t.Parallel()
	r, until := newRig(t), time.Now().Add(2*time.Second)
	r.failWith(func(*core.Message) error {
		if time.Now().Before(until) {
			return &core.Failure{Kind: core.KindUnavailable, Until: until}
		}
		return nil
	})
	r.add("a1")
	r.start()
	r.await(t, 1)
	require.LessOrEqual(t, r.tried("a1"), 2)
}

func TestPausedRouteSendsNothing(t *testing.T) {
	t.Parallel()
	r, other := newRig(t), &sink{}
	r.exec(`WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('pause', 'test', 'test') RETURNING id)
		INSERT INTO postern.outbox_pause SELECT 'main', id FROM op`)
	routes := []core.Route{r.route, {Name: "other", Transport: other}}
	r.Enqueue(routes, named("a1")...)
	r.StartRelay(core.RelayConfig{Routes: routes})
	r.WaitStatus("a1", "PENDING,PUBLISHED")
	require.Empty(t, r.ids())
	r.exec(`DELETE FROM postern.outbox_pause`)
	r.await(t, 1)
}

func TestStuckKeyDoesNotFillTheWindow(t *testing.T) {
	t.Parallel()
	r, release := newRig(t), make(chan struct{})
	r.route.Transport = core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		if batch[0].ID == "hot1" {
			<-release
		}
		return r.Publish(ctx, batch)
	})
	r.bulk("hot", 3000, "'hot'", 4000)
	r.add("b1")
	cfg := r.config()
	cfg.MaxBufferBytes = 2 << 20
	r.StartRelay(cfg)
	r.WaitStatus("b1", "PUBLISHED")
	require.Equal(t, "PUBLISHING", r.Status("hot1"))
	require.Equal(t, "true", r.column("hot1", "locked_by IS NOT NULL AND locked_until > now()"))
	require.Equal(t, "PENDING", r.Status("hot2"))
	close(release)
	r.await(t, 3001)
	r.requireOrder(t)
}

func TestBytesInFlightStayWithinTheLimit(t *testing.T) {
	t.Parallel()
	const limit = 4 << 20
	r := newRig(t)
	var flying, sent atomic.Int64
	var exceeded atomic.Bool
	r.route.Transport = core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		size := int64(len(batch) * len(batch[0].Payload))
		if flying.Add(size) > limit {
			exceeded.Store(true)
		}
		defer flying.Add(-size)
		sent.Add(int64(len(batch)))
		return make([]error, len(batch))
	})
	r.bulk("n", 400, "i", 256<<10)
	cfg := r.config()
	cfg.MaxBufferBytes = limit
	r.StartRelay(cfg)
	r.WaitStatus("n400", "PUBLISHED")
	testenv.Eventually(t, "every event", func() bool { return sent.Load() == 400 })
	require.False(t, exceeded.Load())
}

func TestFailureIsLoggedWithItsContextAndNoContent(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuse(core.Permanent(errRefused), "id1")
	r.Enqueue([]core.Route{r.route}, core.Event{
		ID: "id1", Type: "Paid", AggregateType: "ORDER", AggregateID: "o7", CorrelationID: "co", CausationID: "ca",
		TraceParent: "00-4bf9-00f0-01", Payload: []byte("secret"), Headers: map[string]string{"token": "secret"},
	})
	var out bytes.Buffer
	cfg := r.config()
	cfg.Logger = slog.New(slog.NewTextHandler(&out, nil))
	stop := r.StartRelay(cfg)
	r.WaitStatus("id1", "DEAD")
	stop()
	for name, value := range map[string]string{
		"event_id": "id1", "event_type": "Paid", "aggregate_type": "ORDER", "aggregate_id": "o7", "correlation_id": "co",
		"causation_id": "ca", "trace_id": "4bf9", "attempt": "1", "topic": "main", "reason": "refused",
	} {
		require.Contains(t, out.String(), fmt.Sprintf(" %s=%s", name, value))
	}
	require.NotContains(t, out.String(), "secret")
}
