package ops_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func TestReplayOfAFormerNamesEventIsSentByTheNewName(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1", "b1", "c1")
	stop := r.Serve("old")
	r.WaitCounts("old", ops.Counts{})
	stop()
	r.Put("new", "n1")
	r.StartRelay(core.RelayConfig{Routes: append(r.Routes("another"), core.Route{Name: "new", Formerly: "old", Transport: r})})
	r.WaitStatus("n1", "PUBLISHED")

	change := byID(ops.Outbox, "a1")
	change.Wait = testenv.Patience
	result := changes(t, 1, r.Client.Replay, change)
	assert.Zero(t, result.Waiting)
	assert.Empty(t, result.Notes)
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"n1", "a1"}, r.Sent()[3:])

	// The rate holds, also while an older writer's events are taken over.
	change = byID(ops.Outbox, "b1", "c1")
	change.Rate = 0.001
	changes(t, 2, r.Client.Replay, change)
	r.Put("old", "d1")
	r.WaitCounts("old", ops.Counts{})
	r.WaitCounts("new", ops.Counts{Scheduled: 1})
	assert.ElementsMatch(t, []string{"b1", "d1"}, r.Sent()[5:])
}

func TestStatusCountsAReplayThatWaitsOnARetiredRoute(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	_, err := r.Client.RetireRoute(t.Context(), "q", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	changes(t, 1, r.Client.Replay, byID(ops.Outbox, "a1"))
	status, err := r.Client.Status(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 1, status.Routes[0].Pending)
	assert.Equal(t, "unserved", status.Routes[0].State())
}

func TestFollowUpThatTheFormerNameHasIsSkipped(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for _, route := range []core.Route{{Name: "old"}, {Name: "new", Formerly: "old"}} {
		writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{route}})
		require.NoError(t, err)
		c, stop := r.Inbox.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			return writer.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Invoiced"})
		})
		r.Inbox.WaitCount(1, "postern.inbox_consumer")
		r.Receive(c, "a1")
		r.Inbox.WaitStatus("a1", "PROCESSED")
		stop()
		changes(t, 1, r.Client.Forget, byFilter(ops.Filter{Consumer: "test"}))
	}
	assert.Equal(t, []string{"old"}, r.Inbox.Strings(`SELECT route FROM postern.outbox`))
}
