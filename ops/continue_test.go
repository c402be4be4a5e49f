package ops_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// interrupted stops a discard after its first batch, and returns its operation.
func interrupted(t *testing.T, r *opstest.Rig, f ops.Filter) int64 {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	change := byFilter(f)
	change.Progress = func(ops.Result) { interrupt() }
	result, err := r.Client.Discard(ctx, change)
	require.ErrorContains(t, err, "operations continue")
	return result.Operation
}

func continues(t *testing.T, r *opstest.Rig, operation, changed int64) {
	t.Helper()
	result, err := r.Client.Continue(t.Context(), operation, nil)
	require.NoError(t, err)
	require.Equal(t, changed, result.Changed)
}

func TestRouteIsNotRenamedUnderAnInterruptedDiscard(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	delay(r, 1001)
	r.Put("other", "a1")
	operation := interrupted(t, r, scheduledOnQ)
	_, err := r.Client.RenameRoute(t.Context(), "q", "new", opstest.Audit)
	require.ErrorIs(t, err, ops.ErrRefused)
	require.ErrorContains(t, err, fmt.Sprint("postern operations continue ", operation))
	_, err = r.Client.RenameRoute(t.Context(), "other", "new", opstest.Audit)
	require.NoError(t, err, "the discard has none of this route's events")

	continues(t, r, operation, 1001)
	result, err := r.Client.RenameRoute(t.Context(), "q", "new", opstest.Audit)
	require.NoError(t, err)
	assert.Zero(t, result.Changed)
}

func TestFormerNamesDeadEventsWaitForAnInterruptedDiscard(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.PutMany("q", "d", 1001)
	for i := range 1001 {
		r.Fail(opstest.ErrRefused, fmt.Sprint("d", i+1))
	}
	_, stop := outboxtest.StartRelay(t, r.URL, core.RelayConfig{Routes: r.Routes("q"), Logger: slog.New(slog.DiscardHandler)})
	r.WaitCounts("q", ops.Counts{Dead: 1001})
	stop()
	for i := range 1001 {
		r.Fail(nil, fmt.Sprint("d", i+1))
	}
	operation := interrupted(t, r, ops.Filter{Route: "q", Statuses: []string{ops.StatusDead}})
	relay, _ := outboxtest.StartRelay(t, r.URL, core.RelayConfig{Routes: []core.Route{{Name: "new", Formerly: "q", Transport: r}}})
	testenv.Eventually(t, "the route to wait, or to send", func() bool {
		return len(r.Sent()) > 0 || strings.Contains(fmt.Sprint(relay.Ready()), fmt.Sprint("postern operations continue ", operation))
	})
	require.Empty(t, r.Sent())

	continues(t, r, operation, 1001)
	r.Put("new", "n1")
	r.WaitStatus("n1", "PUBLISHED")
	assert.Equal(t, []string{"n1"}, r.Sent())
}

func TestAbandonedDiscardLeavesItsOtherEvents(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	delay(r, 1001)
	operation := interrupted(t, r, scheduledOnQ)
	_, err := r.Client.Abandon(t.Context(), operation, opstest.Audit)
	require.NoError(t, err)
	_, err = r.Client.Abandon(t.Context(), operation, opstest.Audit)
	require.ErrorIs(t, err, ops.ErrRefused)
	_, err = r.Client.Continue(t.Context(), operation, nil)
	require.ErrorContains(t, err, "abandoned at 1000 of 1001")
	result, err := r.Client.RenameRoute(t.Context(), "q", "new", opstest.Audit)
	require.NoError(t, err)
	assert.EqualValues(t, 1, result.Changed)
}

func TestInterruptedDiscardFollowsItsEventsToTheRoutesNewName(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	delay(r, 1001)
	operation := interrupted(t, r, scheduledOnQ)
	r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "new", Formerly: "q", Transport: r}}})
	r.Inbox.WaitCount(1, "postern.outbox_parked WHERE route = 'new'")
	continues(t, r, operation, 1001)
	r.WaitCounts("new", ops.Counts{})
	assert.Empty(t, r.Sent())
}

func TestInterruptedDiscardFollowsAConsumersRename(t *testing.T) {
	t.Parallel()
	for name, f := range map[string]ops.Filter{"by name": {Consumer: "test"}, "of all": {Kind: ops.Inbox, Statuses: []string{"dead"}}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			refuse := func(c *inbox.Consumer, id string) {
				r.Fail(opstest.ErrRefused, id)
				r.Handle(c, inboxtest.Message(id, id))
			}
			c, stop := r.Consume(inbox.Config{Logger: slog.New(slog.DiscardHandler)})
			for i := range 103 {
				refuse(c, fmt.Sprint("m", i))
			}
			stop()
			operation := interrupted(t, r, f)
			c, _ = r.Consume(inbox.Config{Name: "zed"})
			refuse(c, "uncounted")
			_, err := r.Client.RenameConsumer(t.Context(), "test", "zed", opstest.Audit, opstest.Yes)
			require.NoError(t, err)
			continues(t, r, operation, 103)
			assert.Equal(t, []string{"uncounted"}, r.Inbox.Strings(`SELECT event_id FROM postern.inbox_parked`))
		})
	}
}
