package ops_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func putTimers(r *opstest.Rig, route string, ids ...string) {
	for _, id := range ids {
		e := opstest.Event(id)
		e.AvailableAt = time.Now().Add(time.Hour)
		r.Enqueue(r.Routes(route), e)
	}
}

func TestReportsShowCancelsAndMovesBeforeARelayHasSeenThem(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, ctx := r.Client, t.Context()
	putTimers(r, "q", "a-parked", "b-moved", "c-waits")
	stop := r.Serve("q")
	r.Inbox.WaitCount(3, "postern.outbox_parked")
	stop()
	putTimers(r, "q", "d-unseen")
	r.Inbox.Exec(`SELECT postern.cancel('a-parked'), postern.cancel('d-unseen'), postern.reschedule('b-moved', now())`)
	r.WaitCounts("q", ops.Counts{Pending: 1, Scheduled: 1})
	for status, want := range map[string]int{ops.StatusCancelled: 2, ops.StatusPending: 1, ops.StatusScheduled: 1} {
		listing, err := c.Search(ctx, ops.Filter{Kind: ops.Outbox, Statuses: []string{status}}, ops.Page{})
		require.NoError(t, err)
		assert.Len(t, listing.Events, want, status)
	}
	tells(t, c, "a-parked", "cancelled")
	tells(t, c, "b-moved", "moved: to T", "pending: due at T; no relay serves the route")
	_, err := c.Replay(ctx, byID(ops.Outbox, "a-parked"))
	require.ErrorContains(t, err, "is CANCELLED")

	audit := opstest.Audit
	renamed, err := c.RenameRoute(ctx, "q", "new", audit)
	require.NoError(t, err)
	assert.EqualValues(t, 2, renamed.Changed)
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{Scheduled: 1})
	r.WaitCounts("q", ops.Counts{})
	r.Inbox.WaitCount(0, "postern.outbox_timer_change")
	assert.Equal(t, []string{"b-moved"}, r.Sent())
}

func TestEndedTimersAreNoFindingAndAreErasedAndRemoved(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, ctx := r.Client, t.Context()
	putTimers(r, "unserved", "u1")
	putTimers(r, "q", "a1")
	stale := opstest.Event("a2")
	stale.ExpiresAt = time.Now()
	r.Enqueue(r.Routes("q"), stale)
	r.Put("q", "z1")
	r.Inbox.Exec(`SELECT postern.reschedule('a1', now()), postern.cancel('a1'), postern.reschedule('u1', now()), postern.cancel('u1')`)
	stop := r.Serve("q")
	r.Inbox.WaitCount(2, "postern.outbox_outcome WHERE attempt_count = 0")
	r.WaitStatus("z1", "PUBLISHED")
	stop()
	tells(t, c, "a1", "moved: to T", "cancelled")
	tells(t, c, "a2", "expired: not worth sending after T")
	listing, err := c.Search(ctx, ops.Filter{Statuses: []string{"expired"}}, ops.Page{})
	require.NoError(t, err)
	require.Len(t, listing.Events, 1)
	assert.NotNil(t, listing.Events[0].ExpiresAt)

	checker, err := reconcile.New(r.URL, reconcile.Config{PendingAfter: time.Nanosecond})
	require.NoError(t, err)
	defer checker.Close()
	report, err := checker.Once(ctx)
	require.NoError(t, err)
	assert.Empty(t, report.Findings)

	erasure := byID(ops.Outbox)
	erasure.Filter, erasure.Confirm = ops.Filter{Tenant: "acme"}, opstest.Yes
	_, err = c.Erase(ctx, erasure)
	require.NoError(t, err)
	assert.Zero(t, r.Inbox.Count("postern.outbox WHERE payload <> ''"))

	r.Inbox.Exec(`UPDATE postern.outbox SET created_at = created_at - interval '40 days';
		UPDATE postern.outbox_checkpoint SET created_at = created_at - interval '40 days';
		UPDATE postern.outbox_outcome SET settled_at = settled_at - interval '40 days'`)
	deleted, err := c.Retain(ctx, ops.Cleanup{Stored: true})
	require.NoError(t, err)
	assert.EqualValues(t, 2, deleted.Outbox)
	assert.Equal(t, 1, r.Inbox.Count("postern.outbox_timer"), "only the unserved route's is left")
}

func TestAHandlerSetsAndCancelsATimer(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	outbox, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: r.Routes("q")})
	require.NoError(t, err)
	consumer, _ := r.Inbox.Start(inbox.Config{Name: "orders"}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "placed" {
			return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{ID: "payment-timeout/17", Type: "TimedOut", AvailableAt: time.Now().Add(time.Hour)})
		}
		cancelled, err := outbox.Cancel(ctx, core.Pgx(tx), "payment-timeout/17")
		assert.True(t, cancelled)
		if e.ID == "refused" {
			return opstest.ErrRefused
		}
		return err
	})
	for _, step := range [][2]string{{"placed", "SCHEDULED"}, {"refused", "SCHEDULED"}, {"paid", "CANCELLED"}} {
		r.Handle(consumer, inboxtest.Message(step[0], step[0]))
		require.Equal(t, step[1], r.Status("payment-timeout/17"), step[0])
	}
}

func TestASentCopyIsKeptWhileAnotherCouldBeCancelled(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for id, routes := range map[string][]string{"both": {"q", "late"}, "alone": {"q"}} {
		e := opstest.Event(id)
		e.AvailableAt = time.Now().Add(time.Hour)
		r.Enqueue(r.Routes(routes...), e)
	}
	r.Put("q", "highest")
	r.Inbox.Exec(`SELECT postern.reschedule('both', now()), postern.reschedule('alone', now())`)
	serveAndClean := func(route string, outcomes int) {
		stop := r.Serve(route)
		r.Inbox.WaitCount(outcomes, "postern.outbox_outcome")
		stop()
		r.Inbox.Exec(`UPDATE postern.outbox SET created_at = created_at - interval '40 days';
			UPDATE postern.outbox_checkpoint SET created_at = created_at - interval '40 days';
			UPDATE postern.outbox_outcome SET settled_at = settled_at - interval '40 days'`)
		_, err := r.Client.Retain(t.Context(), ops.Cleanup{Stored: true})
		require.NoError(t, err)
	}
	serveAndClean("q", 2)
	require.Equal(t, []string{"false"}, r.Inbox.Strings(`SELECT postern.cancel('both')::text`))
	require.Zero(t, r.Inbox.Count("postern.outbox WHERE id = 'alone'"))
	serveAndClean("late", 2)
	require.Equal(t, []string{"highest"}, r.Inbox.Strings(`SELECT id FROM postern.outbox`))
}
