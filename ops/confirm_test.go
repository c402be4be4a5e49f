package ops_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

var scheduledOnQ = ops.Filter{Route: "q", Statuses: []string{"scheduled"}}

// delay enqueues n events without a key on the route "q", due in an hour.
func delay(r *opstest.Rig, n int) {
	r.Inbox.Exec(`SELECT count(postern.enqueue('q', 'q', 'Changed', 'x', id => 's' || g, partition_key => '',
		available_at => now() + interval '1 hour')) FROM generate_series(1, $1::integer) g`, n)
}

// fallDue lets the hour pass.
func fallDue(r *opstest.Rig) {
	r.Inbox.Exec(`UPDATE postern.outbox SET available_at = created_at + interval '1 ms' WHERE available_at IS NOT NULL`)
	r.Inbox.Exec(`UPDATE postern.outbox_parked SET next_attempt_at = now() WHERE status = 'SCHEDULED'`)
}

// meanwhile returns a change during whose confirmation something happens.
func meanwhile(f ops.Filter, happen func()) ops.Change {
	return ops.Change{Filter: f, Audit: opstest.Audit, Confirm: func(ops.Result) bool { happen(); return true }}
}

// deadAndUnserved has a DEAD a1 and a HELD a2 on the route "q", and no relay.
func deadAndUnserved(t *testing.T) *opstest.Rig {
	t.Helper()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "a1")
	r.Put("q", "a1", "a2")
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 1, Held: 1})
	stop()
	r.Fail(nil, "a1")
	return r
}

func TestDiscardedEventsThatFallDueAreNeverSent(t *testing.T) {
	t.Parallel()
	for name, n := range map[string]int{"parked": 10_000, "unread": 2500} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			delay(r, n)
			if name == "parked" {
				stop := r.Serve("q")
				r.Inbox.WaitCount(n, "postern.outbox_parked")
				stop()
			}
			changes(t, int64(n), r.Client.Discard, byFilter(scheduledOnQ))
			fallDue(r)
			r.Serve("q")
			r.WaitCounts("q", ops.Counts{})
			assert.Zero(t, len(r.Sent()))
			assert.Equal(t, n, r.Inbox.Count("postern.outbox_outcome WHERE discarded_by IS NOT NULL"))
		})
	}
}

func TestDiscardThatRacesWithTheRelayCountsOnlyWhatWasNotSent(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	delay(r, 1000)
	stop := r.Serve("q")
	r.Inbox.WaitCount(1000, "postern.outbox_parked")
	stop()
	fallDue(r)
	var sent atomic.Int64
	slow := core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		time.Sleep(time.Duration(len(batch)) * 20 * time.Millisecond)
		sent.Add(int64(len(batch)))
		return make([]error, len(batch))
	})
	r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "q", Transport: oneAtATime{slow}}}})
	testenv.Eventually(t, "the first to be sent", func() bool { return sent.Load() > 0 })

	result, err := r.Client.Discard(t.Context(), byFilter(scheduledOnQ))
	require.NoError(t, err)
	r.WaitCounts("q", ops.Counts{})
	assert.Equal(t, 1000-sent.Load(), result.Changed)
	operations, err := r.Client.Operations(t.Context(), 1)
	require.NoError(t, err)
	assert.Equal(t, result.Changed, operations[0].Scope.Changed)
}

type oneAtATime struct{ core.Transport }

func (oneAtATime) Traits() core.Traits { return core.Traits{BatchSize: 1, Concurrency: 1} }

func TestDiscardOnAPausedRouteOutlastsAPromptResume(t *testing.T) {
	t.Parallel()
	r := deadAndUnserved(t)
	_, err := r.Client.Pause(t.Context(), ops.Target{Route: "q"}, opstest.Audit)
	require.NoError(t, err)
	r.Serve("q")
	r.Request("discard", "a1")
	r.WaitStatus("a1", "DISCARDED")
	// By two checkpoints later, the relay has a2 in memory.
	r.Inbox.WaitCount(1, "postern.outbox_checkpoint WHERE n = $1::text::bigint + 2",
		r.Inbox.Strings(`SELECT max(n)::text FROM postern.outbox_checkpoint`)[0])
	r.Inbox.Exec(`WITH resumed AS (DELETE FROM postern.outbox_pause RETURNING operation_id)
		INSERT INTO postern.outbox_request (route, position, action, operation_id)
		SELECT route, position, 'discard', operation_id FROM postern.outbox_parked, resumed`)
	r.WaitCounts("q", ops.Counts{})
	assert.Empty(t, r.Sent())
}

func TestDiscardReachesALineBeforeItsBlocker(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	ids := make([]string, 1100)
	for i := range ids {
		ids[i] = fmt.Sprint("a", i)
	}
	r.Put("q", ids...)
	r.Fail(opstest.ErrRefused, "a-dead")
	r.Put("q", "a-dead")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 1})
	changes(t, 1100, r.Client.Replay, byFilter(ops.Filter{Route: "q"}))
	r.WaitCounts("q", ops.Counts{Dead: 1, Held: 1100})

	// The replays are older than their blocker, and the relay keeps up with each batch.
	change := byFilter(ops.Filter{Statuses: []string{"dead", "held"}})
	change.Progress = func(ops.Result) {
		testenv.Eventually(t, "the relay to take up the requests", func() bool { return r.Inbox.Count("postern.outbox_request") == 0 })
		if r.Status("a-dead") == "DISCARDED" {
			r.WaitCounts("q", ops.Counts{})
		}
	}
	changes(t, 1101, r.Client.Discard, change)
	assert.Equal(t, 1100, len(r.Sent()))
}

func TestDiscardOutlastsItsRoute(t *testing.T) {
	t.Parallel()
	t.Run("renamed", func(t *testing.T) {
		t.Parallel()
		r := deadAndUnserved(t)
		delay(r, 1)
		changes(t, 2, r.Client.Discard, byID(ops.Outbox, "a1", "s1"))
		result, err := r.Client.RenameRoute(t.Context(), "q", "new", opstest.Audit)
		require.NoError(t, err)
		assert.EqualValues(t, 1, result.Changed)
		fallDue(r)
		r.Serve("new")
		r.WaitCounts("new", ops.Counts{})
		assert.Equal(t, []string{"a2"}, r.Sent())
		assert.Equal(t, "DISCARDED DISCARDED", r.Status("a1")+" "+r.Status("s1"))
	})
	t.Run("taken over", func(t *testing.T) {
		t.Parallel()
		r := deadAndUnserved(t)
		delay(r, 1)
		changes(t, 2, r.Client.Discard, byID(ops.Outbox, "a1", "s1"))
		fallDue(r)
		r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "new", Formerly: "q", Transport: r}}})
		r.WaitStatus("a2", "PUBLISHED")
		r.WaitCounts("new", ops.Counts{})
		assert.Equal(t, []string{"a2"}, r.Sent())
		assert.Equal(t, "DISCARDED DISCARDED", r.Status("a1")+" "+r.Status("s1"))
	})
	t.Run("retired", func(t *testing.T) {
		t.Parallel()
		r := deadAndUnserved(t)
		result := changes(t, 2, r.Client.Discard, byID(ops.Outbox, "a1", "a2"))
		_, err := r.Client.RetireRoute(t.Context(), "q", opstest.Audit, nil)
		require.NoError(t, err)
		assert.Equal(t, 2, r.Inbox.Count("postern.outbox_outcome WHERE discarded_by = $1", result.Operation))
	})
}

func TestRetryCannotFollowADiscardThatWaits(t *testing.T) {
	t.Parallel()
	r := deadAndUnserved(t)
	changes(t, 1, r.Client.Retry, byID(ops.Outbox, "a1"))
	changes(t, 1, r.Client.Discard, byID(ops.Outbox, "a1"))
	for _, repair := range []func(context.Context, ops.Change) (ops.Result, error){r.Client.Retry, r.Client.Replay} {
		_, err := repair(t.Context(), byID(ops.Outbox, "a1"))
		require.ErrorIs(t, err, ops.ErrRefused)
		require.ErrorContains(t, err, "has discarded it")
	}
	assert.Zero(t, changes(t, 0, r.Client.Retry, byFilter(ops.Filter{Route: "q"})).Matched)
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	assert.Equal(t, []string{"a2"}, r.Sent())
}

func TestChangeLeavesWhatWasNotShown(t *testing.T) {
	t.Parallel()
	for _, kind := range []ops.Kind{ops.Outbox, ops.Inbox} {
		t.Run("discard in the "+string(kind), func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			r.Fail(opstest.ErrRefused, "a1", "a2", "b1")
			wait := r.WaitStatus
			if kind == ops.Inbox {
				c, _ := r.Consume(inbox.Config{})
				r.Receive(c, "a1", "a2", "b1")
				wait = r.Inbox.WaitStatus
			} else {
				r.Put("q", "a1", "a2", "b1")
				r.Serve("q")
				r.WaitCounts("q", ops.Counts{Dead: 2, Held: 1})
			}
			changes(t, 1, r.Client.Discard, meanwhile(ops.Filter{Kind: kind, Statuses: []string{"dead"}}, func() {
				changes(t, 1, r.Client.Discard, byID(kind, "a1"))
				wait("a2", "DEAD")
			}))
			wait("b1", "DISCARDED")
			wait("a2", "DEAD")
		})
	}
	t.Run("replay", func(t *testing.T) {
		t.Parallel()
		r := deadAndUnserved(t)
		r.Put("q", "b1", "c1")
		r.Serve("q")
		r.WaitCounts("q", ops.Counts{Dead: 1, Held: 1})
		changes(t, 1, r.Client.Replay, meanwhile(ops.Filter{Route: "q"}, func() {
			changes(t, 1, r.Client.Retry, byID(ops.Outbox, "a1"))
			changes(t, 1, r.Client.Replay, byID(ops.Outbox, "b1"))
			r.WaitCounts("q", ops.Counts{})
		}))
		r.WaitCounts("q", ops.Counts{})
		assert.ElementsMatch(t, []string{"a1", "a2", "b1", "b1", "c1", "c1"}, r.Sent())
	})
	t.Run("forget", func(t *testing.T) {
		t.Parallel()
		r := opstest.New(t)
		c, _ := r.Consume(inbox.Config{})
		r.Fail(opstest.ErrRefused, "a1")
		r.Receive(c, "a1", "b1")
		changes(t, 1, r.Client.Forget, meanwhile(ops.Filter{Consumer: "test"}, func() {
			r.Fail(nil, "a1")
			changes(t, 1, r.Client.Retry, byID(ops.Inbox, "a1"))
			r.Inbox.WaitStatus("a1", "PROCESSED")
		}))
		r.Receive(c, "a1")
		assert.Equal(t, []string{"b1", "a1"}, r.Inbox.Effects())
	})
	t.Run("dismiss", func(t *testing.T) {
		t.Parallel()
		r := opstest.New(t)
		c, _ := r.Consume(inbox.Config{})
		send := func(body string) {
			m := inboxtest.Message("a1", "a")
			m.Body = []byte(body)
			r.Handle(c, m)
		}
		send("first")
		send("second")
		changes(t, 1, r.Client.Dismiss, meanwhile(ops.Filter{Consumer: "test"}, func() { send("third") }))
		assert.Equal(t, []string{"third"}, r.Inbox.Strings(`SELECT convert_from(payload, 'UTF8') FROM postern.inbox_conflict`))
	})
}

func TestContinueLeavesWhatWasNotShown(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.PutMany("q", "e", 1001)
	r.Fail(opstest.ErrRefused, "a1")
	r.Put("q", "a1")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 1})
	ctx, interrupt := context.WithCancel(t.Context())
	change := byFilter(ops.Filter{Route: "q"})
	change.Progress = func(ops.Result) { interrupt() }
	result, err := r.Client.Replay(ctx, change)
	require.Error(t, err)
	r.Fail(nil, "a1")
	r.Request("retry", "a1")
	r.WaitCounts("q", ops.Counts{})

	result, err = opstest.Client(t, r.URL, ops.Config{}).Continue(t.Context(), result.Operation, nil)
	require.NoError(t, err)
	assert.EqualValues(t, 1001, result.Changed)
}

func TestIDOfSeveralEventsNeedsConfirming(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "d1")
	r.Enqueue(r.Routes("q", "other"), opstest.Event("a1"), opstest.Event("d1"))
	r.Serve("q", "other")
	r.WaitStatus("a1", "PUBLISHED")
	r.WaitStatus("d1", "DEAD")
	c, _ := r.Consume(inbox.Config{})
	for _, source := range []string{"north", "south"} {
		for _, id := range []string{"a1", "d1"} {
			m := inboxtest.Message(id, source+id)
			m.Headers = slices.DeleteFunc(m.Headers, func(h inbox.Header) bool { return strings.HasSuffix(h.Name, "source") })
			m.Headers = append(m.Headers, inbox.Header{Name: "ce_source", Value: source})
			r.Handle(c, m)
		}
	}
	for _, tt := range []struct {
		repair func(context.Context, ops.Change) (ops.Result, error)
		filter ops.Filter
		want   string
	}{
		{r.Client.Replay, ops.Filter{IDs: []string{"a1"}}, `routes "other", "q"`},
		{r.Client.Retry, ops.Filter{IDs: []string{"d1"}}, `routes "other", "q"`},
		{r.Client.Discard, ops.Filter{IDs: []string{"d1"}}, `routes "other", "q"`},
		{r.Client.Discard, ops.Filter{Kind: ops.Inbox, IDs: []string{"d1"}}, `sources "north", "south"`},
		{r.Client.Forget, ops.Filter{Consumer: "test", IDs: []string{"a1"}}, `sources "north", "south"`},
	} {
		_, err := tt.repair(t.Context(), ops.Change{Filter: tt.filter, Audit: opstest.Audit})
		require.ErrorIs(t, err, ops.ErrUnconfirmed)
		require.ErrorContains(t, err, tt.want)
	}
	assert.Zero(t, r.Inbox.Count("postern.operation"))
	changes(t, 1, r.Client.Replay, ops.Change{Filter: ops.Filter{Route: "q", IDs: []string{"a1"}}, Audit: opstest.Audit})
	changes(t, 2, r.Client.Discard, byFilter(ops.Filter{IDs: []string{"d1"}}))
}

func TestReplayOfCommandsTellsSucceededFromMisrouted(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Command("flow", "done", "a", "")
	r.Command("flow", "astray", "b", "")
	r.Complete("done", "instance")
	r.Serve("flow")
	r.WaitCounts("flow", ops.Counts{})
	for status, id := range map[string]string{"succeeded": "done", "misrouted": "astray"} {
		dry := ops.Change{Filter: ops.Filter{Kind: ops.Workflow, Statuses: []string{status}}, Audit: ops.Audit{DryRun: true}}
		assert.Equal(t, []string{id}, changes(t, 0, r.Client.Replay, dry).Samples)
	}
}

func TestChangesThatCannotReachDebeziumAreRefused(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "d1", "e1")
	r.Put("q", "a1", "d1")
	r.Inbox.Exec(`INSERT INTO postern.outbox_cdc VALUES ('q', 'slot', 'starting', 990000);
		INSERT INTO postern.operation (action, actor, reason, detail) VALUES ('debezium start', 'dba', 'why', '{"filter": {"route": "q"}}')`)
	r.Put("q", "e1")
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 2})
	stop()
	refused := func(_ ops.Result, err error) {
		t.Helper()
		require.ErrorIs(t, err, ops.ErrRefused)
		require.ErrorContains(t, err, "postern debezium stop")
	}
	ctx, erase := t.Context(), byFilter(ops.Filter{AggregateID: "a"})
	changes(t, 1, r.Client.Discard, byID(ops.Outbox, "d1")) // It is older than the slot.
	for _, state := range []string{"starting", "active", "stopping"} {
		r.Inbox.Exec(`UPDATE postern.outbox_cdc SET state = $1`, state)
		refused(r.Client.Pause(ctx, ops.Target{Route: "q"}, opstest.Audit))
		refused(r.Client.Discard(ctx, byID(ops.Outbox, "e1")))
		refused(r.Client.Discard(ctx, byFilter(ops.Filter{Statuses: []string{"dead"}})))
		refused(r.Client.Erase(ctx, erase))
		refused(r.Client.RenameRoute(ctx, "q", "new", opstest.Audit))
		refused(r.Client.RetireRoute(ctx, "q", opstest.Audit, opstest.Yes))
	}
	r.Inbox.Exec(`UPDATE postern.outbox_cdc SET state = 'lost'`)
	changes(t, 1, r.Client.Discard, byID(ops.Outbox, "e1"))
	changes(t, 1, r.Client.Erase, erase)
}

func TestReplayByDeliveryTakesWhatWasEnqueuedEarlier(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "b1")
	r.Put("q", "a1", "b1")
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 1})
	stop()
	r.Put("q", "c1")
	since := testenv.Value[time.Time](t, r.URL, "SELECT clock_timestamp()")
	r.Put("q", "d1")
	r.Fail(nil, "b1")
	r.Request("retry", "b1")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})

	dry := ops.Change{Filter: ops.Filter{Route: "q", Since: since}, Audit: ops.Audit{DryRun: true}}
	result := changes(t, 0, r.Client.Replay, dry)
	assert.Equal(t, []string{"d1"}, result.Samples)
	assert.Contains(t, strings.Join(result.Notes, " "), "--by-delivery")

	dry.Filter.ByDelivery = true
	result = changes(t, 0, r.Client.Replay, dry)
	assert.Equal(t, []string{"b1", "c1", "d1"}, result.Samples)
	assert.Empty(t, result.Notes)
	listing, err := r.Client.List(t.Context(), ops.Filter{Until: since, ByDelivery: true}, ops.Page{})
	require.NoError(t, err)
	require.Len(t, listing.Events, 1)
	assert.Equal(t, "a1", listing.Events[0].ID)

	r.Inbox.Exec(`INSERT INTO postern.outbox_horizon (deleted_until) VALUES (now())`)
	assert.Contains(t, strings.Join(changes(t, 3, r.Client.Replay, byFilter(dry.Filter)).Notes, " "), "Retention may have removed")
}
