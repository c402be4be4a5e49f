package ops_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func search(t *testing.T, r *opstest.Rig, f ops.Filter, page ops.Page) (ops.Found, []string) {
	t.Helper()
	found, err := r.Client.Search(t.Context(), f, page)
	require.NoError(t, err)
	var ids []string
	for _, e := range found.Events {
		ids = append(ids, e.ID)
	}
	return found, ids
}

func TestSearchCoversEveryKindOnceAndPagesBothWays(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(inbox.Config{Name: "orders"})
	dead := []string{"a1", "b1", "c1", "d1", "e1", "f1", "g1", "w1"}
	r.Fail(opstest.ErrRefused, dead...)
	r.Put("q", "a1", "a2", "z1")
	r.Receive(c, "b1", "b2", "c1", "y1")
	r.Put("q", "d1", "e1", "f1")
	r.Receive(c, "g1")
	r.Command("q", "w1", "w", "")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 5, Held: 1})

	f := ops.Filter{Statuses: []string{"dead"}}
	var pages [][]string
	var found ops.Found
	for len(pages) == 0 || found.Next != "" {
		var ids []string
		found, ids = search(t, r, f, ops.Page{Limit: 2, After: found.Next})
		assert.EqualValues(t, 8, found.Total)
		pages = append(pages, ids)
	}
	slices.Reverse(dead)
	require.Equal(t, dead, slices.Concat(pages...))
	for i := len(pages) - 2; i >= 0; i-- {
		var ids []string
		found, ids = search(t, r, f, ops.Page{Limit: 2, After: found.Previous})
		require.Equal(t, pages[i], ids)
		_, ids = search(t, r, f, ops.Page{Limit: 2, After: found.Next})
		require.Equal(t, pages[i+1], ids)
	}
	assert.Empty(t, found.Previous)

	for _, tt := range []struct {
		filter ops.Filter
		total  int
	}{
		{ops.Filter{}, 12},
		{ops.Filter{Statuses: []string{"DEAD", "HELD", "PROCESSED"}}, 11},
		{ops.Filter{Statuses: []string{"DEAD", "HELD"}, Tenant: "acme"}, 9},
		{ops.Filter{Statuses: []string{"DEAD"}, ErrorCode: "refused", Route: "q"}, 5},
		{ops.Filter{Statuses: []string{"DEAD"}, Since: time.Now().Add(-time.Hour)}, 8},
		{ops.Filter{ErrorCode: "refused"}, 8},
		{ops.Filter{Kind: ops.Workflow}, 1},
		{ops.Filter{IDs: []string{"a1", "b1", "b2"}}, 3},
	} {
		found, _ = search(t, r, tt.filter, ops.Page{Limit: 1})
		assert.EqualValues(t, tt.total, found.Total, "%+v", tt.filter)
		assert.False(t, found.AtLeast)
		_, ids := search(t, r, tt.filter, ops.Page{})
		assert.Len(t, ids, tt.total, "%+v", tt.filter)
	}

	for id, f := range map[string]ops.Filter{"a1": {Route: "q"}, "b1": {Consumer: "orders"}} {
		f.Statuses = []string{ops.StatusDead}
		result, err := r.Client.Discard(t.Context(), ops.Change{Filter: f, Audit: ops.Audit{DryRun: true}})
		require.NoError(t, err)
		require.Contains(t, result.Samples, id)
		for _, e := range result.Examples {
			assert.Equal(t, e.ID == id, e.Behind == 1, e.ID)
		}
	}
}

func TestReplaysThatAreDueArePending(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1", "b1", "c1")
	stop := r.Serve("q")
	r.WaitStatus("c1", "PUBLISHED")
	stop()
	// One is due now, and the other in 1,000 seconds.
	_, err := r.Client.Replay(t.Context(), ops.Change{Filter: ops.Filter{IDs: []string{"a1", "b1"}}, Audit: opstest.Audit, Rate: 0.001})
	require.NoError(t, err)
	r.Put("q", "d1")
	check := func() {
		for status, want := range map[string][]string{"PENDING": {"d1", "a1"}, "SCHEDULED": {"b1"}, "PUBLISHED": {"c1"}} {
			f := ops.Filter{Statuses: []string{status}}
			_, ids := search(t, r, f, ops.Page{})
			assert.Equal(t, want, ids, status)
			found, _ := search(t, r, f, ops.Page{Limit: 1})
			assert.EqualValues(t, len(want), found.Total, status)
		}
	}
	check()

	r.Fail(core.Unavailable(errors.New("down")), "a1", "d1")
	r.Serve("q")
	r.Inbox.WaitCount(0, "postern.outbox_request")
	check()
}

func TestBroadSearchesStopCounting(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`INSERT INTO postern.inbox_consumer VALUES ('c0', now()), ('c1', now());
		INSERT INTO postern.inbox_event (received_at, processed_at, consumer, source_service, event_id, event_type, status, payload_hash, aggregate_id)
		SELECT at, at, 'c0', 's', n, 'T', 'PROCESSED', '', n FROM generate_series(1, 10100) n, LATERAL (SELECT now() - n * interval '1 s') t (at)`)
	r.PutMany("q", "e", 600)

	found, _ := search(t, r, ops.Filter{Tenant: "many", Kind: ops.Outbox}, ops.Page{})
	assert.True(t, found.AtLeast)
	found, _ = search(t, r, ops.Filter{Tenant: "many", Statuses: []string{ops.StatusPending}}, ops.Page{})
	assert.False(t, found.AtLeast)
	assert.EqualValues(t, 600, found.Total)

	r.Inbox.Exec(`SELECT setval('postern.outbox_position', 30000)`)
	r.Put("q", "a1")
	for _, f := range []ops.Filter{{AggregateID: "10100"}, {Kind: ops.Outbox, Tenant: "many"}} {
		found, ids := search(t, r, f, ops.Page{Quick: true})
		assert.Empty(t, ids)
		assert.True(t, found.Partial)
		found, ids = search(t, r, f, ops.Page{})
		assert.NotEmpty(t, ids)
		assert.False(t, found.Partial)
	}
}

func TestNearMatches(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(&core.Failure{Kind: core.KindPermanent, Code: "http_422", Err: errors.New("the price is negative")}, "e1")
	r.Enqueue(r.Routes("q"), core.Event{ID: "e1", Type: "OrderPlaced", Tenant: "acme", AggregateType: "ORDER", AggregateID: "O-17"})
	r.Enqueue(r.Routes("other"), core.Event{ID: "x\u202e1", Type: "T", AggregateType: "CART", AggregateID: "C\u200b1"})
	r.Serve("q")
	r.WaitStatus("e1", "DEAD")
	order := ops.Filter{AggregateType: "ORDER", AggregateID: "O-17"}
	for _, tt := range [][]ops.Filter{
		{{AggregateID: "ORDER/O-17"}, order},
		{{AggregateID: "order/o-17 v3"}, order},
		{{IDs: []string{"ORDER/O-17"}}, order},
		{{IDs: []string{" e1\u200b"}}, {IDs: []string{"e1"}}},
		{{Tenant: "Acme", ErrorCode: "422"}, {Tenant: "acme", ErrorCode: "http_422"}},
		{{IDs: []string{`x\u202e1`}}, {IDs: []string{"x\u202e1"}}},
		{{AggregateID: `CART/C\u200b1`}, {AggregateType: "CART", AggregateID: "C\u200b1"}},
		{{AggregateID: "422"}, {ErrorCode: "http_422"}},
		{{ErrorCode: "price"}, {ErrorCode: "http_422"}},
		{{Type: "placed", Route: "Q"}, {Type: "OrderPlaced", Route: "q"}},
		{{AggregateID: "QUOTE/O-17"}, {AggregateID: "O-17"}},
		{{Tenant: "Acme", Statuses: []string{ops.StatusPublished}}},
		{{Tenant: "globex"}},
	} {
		near, err := r.Client.Near(t.Context(), tt[0])
		require.NoError(t, err)
		assert.ElementsMatch(t, tt[1:], near, "%+v", tt[0])
	}
	_, err := r.Client.Search(t.Context(), ops.Filter{IDs: []string{"e2"}}, ops.Page{})
	assert.Equal(t, `the outbox or the inbox has no event "e2"; the latest ids are "x\u202e1", "e1"`, ops.Message(err))
}

func TestNearMatchesFindTheTenantOfAnOldDeadEvent(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "e1")
	r.Enqueue(r.Routes("q"), core.Event{ID: "e1", Type: "T", Tenant: "acme"})
	r.Serve("q")
	r.WaitStatus("e1", "DEAD")
	r.Inbox.Exec(`SELECT setval('postern.outbox_position', 100000)`)
	r.Put("q", "b1")

	near, err := r.Client.Near(t.Context(), ops.Filter{Tenant: "Acme"})
	require.NoError(t, err)
	assert.Equal(t, []ops.Filter{{Tenant: "acme"}}, near)
	near, err = r.Client.Near(t.Context(), ops.Filter{Tenant: "Globex"})
	require.NoError(t, err)
	assert.Empty(t, near)
}

func TestAnAggregatesTypeHidesNoMessageSilently(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(inbox.Config{Name: "orders"})
	r.Fail(opstest.ErrRefused, "b1")
	r.Receive(c, "b1")
	_, err := r.Client.Show(t.Context(), ops.Lookup{ID: "b2"})
	assert.Equal(t, `the outbox or the inbox has no event "b2"; the latest ids are "b1"`, ops.Message(err))
	r.Put("q", "b1")

	near, err := r.Client.Near(t.Context(), ops.Filter{AggregateID: "QUOTE/b"})
	require.NoError(t, err)
	require.Equal(t, []ops.Filter{{AggregateID: "b"}}, near)
	found, ids := search(t, r, near[0], ops.Page{})
	assert.Len(t, ids, 2)
	assert.Empty(t, found.Note)

	found, ids = search(t, r, ops.Filter{AggregateType: "QUOTE", AggregateID: "b"}, ops.Page{})
	assert.Len(t, ids, 1)
	assert.Contains(t, found.Note, "The inbox is left out")

	_, err = r.Client.Search(t.Context(), ops.Filter{Statuses: []string{"handled"}}, ops.Page{})
	require.ErrorContains(t, err, ops.StatusProcessed)
}
