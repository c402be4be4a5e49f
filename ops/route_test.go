package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func TestRenameStrandsNothingAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	for name, running := range map[string]bool{"to a new route": false, "to a running route": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			late, err := r.Pool.Begin(t.Context())
			require.NoError(t, err)
			defer late.Rollback(t.Context())
			r.Fail(opstest.ErrRefused, "b1")
			r.Put("old", "a1", "b1", "b2")
			stop := r.Serve("old")
			r.WaitCounts("old", ops.Counts{Dead: 1, Held: 1})
			_, err = r.Client.RenameRoute(t.Context(), "old", "new", opstest.Audit)
			require.ErrorIs(t, err, ops.ErrRefused, "a relay serves it")
			stop()
			r.Fail(nil, "b1")
			_, err = late.Exec(t.Context(), `SELECT postern.enqueue('old', 'old', 'Changed', '', id => 'late')`)
			require.NoError(t, err)
			r.Put("old", "b3")
			r.Put("new", "n1")
			if running {
				r.Serve("new")
				r.WaitStatus("n1", "PUBLISHED")
			}

			result, err := r.Client.RenameRoute(t.Context(), "old", "new", opstest.Audit)
			require.NoError(t, err)
			assert.EqualValues(t, 3, result.Changed)
			require.NoError(t, late.Commit(t.Context()))
			r.WaitCounts("old", ops.Counts{Pending: 1})
			if running {
				// A rename makes the holder start again from its last checkpoint. So that must have
				// what it has sent, and no gap in which it could find "late" before it learns of this.
				r.WaitCounts("new", ops.Counts{})
				r.Inbox.WaitCount(0, "postern.outbox_gap WHERE route = 'new'")
			}
			changes(t, 1, r.Client.Replay, byID(ops.Outbox, "a1"))
			result, err = r.Client.RenameRoute(t.Context(), "old", "new", opstest.Audit)
			require.NoError(t, err)
			assert.EqualValues(t, 2, result.Changed)

			if !running {
				r.Serve("new")
			}
			r.WaitCounts("new", ops.Counts{})
			r.WaitCounts("old", ops.Counts{})
			assert.ElementsMatch(t, []string{"a1", "a1", "b1", "b2", "b3", "late", "n1"}, r.Sent())
			assert.Equal(t, []string{"b1", "b2", "b3"}, withPrefix(r.Sent(), 'b'))
		})
	}
}

func withPrefix(ids []string, letter byte) (kept []string) {
	for _, id := range ids {
		if id[0] == letter {
			kept = append(kept, id)
		}
	}
	return kept
}

func TestRetireLeavesAnEventThatTookTheCountedOnesPlace(t *testing.T) {
	t.Parallel()
	r := troubled(t)
	_, err := r.Client.RetireRoute(t.Context(), "q", opstest.Audit, func(ops.Result) bool {
		changes(t, 1, r.Client.Discard, byID(ops.Outbox, "d1"))
		r.Put("q", "p2")
		return true
	})
	require.ErrorContains(t, err, "a writer still uses it")
	assert.Equal(t, "PENDING", r.Status("p2"))
}

func TestReplayOnARetiredRouteSaysHowItIsSent(t *testing.T) {
	t.Parallel()
	r := troubled(t)
	_, err := r.Client.RetireRoute(t.Context(), "q", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	result, err := r.Client.Replay(t.Context(), byID(ops.Outbox, "d1"))
	require.NoError(t, err)
	assert.Contains(t, result.Notes[0], "postern route rename")
}

func TestRetireDiscardsOnlyWhenConfirmed(t *testing.T) {
	t.Parallel()
	r := troubled(t)
	_, err := r.Client.RetireRoute(t.Context(), "q", opstest.Audit, nil)
	require.ErrorIs(t, err, ops.ErrRefused)
	_, err = r.Client.RetireRoute(t.Context(), "q", opstest.Audit, func(ops.Result) bool { return false })
	require.ErrorIs(t, err, ops.ErrUnconfirmed)
	_, err = r.Client.RetireRoute(t.Context(), "q", opstest.Audit, func(ops.Result) bool {
		r.Put("q", "p2")
		return true
	})
	require.ErrorContains(t, err, "a writer still uses it")
	assert.Equal(t, "DEAD", r.Status("d1"))

	result, err := r.Client.RetireRoute(t.Context(), "q", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	assert.EqualValues(t, 7, result.Changed)
	assert.Equal(t, []string{"p2", "p1", "x1", "f1", "d3", "d2", "d1", "s1"}, listed(t, r.Client, ops.Filter{Statuses: []string{"discarded"}}))
	status, err := r.Client.Status(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "retired", status.Routes[2].State())
	assert.Zero(t, status.Routes[2].Gaps)

	sent := r.Sent()
	r.Put("q", "back")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	assert.Equal(t, append(sent, "back"), r.Sent(), "a relay that comes back sends nothing discarded")
}
