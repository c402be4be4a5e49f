package coretest_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

func TestTimersAreCancelledAndMovedAsInTheDatabase(t *testing.T) {
	t.Parallel()
	w, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "a"}, {Name: "b"}}})
	require.NoError(t, err)
	ctx, tx, at := t.Context(), &coretest.Tx{TooLate: []string{"fired"}}, time.Now().Add(time.Hour)
	gone := core.Event{ID: "gone", Type: "T", AvailableAt: at}
	require.NoError(t, w.Enqueue(ctx, tx, gone, core.Event{ID: "moved", Type: "T", AvailableAt: at}, core.Event{ID: "undelayed", Type: "T"}))
	for _, tt := range []struct {
		id         string
		move, want bool
	}{
		{"gone", false, true}, {"gone", false, true}, {"gone", true, false}, {"moved", true, true}, {"earlier", false, true},
		{"undelayed", false, false}, {"undelayed", true, false}, {"fired", false, false}, {"fired", true, false},
	} {
		var got bool
		if tt.move {
			got, err = w.Reschedule(ctx, tx, tt.id, at.Add(time.Hour))
		} else {
			got, err = w.Cancel(ctx, tx, tt.id)
		}
		require.NoError(t, err)
		assert.Equal(t, tt.want, got, "%+v", tt)
	}
	tx.RequireNotEnqueued(t, core.Event{ID: "gone"})
	tx.RequireEnqueued(t, core.Event{ID: "moved", AvailableAt: at.Add(time.Hour)})
	assert.Equal(t, []string{"gone", "earlier"}, tx.Cancelled())
	assert.Equal(t, map[string]time.Time{"moved": at.Add(time.Hour)}, tx.Rescheduled())
	assert.ErrorIs(t, w.Enqueue(ctx, tx, gone), core.ErrDuplicate)
	require.NoError(t, w.Enqueue(ctx, tx, core.Event{ID: "expiring", Type: "T", AvailableAt: at, ExpiresAt: at.Add(time.Hour)}))
	_, err = w.Reschedule(ctx, tx, "expiring", at.Add(time.Hour))
	assert.ErrorIs(t, err, core.ErrInvalid)
	require.NoError(t, tx.Rollback())
	_, err = w.Cancel(ctx, tx, "gone")
	assert.ErrorIs(t, err, sql.ErrTxDone)
}
