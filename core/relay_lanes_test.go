package core_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// tenant commits n events of a tenant, with the ids tenant1, tenant2 and so on.
func (r *rig) tenant(name string, n int, key string) {
	r.exec(`INSERT INTO postern.outbox (route, id, source, topic, event_type, event_version, content_type, occurred_at, tenant_id, partition_key, payload)
		SELECT $1, $2 || i, 'test', 't', 'Test', 1, 'text/plain', now(), $2, (`+key+`)::text, 'x' FROM generate_series(1, $3::integer) i`,
		r.route.Name, name, n)
}

// startSmall starts a relay whose window holds about 1,500 events.
func (r *rig) startSmall() (stop func()) {
	cfg := r.config()
	cfg.MaxBufferBytes, cfg.StopTimeout = 1<<20, 1
	return r.StartRelay(cfg)
}

func TestUnavailableEventsAreParkedWhileTheirLaneSucceeds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.traits, r.route.Retry.MaxAttempts = core.Traits{BatchSize: 1, Concurrency: 32}, 1
	r.failWith(func(m *core.Message) error {
		if m.Position%20 == 10 {
			return core.Unavailable(errRefused)
		}
		return nil
	})
	r.bulk("n", 2000, "i", 1)
	r.start()
	r.await(t, 1900)
	r.awaitCount(100, "outbox_parked WHERE status = 'FAILED' AND attempt_count = 0 AND last_error_message = 'refused'")
}

func TestUnavailableEventHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuse(core.Unavailable(errRefused), "hot1")
	r.bulk("hot", 6000, "'hot'", 1)
	r.add("b1")
	r.startSmall()
	require.Equal(t, []string{"b1"}, r.await(t, 1))
	r.failWith(nil)
	r.await(t, 6001)
	r.requireOrder(t)
}

func TestLaneThatIsOutKillsNothingAndHoldsNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.route.Retry.MaxAttempts = 1
	r.failWith(func(m *core.Message) error {
		if m.Tenant == "down" {
			return errRefused
		}
		return nil
	})
	r.tenant("down", 500, "'d' || i % 50")
	r.tenant("up", 500, "'u' || i % 50")
	r.tenant("behind", 1, "'d1'")
	r.start()
	r.WaitStatus("up500", "PUBLISHED")
	require.Zero(t, r.tried("behind1"), "a key's order is stronger than its lane")
	r.failWith(nil)
	r.awaitCount(1001, "outbox_event WHERE status = 'PUBLISHED' AND attempt_count = 1")
	r.requireOrder(t)
}

func TestSlowBacklogIsSetAsideAndComesBackInOrder(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"one key": "'k'", "some keys": "i % 40", "a key each": "i", "unordered": "NULL"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, release := newRig(t), make(chan struct{})
			r.traits = core.Traits{BatchSize: 100, Ordered: true}
			r.route.LaneLimit.Concurrency = 2
			r.route.Transport = traited{r.traits, func(ctx context.Context, batch []*core.Message) []error {
				if batch[0].Tenant == "slow" {
					select {
					case <-release:
					case <-ctx.Done():
						return nil
					}
				}
				return r.Publish(ctx, batch)
			}}
			r.tenant("slow", 8000, key)
			r.tenant("quick", 1, "'q'")
			stop := r.startSmall()
			require.Equal(t, []string{"quick1"}, r.await(t, 1))
			require.Greater(t, r.count("outbox_parked WHERE status = 'HELD'"), 3000)

			stop()
			close(release)
			r.startSmall()
			r.await(t, 8001)
			r.requireOrder(t)
			r.awaitCount(0, "outbox_parked")
			require.Equal(t, name == "unordered", r.messages()[8000].Unordered)
		})
	}
}

type traited struct {
	traits core.Traits
	core.TransportFunc
}

func (t traited) Traits() core.Traits { return t.traits }

func TestHangingKeysGetABoundedShareOfTheSlots(t *testing.T) {
	t.Parallel()
	const concurrency = 8
	r := newRig(t)
	var retrying, most atomic.Int64
	r.route.Timeout, r.route.Retry.Backoff = 600*time.Millisecond, []time.Duration{time.Millisecond}
	r.route.Transport = traited{core.Traits{BatchSize: 1, Concurrency: concurrency}, func(ctx context.Context, batch []*core.Message) []error {
		if !strings.HasPrefix(batch[0].ID, "bad") {
			return r.Publish(ctx, batch)
		}
		if r.Publish(ctx, batch); r.tried(batch[0].ID) > 1 {
			most.Store(max(most.Load(), retrying.Add(1)))
			defer retrying.Add(-1)
		}
		<-ctx.Done()
		return []error{ctx.Err()}
	}}
	r.bulk("bad", 16, "'bad' || i", 1)
	r.bulk("good", 500, "i", 1)
	r.start()
	r.await(t, 516)
	testenv.Eventually(t, "a hanging event to use an attempt", func() bool { return r.count("outbox_parked WHERE attempt_count > 0") > 0 })
	require.LessOrEqual(t, most.Load(), int64(concurrency/2))
}

func TestLimitsBoundARouteAndEachOfItsLanes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.route.Lane = func(m *core.Message) string { return m.Headers["endpoint"] }
	r.route.Limit, r.route.LaneLimit = core.Limit{Concurrency: 2}, core.Limit{Rate: 0.001}
	for i := range 6 {
		// The larger payloads are not in the relay's pages.
		e := core.Event{ID: fmt.Sprint(i), Type: "Test", Headers: map[string]string{"endpoint": fmt.Sprint(i % 2)}, Payload: make([]byte, i*5000)}
		r.Enqueue([]core.Route{r.route}, e)
	}
	r.add("other")
	r.start()
	r.awaitCount(3, "outbox_event WHERE status = 'PUBLISHED'")
	require.ElementsMatch(t, []string{"0", "1", "other"}, r.ids())
}

func TestLimitThatCannotBeKeptIsRefused(t *testing.T) {
	t.Parallel()
	for want, route := range map[string]core.Route{
		"LaneLimit.Rate is -1":                     {LaneLimit: core.Limit{Rate: -1}},
		"Limit.Concurrency is -1":                  {Limit: core.Limit{Concurrency: -1}},
		"is 9, and the transport takes 8 calls at": {Limit: core.Limit{Concurrency: 9}},
	} {
		route.Name, route.Transport = "main", &sink{traits: core.Traits{Concurrency: 8}}
		_, err := core.NewRelay("postgres://localhost/none", core.RelayConfig{Routes: []core.Route{route}})
		require.ErrorContains(t, err, want)
	}
}
