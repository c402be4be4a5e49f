package ops_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/ops"
)

func diagnose(t *testing.T, r *opstest.Rig) ops.Diagnosis {
	t.Helper()
	d, err := r.Client.Diagnose(t.Context())
	require.NoError(t, err)
	return d
}

func TestNoRelayIsOneProblemAndAMissingRouteAnother(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	assert.Empty(t, diagnose(t, r).Problems)
	r.Put("quotes", "a1", "a2")
	r.Put("it's", "b1")
	d := diagnose(t, r)
	require.Len(t, d.Problems, 1)
	p := d.Problems[0]
	assert.Equal(t, []any{ops.StateUnserved, ops.Critical, int64(3)}, []any{p.State, p.Severity, p.Count})
	assert.Contains(t, p.Summary, "No relay is running")
	assert.NotZero(t, p.Since)

	r.Serve("quotes")
	r.WaitCounts("quotes", ops.Counts{})
	d = diagnose(t, r)
	require.Len(t, d.Problems, 1)
	assert.Equal(t, `postern route rename 'it'\''s' NEW --reason WHY`, d.Problems[0].Command)

	r.Put("-x", "c1")
	assert.Equal(t, `postern route rename --reason WHY -- -x NEW`, diagnose(t, r).Problems[0].Command)
	assert.Equal(t, `postern route retire --schema shop -- -x`, opstest.Client(t, r.URL, ops.Config{Schema: "shop"}).Command("route", "retire", "--", "-x"))
}

func TestAnOutageIsPausedResumedAndDrained(t *testing.T) {
	t.Parallel()
	r, target := opstest.New(t), ops.Target{Route: "quotes"}
	r.PutMany("quotes", "e", 2000)
	endpoint := r.Outage("quotes")
	p, _ := r.WaitProblem(ops.StateOutage, target)
	assert.Contains(t, p.Cause, "connection refused")
	assert.EqualValues(t, 2000, p.Count)
	assert.NotZero(t, p.Since)

	_, err := r.Client.Pause(t.Context(), target, opstest.Audit)
	require.NoError(t, err)
	d := diagnose(t, r)
	require.Len(t, d.Problems, 1)
	assert.Equal(t, "tester paused it: a test", d.Problems[0].Cause)
	assert.Equal(t, d.Routes[0].Pause.Since, d.Problems[0].Since)
	assert.Empty(t, d.Routes[0].Outage)
	assert.Empty(t, d.Lanes)

	endpoint.Up.Store(true)
	_, err = r.Client.Resume(t.Context(), target, opstest.Audit)
	require.NoError(t, err)
	_, d = r.WaitProblem(ops.StateDraining, target)
	route := d.Routes[0]
	assert.Equal(t, ops.StateDraining, route.State())
	assert.Equal(t, route.Undelivered(), route.Flow.Backlog)
	assert.Zero(t, route.Flow.Arriving, "one burst is no flow")
	assert.InEpsilon(t, float64(route.Flow.Backlog)/float64(route.Flow.Rate), route.Flow.TimeLeft.Seconds(), 0.01)

	// A hundred a second have arrived for half a minute.
	r.PutMany("quotes", "late", 3000)
	r.Inbox.Exec(`UPDATE postern.outbox SET created_at = now() - (position % 30) * interval '1 s' WHERE id LIKE 'late%'`)
	p, d = r.WaitProblem(ops.StateBehind, target)
	assert.Zero(t, d.Routes[0].Flow.TimeLeft)
	assert.Contains(t, p.Cause, "and join it at")
}

func TestARetriedLineDrainsFromParkedRowsBesideOneThatStaysDead(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "a0", "b0")
	ids := []string{"b0", "b1", "b2"}
	for i := range 500 {
		ids = append(ids, fmt.Sprint("a", i))
	}
	r.Put("quotes", ids...)
	stop := r.Serve("quotes")
	r.WaitCounts("quotes", ops.Counts{Dead: 2, Held: 501})
	stop()
	r.Fail(nil, "a0")
	_, err := r.Client.Retry(t.Context(), ops.Change{Filter: ops.Filter{IDs: []string{"a0"}}, Audit: opstest.Audit})
	require.NoError(t, err)
	r.ServeSlowly("quotes", r)
	_, d := r.WaitProblem(ops.StateDraining, ops.Target{Route: "quotes"})
	route := d.Routes[0]
	assert.Equal(t, []string{ops.StateBlocked, ops.StateDraining}, route.States())
	assert.Equal(t, route.Undelivered()-3, route.Flow.Backlog)
}

func TestAConsumersParkedBacklogDrains(t *testing.T) {
	t.Parallel()
	r, target := opstest.New(t), ops.Target{Consumer: "orders"}
	c, stop := r.Consume(inbox.Config{Name: "orders"})
	r.Fail(opstest.ErrRefused, "a0")
	for i := range 100 {
		r.Receive(c, fmt.Sprint("a", i))
	}
	p, _ := r.WaitProblem(ops.StateHeld, target)
	assert.EqualValues(t, 99, p.Count)
	stop()

	// It has worked through some of the line since a retry.
	r.Inbox.Exec(`UPDATE postern.inbox_parked SET parked_at = now() - interval '40 s', status = 'HELD'`)
	r.Inbox.Exec(`INSERT INTO postern.inbox_event (received_at, processed_at, consumer, source_service, event_id, event_type, status, payload_hash)
		SELECT now() - interval '40 s', now() - g * interval '0.5 s', 'orders', 's', g, 'T', 'PROCESSED', '' FROM generate_series(0, 20) g`)
	r.Inbox.Exec(`UPDATE postern.inbox_consumer SET seen_at = now()`)
	_, d := r.WaitProblem(ops.StateDraining, target)
	flow := d.Consumers[0].Flow
	assert.EqualValues(t, 100, flow.Backlog)
	assert.InEpsilon(t, 100/float64(flow.Rate), flow.TimeLeft.Seconds(), 0.01)

	r.Inbox.Exec(`UPDATE postern.inbox_consumer SET seen_at = now() - interval '1 h'`)
	p, d = r.WaitProblem(ops.StateStopped, target)
	assert.WithinDuration(t, d.At.Add(-time.Hour), p.Since, time.Minute)
	assert.Zero(t, d.Consumers[0].Flow)
}

func TestTroubleIsGroupedByCause(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	ids := []string{"a", "b", "c", "d"}
	r.Fail(opstest.Refusal(`{"error":"order O-17 has no price"}`), "a")
	r.Fail(opstest.Refusal(`{"error":"unknown currency"}`), "b")
	r.Fail(opstest.Refusal(`{"error":"order 9f1c2b7e-aaaa-4bbb-cccc-dddddddddddd has no price"}`), "c")
	r.Fail(opstest.Refusal(`{"error":"order 18 has no price"}`), "d")
	r.Put("quotes", ids...)
	stop := r.Serve("quotes")
	c, _ := r.Consume(inbox.Config{Name: "orders"})
	r.Receive(c, ids...)
	r.WaitCounts("quotes", ops.Counts{Dead: 4})
	stop()

	groups := diagnose(t, r).Trouble
	require.Len(t, groups, 4)
	for i, g := range groups {
		want := map[bool][]string{true: {"a", "c", "d"}, false: {"b"}}[i < 2]
		assert.Equal(t, want, g.Samples)
		assert.Equal(t, len(want) > 1, g.Varies)
		result, err := r.Client.Discard(t.Context(), ops.Change{Filter: g.Filter(), Audit: ops.Audit{DryRun: true}})
		require.NoError(t, err)
		assert.ElementsMatch(t, want, result.Samples)
	}

	_, err := r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{IDs: []string{"a", "b"}}, Audit: opstest.Audit})
	require.NoError(t, err)
	for _, g := range diagnose(t, r).Trouble {
		if g.Kind == ops.Outbox {
			require.Len(t, g.Requests, 1)
			assert.Equal(t, []any{"discard", "tester", int64(1)}, []any{g.Requests[0].Action, g.Requests[0].Actor, g.Requests[0].Events})
			assert.Equal(t, g.Count > 1, g.Offers("retry"))
		}
	}
}

func TestTooManyCausesOrEventsAreMarkedAsASample(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	for id := range strings.FieldsSeq("a b c d e f g") {
		r.Fail(opstest.Refusal("no customer "+id), id)
		r.Put("named", id)
	}
	for i := range 501 {
		r.Fail(opstest.ErrRefused, fmt.Sprint("m", i+1))
	}
	r.PutMany("many", "m", 501)
	r.Serve("named", "many")
	r.WaitCounts("named", ops.Counts{Dead: 7})
	r.WaitCounts("many", ops.Counts{Dead: 501})
	d := diagnose(t, r)
	require.Len(t, d.Trouble, 2)
	for i, want := range [][2]int{{501, 1}, {7, 5}} {
		assert.Equal(t, want, [2]int{int(d.Trouble[i].Count), len(d.Trouble[i].Examples)})
		assert.Contains(t, d.Problems[i].Cause, "One of its errors is")
	}
}

func TestAPausedTenantOrTopicCountsItsEvents(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	putFor(r, "acme", "a1", "a2")
	putFor(r, "globex", "b1")
	r.Put("other", "c1")
	for target, want := range map[ops.Target]int64{{Route: "main", Tenant: "acme"}: 2, {Route: "main", Lane: "main"}: 3} {
		_, err := r.Client.Pause(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
		p, _ := r.WaitProblem(ops.StatePaused, target)
		assert.Equal(t, want, p.Count)
		found, err := r.Client.Search(t.Context(), p.Filter, ops.Page{})
		require.NoError(t, err)
		assert.Equal(t, want, found.Total)
		_, err = r.Client.Resume(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
	}
}

func TestAPauseDoesNotHideThatNothingRuns(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("quotes", "a1")
	_, stop := r.Consume(inbox.Config{Name: "orders"})
	stop()
	r.Inbox.Exec(`UPDATE postern.inbox_consumer SET seen_at = now() - interval '1 h'`)
	for target, want := range map[ops.Target]string{{Route: "quotes"}: "No relay serves", {Consumer: "orders"}: "is stopped"} {
		_, err := r.Client.Pause(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
		if target.Route != "" {
			p, _ := r.WaitProblem(ops.StatePaused, target)
			assert.Contains(t, p.NextStep, want)
		}
		result, err := r.Client.Resume(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
		assert.Contains(t, strings.Join(result.Notes, " "), want)
	}
}

func TestALaneThatADeadEventStallsSaysSo(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(inbox.Config{Name: "orders"})
	r.Fail(opstest.ErrRefused, "a1")
	r.Receive(c, "a1", "a2")
	r.Inbox.Exec(`UPDATE postern.inbox_parked SET parked_at = now() - interval '10 min'`)
	p, _ := r.WaitProblem(ops.StateDegraded, ops.Target{Consumer: "orders", Lane: "/acme"})
	assert.Contains(t, p.Cause, `is dead, with the error code "refused"`)
	assert.Empty(t, p.Command, "a pause would not help")
}

func TestOfManyGroupsTheLargestAreMarkedAsASample(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.PutMany("q", "m", 2250)
	r.Inbox.Exec(`
		INSERT INTO postern.outbox_parked (position, route, status, last_error_code, last_error_message)
		SELECT position, 'q', 'DEAD', CASE WHEN position > 2240 THEN 'rare' ELSE 'code' || position % 5 END, 'no order ' || position
		FROM postern.outbox`)
	groups, err := r.Client.Trouble(t.Context())
	require.NoError(t, err)
	sampled := map[string]bool{}
	for _, g := range groups {
		sampled[fmt.Sprint(g.ErrorCode, ": ", g.Count)] = g.Examples != nil
	}
	assert.Equal(t, map[string]bool{
		"rare: 10": false, "code0: 448": false, "code1: 448": false, "code2: 448": false, "code3: 448": false, "code4: 448": true,
	}, sampled)
}
