package ops_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// leaveOpen runs a statement in a transaction that stays open.
func leaveOpen(t *testing.T, r *opstest.Rig, sql string) pgx.Tx {
	t.Helper()
	tx, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback(context.Background()) })
	_, err = tx.Exec(t.Context(), sql)
	require.NoError(t, err)
	return tx
}

// enqueueLive adds a version to the key a on the new route. No check at commit moves it.
func enqueueLive(version int) string {
	return fmt.Sprintf(`SELECT postern.enqueue('new', 'new', 'Changed', 'x', id => 'a%d', partition_key => 'acme:a', aggregate_id => 'a', aggregate_version => %[1]d)`, version)
}

// fillSoon has little patience, and fails a backfill that waits for good.
func fillSoon(t *testing.T, c *ops.Client, b ops.Backfill) (ops.Result, error) {
	ctx, cancel := context.WithTimeout(t.Context(), 40*time.Second)
	defer cancel()
	c.SetPatience(300 * time.Millisecond)
	return c.Backfill(ctx, b)
}

// serveNow returns once the new route's relay is known to be running.
func serveNow(r *opstest.Rig) {
	r.Serve("new")
	r.Inbox.WaitCount(1, "postern.relay_instance")
}

// serveAtFirstBatch starts the relay once the route is held, so that there is no lease to outlast.
func serveAtFirstBatch(r *opstest.Rig, b *ops.Backfill, also func()) {
	once := sync.OnceFunc(func() {
		serveNow(r)
		also()
	})
	b.Progress = func(ops.Result) { once() }
}

func TestBackfillLeavesARouteRunningBehindALongTransaction(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1")
	r.Put("new", "b1")
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{})
	tx := leaveOpen(t, r, enqueueLive(2))
	b := newFromOld()
	once := sync.OnceFunc(func() {
		r.Put("new", "b2")
		r.WaitCounts("new", ops.Counts{})
	})
	b.Progress = func(ops.Result) { once() }
	_, err := fillSoon(t, r.Client, b)
	require.ErrorIs(t, err, ops.ErrRefused)
	assert.ErrorContains(t, err, fmt.Sprint("process ", tx.Conn().PgConn().PID()))
	assert.Equal(t, []string{"b1", "b2"}, r.Sent())
	assert.Zero(t, testenv.Value[int](t, r.URL, `SELECT count(*) FROM postern.operation`))
}

func TestBackfillGivesWayToATransactionThatBeginsWithIt(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1")
	r.Put("new", "b1")
	var tx pgx.Tx
	b := newFromOld()
	serveAtFirstBatch(r, &b, func() { tx = leaveOpen(t, r, enqueueLive(2)) })
	result, err := fillSoon(t, r.Client, b)
	require.ErrorIs(t, err, ops.ErrRefused)
	assert.ErrorContains(t, err, fmt.Sprint("process ", tx.Conn().PgConn().PID()))
	assert.Zero(t, result.Changed)
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"b1"}, r.Sent())
}

func TestBackfillOfAPausedRouteOutwaitsATransaction(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	route := ops.Target{Route: "new"}
	r.Put("old", "a1")
	r.Put("new", "b1")
	_, err := r.Client.Pause(t.Context(), route, opstest.Audit)
	require.NoError(t, err)
	tx := leaveOpen(t, r, enqueueLive(2))
	r.Client.SetPatience(0)
	b, waits := newFromOld(), 0
	serve := sync.OnceFunc(func() { serveNow(r) })
	b.Progress = func(progress ops.Result) {
		serve()
		if len(progress.Notes) > 0 && strings.Contains(progress.Notes[0], "has enqueued") {
			if waits++; waits == 5 {
				assert.NoError(t, tx.Commit(t.Context()))
			}
		}
	}
	fills(t, r.Client, b, 1)
	_, err = r.Client.Resume(t.Context(), route, opstest.Audit)
	require.NoError(t, err)
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"a1", "a2"}, sentOf(r, "a"))
}

func TestBackfillNeedNotWaitForATransactionThatBeginsWhileItCopies(t *testing.T) {
	t.Parallel()
	for _, abandon := range []bool{false, true} {
		r := opstest.New(t)
		r.Put("old", "a1")
		r.Put("new", "a2")
		operation := interruptedFill(t, r.Client, newFromOld())
		tx := leaveOpen(t, r, enqueueLive(3))
		var err error
		if abandon {
			_, err = r.Client.Abandon(t.Context(), operation, opstest.Audit)
		} else {
			_, err = fillSoon(t, r.Client, newFromOld())
		}
		require.NoError(t, err)
		require.NoError(t, tx.Commit(t.Context()))
		r.Serve("new")
		r.WaitCounts("new", ops.Counts{})
		assert.Equal(t, []string{"a1", "a2", "a3"}, r.Sent())
	}
}

func TestBackfillPassesOverATimerThatStaysLocked(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`SELECT postern.enqueue('old', 't', 'Due', '', id => id, available_at => now() + interval '1 h') FROM unnest('{locked,free}'::text[]) id`)
	r.Put("old", "a1")
	r.Put("new", "a2")
	leaveOpen(t, r, `SELECT postern.cancel('locked')`)
	b := newFromOld()
	serveAtFirstBatch(r, &b, func() {})
	result, err := fillSoon(t, r.Client, b)
	require.ErrorIs(t, err, ops.ErrRefused)
	assert.ErrorContains(t, err, "timer")
	assert.EqualValues(t, 2, result.Changed)
	r.WaitCounts("new", ops.Counts{Scheduled: 1})
	assert.Equal(t, []string{"a1", "a2"}, r.Sent())
}

func TestBackfillGivesWayToATransactionThatEnqueuesTheSameEvent(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1")
	r.Put("new", "b1")
	b := newFromOld()
	var steps int
	b.Progress = func(ops.Result) {
		if steps++; steps == 3 { // It is about to copy.
			serveNow(r)
			leaveOpen(t, r, enqueueLive(1))
		}
	}
	_, err := fillSoon(t, r.Client, b)
	require.ErrorIs(t, err, ops.ErrRefused)
	assert.ErrorContains(t, err, "same id")
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"b1"}, r.Sent())
}

func TestBackfillsAreNotChained(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1")
	r.Put("other", "b1")
	operation := interruptedFill(t, r.Client, newFromOld())
	for to, from := range map[string]string{"newer": "new", "old": "other"} {
		b := newFromOld()
		b.Route.Name, b.From = to, from
		_, err := r.Client.Backfill(t.Context(), b)
		assert.ErrorContains(t, err, fmt.Sprint("operations continue ", operation))
	}
	beside := newFromOld()
	beside.Route.Name = "second"
	fills(t, r.Client, beside, 1)
}
