package core_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var errRefused = errors.New("refused")

func TestFailingEventHoldsOnlyItsKey(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name, status string
		err          error
		ordered      bool
	}{
		{"retryable", "FAILED", core.Retryable(errRefused), false},
		{"retryable, in a run", "FAILED", core.Retryable(errRefused), true},
		{"permanent", "DEAD", core.Permanent(errRefused), true},
	} {
		t.Run(test.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.traits.Ordered = test.ordered
			r.refuse(test.err, "a2")
			r.add("a1", "a2", "a3", "b1")
			stop := r.start()
			r.WaitStatus("a3", "HELD")
			stop()
			r.start()
			r.add("a4", "b2")
			r.WaitStatus("a4", "HELD")
			r.WaitStatus("b2", "PUBLISHED")
			require.ElementsMatch(t, []string{"a1", "b1", "b2"}, r.ids())
			require.Equal(t, test.status, r.Status("a2"))
			require.Equal(t, "(1,refused,t,t)", r.column("a2", "attempt_count, last_error_message, last_error_code IS NOT NULL, published_at IS NULL"))
			require.Equal(t, "(a2,0)", r.column("a4", "blocked_by, attempt_count"))

			r.failWith(nil)
			r.Request("retry", "a2")
			r.WaitStatus("a4", "PUBLISHED")
			require.Equal(t, []string{"a2", "a3", "a4"}, r.ids()[3:])
			require.Equal(t, "(2,t)", r.column("a2", "attempt_count, published_at > (SELECT published_at FROM postern.outbox_event WHERE id = 'b2')"))
			require.Zero(t, r.count("outbox_parked"))
		})
	}
}

func TestAttemptLimitMakesAnEventDeadAndDiscardFreesItsKey(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.route.Retry = core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: 3}
	r.refuse(core.Retryable(errRefused), "a1")
	r.add("a1", "a2", "a3")
	r.start()
	r.WaitStatus("a1", "DEAD")
	require.Equal(t, 3, r.tried("a1"))

	r.Request("discard", "a2")
	r.WaitStatus("a2", "DISCARDED")
	require.Equal(t, "HELD", r.Status("a3"))
	r.Request("discard", "a1")
	r.WaitStatus("a3", "PUBLISHED")
	require.Equal(t, []string{"a3"}, r.ids())
	require.Equal(t, "(DISCARDED,3,t)", r.column("a1", "status, attempt_count, published_at IS NULL"))
}

func TestDiscardReachesARowThatAnOutageKeepsInMemory(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuse(core.Permanent(errRefused), "a1")
	r.add("a1", "a2")
	r.start()
	r.WaitStatus("a2", "HELD")
	r.refuse(core.Unavailable(errRefused), "a1")
	r.Request("retry", "a1")
	testenv.Eventually(t, "the retry", func() bool { return r.tried("a1") > 1 })
	r.Request("discard", "a1")
	r.WaitStatus("a2", "PUBLISHED")
	require.Equal(t, "DISCARDED", r.Status("a1"))
}

func TestDelayedAndDeferredEventsHoldNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	events := named("a1", "a2", "a3", "a4")
	events[0].AvailableAt = time.Now().Add(time.Hour)
	r.refuse(core.Deferred(errRefused, time.Now().Add(time.Hour)), "a2")
	r.Enqueue([]core.Route{r.route}, events...)
	r.start()
	r.WaitStatus("a4", "PUBLISHED")
	require.Equal(t, []string{"a3", "a4"}, r.ids())
	require.Equal(t, "(SCHEDULED,0)", r.column("a1", "status, attempt_count"))
	require.Equal(t, "(SCHEDULED,0)", r.column("a2", "status, attempt_count"))

	// When its time comes, it joins the back of the line.
	r.refuse(core.Permanent(errRefused), "a5")
	r.add("a5", "a6")
	r.WaitStatus("a6", "HELD")
	r.Request("retry", "a2")
	r.WaitStatus("a2", "HELD")
	r.Request("discard", "a5")
	require.Equal(t, []string{"a3", "a4", "a6", "a2"}, r.await(t, 4))
}

func TestDelayedEventLeavesWhenDue(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	event := named("a1")[0]
	event.AvailableAt = time.Now().Add(time.Second)
	r.Enqueue([]core.Route{r.route}, event)
	r.await(t, 1)
	require.False(t, time.Now().Before(event.AvailableAt))
}

func TestDeadEventThatHoldsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuse(&core.Failure{Kind: core.KindPermanent, HoldsNothing: true}, "a1")
	r.add("a1", "a2")
	r.start()
	r.WaitStatus("a2", "PUBLISHED")
	r.WaitStatus("a1", "DEAD")
	r.failWith(nil)
	r.Request("retry", "a1")
	require.Equal(t, []string{"a2", "a1"}, r.await(t, 2))
}

func TestReplayKeepsTheIDAndJoinsTheBackOfABacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.traits.Ordered = true
	r.add("a1")
	stop := r.start()
	r.WaitStatus("a1", "PUBLISHED")
	stop()
	r.bulk("n", 10_000, "'a'", 1)
	r.Request("replay", "a1")
	r.start()
	testenv.Eventually(t, "the replay", func() bool { return r.tried("a1") == 2 })
	all := r.messages()
	require.Len(t, all, 10_002)
	require.Equal(t, "a1", all[10_001].ID)
	require.True(t, all[10_001].Requeued)
}

func TestLongLineResumesInOrderWhileMoreArrive(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.traits.Ordered = true
	r.refuse(core.Permanent(errRefused), "n1", "n7000")
	r.bulk("n", 12_000, "'a'", 1)
	r.start()
	r.awaitCount(12_000, "outbox_parked")
	r.Request("discard", "n1")
	r.await(t, 1)
	r.bulk("m", 100, "'a'", 1)
	r.WaitStatus("n7000", "DEAD")
	r.failWith(nil)
	r.Request("retry", "n7000")
	r.await(t, 1)
	r.bulk("o", 100, "'a'", 1)
	r.await(t, 12_199)
	r.requireOrder(t)
	r.awaitCount(0, "outbox_parked")
}

func TestBrokenTransportsFailOnlyTheirMessage(t *testing.T) {
	t.Parallel()
	for code, publish := range map[string]func(stuck <-chan struct{}) []error{
		"panic":        func(<-chan struct{}) []error { panic("secret") },
		"bad_outcomes": func(<-chan struct{}) []error { return nil },
		"timeout":      func(stuck <-chan struct{}) []error { <-stuck; return []error{nil} },
	} {
		t.Run(code, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.route.Timeout = 50 * time.Millisecond
			r.route.Transport = core.TransportFunc(func(context.Context, []*core.Message) []error { return publish(t.Context().Done()) })
			r.add("a1")
			r.start()
			r.WaitStatus("a1", "FAILED")
			require.Equal(t, code, r.column("a1", "last_error_code"))
			require.NotContains(t, r.column("a1", "last_error_message"), "secret")
		})
	}
}

func TestUnreadableRowIsDeadAndNoOther(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.traits.Ordered = true
	r.add("a1", "a2", "a3", "b1")
	r.exec(`UPDATE postern.outbox SET headers = '[1]' WHERE id = 'a2'`)
	r.start()
	r.WaitStatus("a2", "DEAD")
	require.ElementsMatch(t, []string{"a1", "b1"}, r.await(t, 2))
}

func TestRandomFailuresAndRestartsKeepOrder(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r, random := newRig(t), rand.New(rand.NewPCG(seed, 0))
			r.traits = core.Traits{Ordered: seed%2 == 0, BatchSize: 7}
			r.route.Retry.Backoff = []time.Duration{time.Millisecond}
			failures := []error{errRefused, core.Retryable(errRefused), core.Unavailable(errRefused)}
			r.failWith(func(*core.Message) error {
				if n := random.IntN(60); n < len(failures) {
					return failures[n]
				}
				return nil
			})
			for round := range 4 {
				stop := r.start()
				r.bulk(fmt.Sprint("r", round, "-"), 300, "nullif(i % 30, 0)", 5000*(round%2))
				r.await(t, 300*round+150)
				stop()
			}
			r.start()
			r.awaitCount(1200, "outbox_event WHERE status = 'PUBLISHED'")
			r.requireOrder(t)
			require.Len(t, slices.Compact(r.ids()), 1200)
			require.Len(t, r.messages(), 1200, "clean stops repeat nothing")
		})
	}
}

func TestDiscardOfALongLineSendsNoneOfIt(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.refuse(core.Permanent(errRefused), "n1")
	r.bulk("n", 6500, "'a'", 1)
	r.start()
	r.awaitCount(6500, "outbox_parked")
	r.exec(`WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('discard', 'test', 'test') RETURNING id)
		INSERT INTO postern.outbox_request (route, position, action, operation_id)
		SELECT route, position, 'discard', op.id FROM postern.outbox_parked, op ORDER BY position`)
	r.add("a1")
	r.WaitStatus("a1", "PUBLISHED")
	require.Len(t, r.ids(), 1)
}
