package ops_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

// troubled has a route "q" with an event in each state, a route "idle" that no
// relay has served, a consumer "test" with trouble too, and two commands.
func troubled(t *testing.T) *opstest.Rig {
	t.Helper()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "d1", "x1", "command-dead")
	r.Fail(opstest.ErrFlaky, "f1")
	delayed := opstest.Event("s1")
	delayed.AvailableAt = time.Now().Add(time.Hour)
	r.Enqueue(r.Routes("q"), delayed)
	r.Put("q", "a1", "a2", "d1", "d2", "d3", "f1", "x1")
	r.Put("idle", "i1")
	r.Command("flow", "command-done", "order-1", "a1")
	r.Command("flow", "command-dead", "order-2", "")
	r.Complete("command-done", "instance-1")
	stop := r.Serve("q", "flow")
	r.WaitStatus("x1", "DEAD")
	r.Request("discard", "x1")
	r.WaitCounts("q", ops.Counts{Failed: 1, Dead: 1, Held: 2, Scheduled: 1})
	r.WaitCounts("flow", ops.Counts{Dead: 1})
	stop()
	r.Put("q", "p1")
	c, _ := r.Consume(inbox.Config{})
	r.Receive(c, "a1", "a1", "d1", "d2", "f1")
	return r
}

func listed(t *testing.T, c *ops.Client, f ops.Filter) []string {
	t.Helper()
	ids := []string{}
	for page := (ops.Page{Limit: 2}); ; {
		listing, err := c.List(t.Context(), f, page)
		require.NoError(t, err)
		for _, e := range listing.Events {
			ids = append(ids, e.ID)
		}
		if page.After = listing.Next; page.After == "" {
			return ids
		}
	}
}

func TestReports(t *testing.T) {
	t.Parallel()
	r := troubled(t)
	c := opstest.Client(t, testenv.ViaPgBouncer(t, r.URL), ops.Config{})

	t.Run("status", func(t *testing.T) {
		status, err := c.Status(t.Context())
		require.NoError(t, err)
		require.Len(t, status.Routes, 3)
		q := status.Routes[2]
		assert.Equal(t, "q unserved", q.Name+" "+q.State())
		assert.Positive(t, q.OldestPending)
		assert.Greater(t, q.OldestParked, q.OldestPending)
		assert.Equal(t, ops.Counts{Pending: 1, Failed: 1, Dead: 1, Held: 2, Scheduled: 1, OldestPending: q.OldestPending, OldestParked: q.OldestParked}, q.Counts)
		assert.EqualValues(t, 1, status.Routes[1].Pending)
		assert.Equal(t, "q", status.Topics[0].Topic)
		assert.EqualValues(t, 6, status.Topics[0].Undelivered())
		require.Len(t, status.Tenants, 1)
		assert.EqualValues(t, 7, status.Tenants[0].Undelivered())
		assert.EqualValues(t, 1, status.OtherTenants.Dead)
		require.Len(t, status.Consumers, 1)
		consumer := status.Consumers[0]
		assert.Equal(t, ops.Counts{Failed: 1, Dead: 1, Held: 1, OldestParked: consumer.OldestParked}, consumer.Counts)
		assert.Equal(t, "blocked", consumer.State())
	})

	t.Run("trouble", func(t *testing.T) {
		groups, err := c.Trouble(t.Context())
		require.NoError(t, err)
		var got []string
		for _, g := range groups {
			got = append(got, fmt.Sprint(g.Route+g.Consumer, " ", g.Status, " ", g.Count, " ", g.ErrorCode, ": ", g.ErrorMessage))
			assert.Equal(t, g.Samples, listed(t, c, g.Filter()))
		}
		assert.Equal(t, []string{
			"flow DEAD 1 refused: it was refused", "q DEAD 1 refused: it was refused", "q FAILED 1 flaky: it may pass",
			"test DEAD 1 refused: it was refused", "test FAILED 1 flaky: it may pass",
		}, got)
	})

	t.Run("list", func(t *testing.T) {
		of := func(statuses ...string) []string { return statuses }
		for _, tt := range []struct {
			filter ops.Filter
			want   []string
		}{
			{ops.Filter{Route: "q"}, of("p1", "x1", "f1", "d3", "d2", "d1", "a2", "a1", "s1")},
			{ops.Filter{Statuses: of("Pending")}, of("p1", "i1")},
			{ops.Filter{Statuses: of(" held", "dead"), Route: "q"}, of("d3", "d2", "d1")},
			{ops.Filter{Statuses: of("scheduled", "discarded", "publishing")}, of("x1", "s1")},
			{ops.Filter{Statuses: of("published"), Tenant: "acme"}, of("a2", "a1")},
			{ops.Filter{AggregateID: "d", AggregateType: "QUOTE", Type: "Changed"}, of("d3", "d2", "d1")},
			{ops.Filter{ErrorCode: "refused", Route: "q"}, of("x1", "d1")},
			{ops.Filter{Statuses: of("published", "failed"), Route: "q"}, of("f1", "a2", "a1")},
			{ops.Filter{IDs: of("a1", "i1")}, of("i1", "a1")},
			{ops.Filter{Topic: "idle", Since: time.Now().Add(-time.Hour), Until: time.Now().Add(time.Hour)}, of("i1")},
			{ops.Filter{Until: time.Now().Add(-time.Hour)}, []string{}},
			{ops.Filter{Kind: ops.Inbox}, of("f1", "d2", "d1", "a1")},
			{ops.Filter{Consumer: "test", Statuses: of("processed", "held")}, of("d2", "a1")},
			{ops.Filter{Kind: "INBOX", AggregateID: "d", Tenant: "acme"}, of("d2", "d1")},
			{ops.Filter{Kind: ops.Inbox, IDs: of("a1", "d1", "f1")}, of("f1", "d1", "a1")},
			{ops.Filter{Kind: ops.Workflow}, of("command-dead", "command-done")},
			{ops.Filter{Kind: ops.Workflow, Statuses: of("dead"), Route: "flow"}, of("command-dead")},
		} {
			assert.Equal(t, tt.want, listed(t, c, tt.filter), "%+v", tt.filter)
		}
	})

	t.Run("an unknown name lists what exists", func(t *testing.T) {
		for _, tt := range []struct {
			filter ops.Filter
			kind   error
			want   string
		}{
			{ops.Filter{Route: "Q"}, ops.ErrNotFound, `"flow", "idle", "q"`},
			{ops.Filter{Kind: ops.Workflow, Route: "none"}, ops.ErrNotFound, `"flow"`},
			{ops.Filter{Consumer: "none"}, ops.ErrNotFound, `"test"`},
			{ops.Filter{IDs: []string{"a1", "none"}}, ops.ErrNotFound, `no event "none"; the latest ids are "p1"`},
			{ops.Filter{Statuses: []string{"stuck"}}, ops.ErrInvalid, "PENDING, PUBLISHING"},
			{ops.Filter{Kind: "box"}, ops.ErrInvalid, "outbox, inbox and workflow"},
			{ops.Filter{Tenant: "a\x00"}, ops.ErrInvalid, "NUL"},
		} {
			_, err := c.List(t.Context(), tt.filter, ops.Page{})
			require.ErrorIs(t, err, tt.kind)
			assert.ErrorContains(t, err, tt.want)
		}
	})

	t.Run("show", func(t *testing.T) {
		details, err := c.Show(t.Context(), ops.Lookup{ID: "d2"})
		require.NoError(t, err)
		require.Len(t, details, 2)
		for _, d := range details {
			assert.Equal(t, "HELD d1", d.Status+" "+d.BlockedBy)
			assert.Positive(t, d.PayloadBytes)
			assert.Nil(t, d.Payload, "it was not asked for")
			assert.Nil(t, d.Headers)
		}
		details, err = c.Show(t.Context(), ops.Lookup{ID: "d2", Content: true})
		require.NoError(t, err)
		assert.Equal(t, "payload of d2", string(details[0].Payload))
		assert.Equal(t, "d2", string(details[1].Payload))
		assert.Equal(t, "d2", details[1].Headers["ce_id"])

		details, err = c.Show(t.Context(), ops.Lookup{ID: "x1"})
		require.NoError(t, err)
		require.Len(t, details[0].Operations, 1)
		assert.Equal(t, "discard", details[0].Operations[0].Action)

		_, err = c.Show(t.Context(), ops.Lookup{ID: "none"})
		require.ErrorIs(t, err, ops.ErrNotFound)
	})
}

// The status is worked out from cursors and tallies; the view is the definition.
func TestStatusAgreesWithTheView(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	random := rand.New(rand.NewPCG(6, 1))
	r.Serve("q")
	var failing []string
	for round := range 4 {
		events := make([]core.Event, 150)
		for i := range events {
			id := fmt.Sprint(round, "-", i)
			events[i] = core.Event{ID: id, Type: "Changed", Tenant: fmt.Sprint("t", random.IntN(30)), AggregateID: fmt.Sprint(random.IntN(3))}
			if fault := random.IntN(10); fault < 2 {
				r.Fail([]error{opstest.ErrRefused, opstest.ErrFlaky}[fault], id)
				failing = append(failing, id)
			}
		}
		r.Enqueue(r.Routes("q", "unserved"), events...)
		for _, id := range failing[:len(failing)/3] {
			r.Fail(nil, id)
			r.Request([]string{"retry", "discard"}[random.IntN(2)], id)
		}
		failing = failing[len(failing)/3:]
	}
	// A far cursor takes another path than one near the log's end.
	r.Inbox.Exec(`SELECT setval('postern.outbox_position', 100000)`)
	r.Put("q", "last")
	r.WaitStatus("last", "PUBLISHED")

	testenv.Eventually(t, "the status to match the view", func() bool {
		status, err := r.Client.Status(t.Context())
		require.NoError(t, err)
		count := func(where string) int64 { return int64(r.Inbox.Count("postern.outbox_event WHERE " + where)) }
		q, tenants := status.Routes[0], status.OtherTenants.Undelivered()
		for _, tenant := range status.Tenants {
			tenants += tenant.Undelivered()
		}
		return len(status.Tenants) == 20 && q.Held > 0 && slices.Equal(
			[]int64{q.Pending, q.Failed, q.Dead, q.Held, status.Routes[1].Pending, tenants},
			[]int64{0, count("status = 'FAILED'"), count("status = 'DEAD'"), count("status = 'HELD'"), 600, count("status NOT IN ('PUBLISHED', 'DISCARDED')")})
	})
}

func TestMissingSchemaNamesTheCommand(t *testing.T) {
	t.Parallel()
	_, err := opstest.Client(t, testenv.PostgresURL(t), ops.Config{Schema: "absent"}).Status(t.Context())
	require.ErrorIs(t, err, core.ErrSchema)
	assert.ErrorContains(t, err, "postern migrate --schema 'absent'")
}
