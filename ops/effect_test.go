package ops_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

// The effect runs with the least grants.
func TestEffectKeepsItsKeysUntilForgottenAnew(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern FROM PUBLIC`)
	role, url := testenv.Role(t, r.URL, "effect")
	grants, err := migrations.Grants("", migrations.Consumer, role)
	require.NoError(t, err)
	r.Inbox.Exec(grants)

	var (
		mu     sync.Mutex
		keys   = map[string][]string{}
		mended atomic.Bool
	)
	start := func(name string) (*inbox.Consumer, func()) {
		return inboxtest.StartEffect(t, inbox.Pgx(inboxtest.Pool(t, url, 4)), inbox.Config{Name: name}, inbox.Effect[pgx.Tx, int]{
			Call: func(_ context.Context, key string, e core.Event) (int, error) {
				mu.Lock()
				defer mu.Unlock()
				if keys[e.ID] = append(keys[e.ID], key); e.ID == "d1" {
					return 0, errDeclined
				} else if !mended.Load() {
					return 0, errors.New("no answer")
				}
				return 0, nil
			},
			Record: func(context.Context, pgx.Tx, core.Event, int) error { return nil },
			GiveUp: func(context.Context, pgx.Tx, core.Event, error) error { return nil },
			Limit:  core.Limit{Concurrency: 4, Rate: 1000},
		})
	}
	old, stop := start("old")
	r.Receive(old, "a1", "d1")
	r.Inbox.WaitStatus("a1", "FAILED")
	r.Inbox.WaitStatus("d1", ops.StatusGivenUp)
	stop()
	next, _ := start("new")
	r.Receive(next, "b1")
	r.Inbox.WaitStatus("b1", "FAILED")

	renameConsumer(t, r.Client, "old", "new")
	mended.Store(true)
	changes(t, 2, r.Client.Retry, byID(ops.Inbox, "a1", "b1"))
	r.Inbox.WaitCount(2, `postern.inbox_event WHERE status = 'PROCESSED'`)

	status, err := r.Client.Status(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 1, status.Consumers[0].GivenUp)
	shown, err := r.Client.Show(t.Context(), ops.Lookup{Kind: ops.Inbox, ID: "d1"})
	require.NoError(t, err)
	assert.Equal(t, []string{ops.StatusGivenUp, "declined"}, []string{shown[0].Status, shown[0].ErrorMessage})

	for _, anew := range []bool{false, true} {
		forget := byID(ops.Inbox, "d1")
		forget.Filter.Consumer, forget.Anew = "new", anew
		changes(t, 1, r.Client.Forget, forget)
		r.Receive(next, "d1")
		r.Inbox.WaitStatus("d1", ops.StatusGivenUp)
	}
	mu.Lock()
	defer mu.Unlock()
	for id, want := range map[string][2]int{"a1": {2, 1}, "b1": {2, 1}, "d1": {3, 2}} {
		assert.Equal(t, want, [2]int{len(keys[id]), len(slices.Compact(slices.Clone(keys[id])))}, "calls and keys of %s", id)
	}
	assert.Equal(t, keys["d1"][0], keys["d1"][1])
}
