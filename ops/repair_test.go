package ops_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func byFilter(f ops.Filter) ops.Change {
	return ops.Change{Filter: f, Audit: opstest.Audit, Confirm: opstest.Yes}
}

func byID(kind ops.Kind, ids ...string) ops.Change {
	return ops.Change{Filter: ops.Filter{Kind: kind, IDs: ids}, Audit: opstest.Audit}
}

// changes requires a repair to succeed on n events.
func changes(t *testing.T, n int64, repair func(context.Context, ops.Change) (ops.Result, error), change ops.Change) ops.Result {
	t.Helper()
	result, err := repair(t.Context(), change)
	require.NoError(t, err)
	require.Equal(t, n, result.Changed)
	return result
}

func TestRetryAndDiscardReleaseKeysInOrder(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "a1", "b1")
	r.Put("q", "a1", "a2", "b1", "b2")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 2, Held: 2})

	r.Fail(nil, "a1")
	change := byID(ops.Outbox, "a1")
	change.Wait = testenv.Patience
	result := changes(t, 1, r.Client.Retry, change)
	assert.Zero(t, result.Waiting)
	r.WaitStatus("a2", "PUBLISHED")
	changes(t, 1, r.Client.Discard, byFilter(ops.Filter{Route: "q"}))
	r.WaitCounts("q", ops.Counts{})
	assert.Equal(t, []string{"a1", "a2", "b2"}, r.Sent(), "a held event is discarded only when asked for")

	operations, err := r.Client.Operations(t.Context(), 0)
	require.NoError(t, err)
	require.Len(t, operations, 2)
	assert.WithinDuration(t, time.Now(), operations[1].At, time.Hour)
	assert.Equal(t, ops.Operation{
		ID: result.Operation, Action: "retry", Actor: "tester", Reason: "a test", At: operations[1].At,
		Scope: ops.Scope{Filter: ops.Filter{Kind: ops.Outbox, IDs: []string{"a1"}}, Matched: 1, Changed: 1, Events: []ops.EventRef{{ID: "a1", Route: "q"}}},
	}, operations[1])
}

func TestDiscardOfALongLineSendsNoneOfIt(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Block("q", 2500)
	changes(t, 2500, r.Client.Discard, byFilter(ops.Filter{Statuses: []string{"dead", "held"}}))
	r.WaitCounts("q", ops.Counts{})
	assert.Empty(t, r.Sent())
}

func TestWrongChangesChangeNothing(t *testing.T) {
	t.Parallel()
	r := troubled(t)
	c, dead := r.Client, ops.Filter{Statuses: []string{"dead"}}
	before := r.Inbox.Count("postern.operation")
	for _, tt := range []struct {
		repair func(context.Context, ops.Change) (ops.Result, error)
		change ops.Change
		kind   error
		want   string
	}{
		{c.Retry, ops.Change{Filter: dead, Audit: ops.Audit{Actor: "me", Reason: " "}}, ops.ErrInvalid, "reason"},
		{c.Retry, ops.Change{Filter: dead, Audit: opstest.Audit}, ops.ErrUnconfirmed, "selection of 2"},
		{c.Retry, ops.Change{Filter: dead, Audit: opstest.Audit, Confirm: func(ops.Result) bool { return false }}, ops.ErrUnconfirmed, "nothing has changed"},
		{c.Discard, byFilter(ops.Filter{}), ops.ErrInvalid, "select some events"},
		{c.Discard, byFilter(ops.Filter{Statuses: []string{"published"}}), ops.ErrInvalid, "not PUBLISHED"},
		{c.Discard, byFilter(ops.Filter{Route: "none"}), ops.ErrNotFound, `"q"`},
		{c.Retry, byID(ops.Outbox, "d1", "none"), ops.ErrNotFound, `"none"`},
		{c.Retry, byID(ops.Outbox, "d1", "d2"), ops.ErrRefused, `waits for "d1"`},
		{c.Retry, byID(ops.Outbox, "p1"), ops.ErrRefused, "is PENDING"},
		{c.Replay, byID(ops.Outbox, "d1"), ops.ErrRefused, "is DEAD"},
		{c.Replay, byID(ops.Inbox, "a1"), ops.ErrInvalid, "forget"},
		{c.Replay, ops.Change{Filter: ops.Filter{Route: "q"}, Rate: -1}, ops.ErrInvalid, "rate"},
		{c.Retry, byID(ops.Workflow, "d1"), ops.ErrNotFound, "command-dead"},
		{c.Forget, byID(ops.Inbox, "a1"), ops.ErrInvalid, `"test"`},
		{c.Forget, byFilter(ops.Filter{Consumer: "test", IDs: []string{"d1"}}), ops.ErrRefused, "is DEAD"},
		{c.Erase, byFilter(ops.Filter{AggregateType: "QUOTE"}), ops.ErrInvalid, "aggregate by its id"},
		{c.Erase, byFilter(ops.Filter{Tenant: "acme", Route: "q"}), ops.ErrInvalid, "nothing else"},
		{c.Erase, byFilter(ops.Filter{Tenant: "ACME"}), ops.ErrNotFound, "spelling"},
		{c.Erase, byFilter(ops.Filter{Tenant: "acme"}), ops.ErrRefused, "undelivered"},
	} {
		_, err := tt.repair(t.Context(), tt.change)
		require.ErrorIs(t, err, tt.kind, tt.want)
		assert.ErrorContains(t, err, tt.want)
	}

	result := changes(t, 0, c.Discard, ops.Change{Filter: dead, Audit: ops.Audit{DryRun: true}})
	assert.Equal(t, []string{"command-dead", "d1"}, result.Samples)
	assert.Contains(t, result.Notes[0], "No relay serves")
	_, err := c.Pause(t.Context(), ops.Target{Route: "q"}, ops.Audit{DryRun: true})
	require.NoError(t, err)
	result, err = c.RenameRoute(t.Context(), "q", "new", ops.Audit{DryRun: true})
	require.NoError(t, err)
	assert.EqualValues(t, 6, result.Matched)

	assert.Equal(t, before, r.Inbox.Count("postern.operation"))
	assert.Zero(t, r.Inbox.Count("postern.outbox_request")+r.Inbox.Count("postern.outbox_pause")+r.Inbox.Count("postern.outbox WHERE route = 'new'"))
}

func TestReplayKeepsIDsAndOrderAtItsRate(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "x1")
	r.Put("q", "a1", "a2", "a3", "x1")
	stop := r.Serve("q")
	r.WaitStatus("x1", "DEAD")
	r.Request("discard", "x1")
	r.WaitCounts("q", ops.Counts{})
	stop()

	change := byFilter(ops.Filter{Route: "q"})
	change.Rate = 50
	assert.EqualValues(t, 3, changes(t, 3, r.Client.Replay, change).Waiting)
	assert.Equal(t, []string{"00:00:00.04"}, r.Inbox.Strings(`SELECT (max(due_at) - min(due_at))::text FROM postern.outbox_request`))
	changes(t, 0, r.Client.Replay, change)
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})

	r.Fail(nil, "x1")
	changes(t, 1, r.Client.Replay, byID(ops.Outbox, "x1"))
	r.WaitStatus("x1", "PUBLISHED")
	assert.Equal(t, []string{"a1", "a2", "a3", "a1", "a2", "a3", "x1"}, r.Sent())
}

func TestInterruptedChangeContinuesWhereItStopped(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.PutMany("q", "e", 2500)
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})

	ctx, interrupt := context.WithCancel(t.Context())
	change := byFilter(ops.Filter{Route: "q"})
	change.Progress = func(ops.Result) { interrupt() }
	result, err := r.Client.Replay(ctx, change)
	require.ErrorContains(t, err, fmt.Sprint("postern operations continue ", result.Operation))
	assert.EqualValues(t, 1000, result.Changed)
	r.Put("q", "later")
	r.WaitCounts("q", ops.Counts{})

	for range 2 {
		result, err = r.Client.Continue(t.Context(), result.Operation, nil)
		require.NoError(t, err)
		assert.EqualValues(t, 2500, result.Changed)
	}
	r.WaitCounts("q", ops.Counts{})
	assert.Len(t, r.Sent(), 2*2500+1)
	_, err = r.Client.Continue(t.Context(), 99, nil)
	require.ErrorIs(t, err, ops.ErrNotFound)
}

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	r.Consume(inbox.Config{})
	targets := []ops.Target{{Route: "q"}, {Consumer: "test"}}
	for _, target := range targets {
		_, err := r.Client.Pause(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
	}
	r.Put("other", "b1")
	r.Serve("q", "other")
	r.WaitStatus("b1", "PUBLISHED")
	status, err := r.Client.Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "paused paused", status.Routes[1].State()+" "+status.Consumers[0].State())
	assert.Equal(t, []string{"b1"}, r.Sent())

	for _, target := range targets {
		_, err := r.Client.Resume(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
	}
	r.WaitStatus("a1", "PUBLISHED")
	assert.Zero(t, r.Inbox.Count("postern.inbox_pause"))
	_, err = r.Client.Pause(t.Context(), ops.Target{Route: "none"}, opstest.Audit)
	require.ErrorIs(t, err, ops.ErrNotFound)
}

func TestInboxRepairs(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(inbox.Config{HoldEarly: true})
	r.Fail(opstest.ErrRefused, "a1", "b1")
	r.Receive(c, "a1", "a2", "b1", "b2")

	r.Fail(nil, "a1")
	changes(t, 1, r.Client.Retry, byID(ops.Inbox, "a1"))
	r.Inbox.WaitStatus("a2", "PROCESSED")
	changes(t, 1, r.Client.Discard, byFilter(ops.Filter{Consumer: "test", Statuses: []string{"dead"}}))
	r.Inbox.WaitStatus("b2", "PROCESSED")

	reused := inboxtest.Message("a1", "a")
	reused.Body = []byte("another payload")
	r.Handle(c, reused)
	forget := byFilter(ops.Filter{Consumer: "test", IDs: []string{"a1"}})
	_, err := r.Client.Forget(t.Context(), forget)
	require.ErrorContains(t, err, "dismiss")
	details, err := r.Client.Show(t.Context(), ops.Lookup{ID: "a1", Content: true})
	require.NoError(t, err)
	assert.Equal(t, [][]byte{reused.Body}, details[0].Conflicting)
	changes(t, 1, r.Client.Dismiss, byID(ops.Inbox, "a1"))
	changes(t, 1, r.Client.Forget, forget)
	r.Receive(c, "a1", "a2")

	r.Handle(c, inboxtest.Message("v3", "v", "aggregateid", "v", "aggregateversion", "3"))
	changes(t, 1, r.Client.SkipGap, byID(ops.Inbox, "v3"))
	r.Inbox.WaitStatus("v3", "PROCESSED")
	assert.Equal(t, []string{"a1", "a2", "b2", "a1", "v3"}, r.Inbox.Effects())
}

func TestInboxChangeSpansBatches(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(inbox.Config{})
	r.Fail(opstest.ErrRefused, "a0")
	for i := range 130 {
		r.Receive(c, fmt.Sprint("a", i))
	}
	changes(t, 130, r.Client.Discard, byFilter(ops.Filter{Consumer: "test", Statuses: []string{"dead", "held"}}))
	assert.Empty(t, r.Inbox.Effects())
	changes(t, 130, r.Client.Forget, byFilter(ops.Filter{Consumer: "test"}))
	assert.Zero(t, r.Inbox.Count("postern.inbox_event"))
}

func TestWorkflowRepairsTouchOnlyCommands(t *testing.T) {
	t.Parallel()
	r := troubled(t)
	r.Serve("q", "flow")
	changes(t, 1, r.Client.Discard, byFilter(ops.Filter{Kind: ops.Workflow, Statuses: []string{"dead"}}))
	r.WaitStatus("command-dead", "DISCARDED")
	assert.Equal(t, "DEAD", r.Status("d1"))
	r.Fail(nil, "command-dead")
	changes(t, 1, r.Client.Replay, byID(ops.Workflow, "command-dead"))
	r.WaitStatus("command-dead", "PUBLISHED")
}

func TestEraseRemovesOnlyItsSubjectOnceAllIsDelivered(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	secret := opstest.Event("a1")
	secret.Headers = map[string]string{"email": "someone@example.com"}
	r.Enqueue(r.Routes("q"), secret, opstest.Event("b1"))
	r.PutMany("q", "e", 1200)
	erase := byFilter(ops.Filter{AggregateID: "a", AggregateType: "QUOTE"})
	refused := func(why string) {
		t.Helper()
		_, err := r.Client.Erase(t.Context(), erase)
		require.ErrorIs(t, err, ops.ErrRefused)
		require.ErrorContains(t, err, why)
	}
	refused("PENDING")

	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	stop()
	r.Request("replay", "a1")
	refused("replay")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})

	c, _ := r.Consume(inbox.Config{})
	r.Fail(opstest.ErrRefused, "a2")
	r.Receive(c, "a1", "a2")
	reused := inboxtest.Message("a1", "a", "aggregateid", "a")
	reused.Body = []byte("another payload")
	r.Handle(c, reused)
	refused("DEAD")
	changes(t, 1, r.Client.Discard, byID(ops.Inbox, "a2"))

	changes(t, 4, r.Client.Erase, erase)
	changes(t, 0, r.Client.Erase, erase)
	assert.Equal(t, []string{"a1"}, r.Inbox.Strings(`SELECT id FROM postern.outbox_event WHERE payload = '' AND headers = '{}'`))
	assert.Equal(t, 1, r.Inbox.Count("postern.inbox_conflict WHERE payload IS NULL AND envelope = '{}'"))
	_, err := r.Client.Replay(t.Context(), byID(ops.Outbox, "a1"))
	require.ErrorContains(t, err, "erased")

	r.Inbox.Exec(`INSERT INTO postern.idempotency_record (expires_at, tenant_id, idempotency_key, command_type, request_hash, status, response)
		SELECT now(), tenant, 'key', '', '', 'COMPLETED', 'reply' FROM unnest('{many,acme}'::text[]) tenant`)
	changes(t, 1201, r.Client.Erase, byFilter(ops.Filter{Tenant: "many"}))
	assert.Equal(t, []string{"b1", "acme"}, r.Inbox.Strings(`SELECT id FROM postern.outbox WHERE payload <> ''
		UNION ALL SELECT tenant_id FROM postern.idempotency_record WHERE response <> ''`))
}
