package ops_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
	"github.com/postern/postern/ops"
)

func newFromOld() ops.Backfill {
	return ops.Backfill{Route: core.Route{Name: "new"}, From: "old", Audit: opstest.Audit, Confirm: opstest.Yes}
}

// fills requires a backfill to copy so many events, and returns its notes.
func fills(t *testing.T, c *ops.Client, b ops.Backfill, changed int64) string {
	t.Helper()
	result, err := c.Backfill(t.Context(), b)
	require.NoError(t, err)
	require.Equal(t, changed, result.Changed, result.Notes)
	return strings.Join(result.Notes, "\n")
}

// interruptedFill stops a backfill once it has copied something.
func interruptedFill(t *testing.T, c *ops.Client, b ops.Backfill) int64 {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	b.Progress = func(r ops.Result) {
		if r.Changed > 0 {
			interrupt()
		}
	}
	result, err := c.Backfill(ctx, b)
	require.ErrorContains(t, err, fmt.Sprint("operations continue ", result.Operation))
	return result.Operation
}

func putOnBoth(r *opstest.Rig, ids ...string) {
	for _, id := range ids {
		r.Enqueue(r.Routes("old", "new"), opstest.Event(id))
	}
}

// sentOf returns what was sent of the key that is named by a letter.
func sentOf(r *opstest.Rig, key string) []string {
	return slices.DeleteFunc(r.Sent(), func(id string) bool { return !strings.HasPrefix(id, key) })
}

func serveOldApart(r *opstest.Rig) (stop func()) {
	endpoint := new(opstest.Endpoint)
	endpoint.Up.Store(true)
	return r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "old", Transport: endpoint}}, Retention: core.Retention{Disabled: true}})
}

func TestBackfillMergesHistoryWithLiveEventsUnderLeastGrants(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern FROM PUBLIC`)
	role, url := testenv.Role(t, r.URL, "operator")
	for _, access := range []migrations.Access{migrations.Operator, migrations.Reader} {
		grants, err := migrations.Grants("", access, role)
		require.NoError(t, err)
		testenv.Exec(t, r.URL, grants)
	}
	r.Put("old", "a1", "b1", "c1")
	putOnBoth(r, "a2", "b2", "b3")
	r.Put("old", "a3")
	r.Put("new", "a4")
	r.Fail(opstest.ErrRefused, "a2", "b2")
	stop := r.Serve("new")
	r.WaitCounts("new", ops.Counts{Dead: 2, Held: 2})
	stop()
	r.Fail(nil, "a2", "b2")
	anchor := testenv.Value[string](t, r.URL, `SELECT format('%s, %L', position, created_at) FROM postern.outbox WHERE id = 'a4'`)

	operator := opstest.Client(t, url, ops.Config{})
	notes := fills(t, operator, newFromOld(), 4)
	assert.Contains(t, notes, "leaves out 3 that the route already has")
	assert.NotContains(t, notes, "OUT OF ORDER")
	r.Inbox.Exec(`SELECT postern.outbox_verify(` + anchor + `, 0)`) // A relay that saw the moved row last is not alarmed.
	fills(t, operator, newFromOld(), 0)

	r.Serve("new")
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"a1", "a2", "a3", "a4"}, sentOf(r, "a"))
	assert.Equal(t, []string{"b1", "b2", "b3"}, sentOf(r, "b"))
	assert.Len(t, r.Sent(), 8)
	assert.Equal(t, 2, testenv.Value[int](t, r.URL, `SELECT attempt_count FROM postern.outbox_event WHERE route = 'new' AND id = 'a2'`))
	assert.Zero(t, testenv.Value[int](t, r.URL, `SELECT count(*) FROM postern.outbox o JOIN postern.outbox n USING (id)
		WHERE o.route = 'old' AND n.route = 'new' AND id IN ('a1', 'b1', 'c1', 'a3') AND (n.topic <> 'new'
		  OR to_jsonb(o) - '{position,origin,route,topic}'::text[] <> to_jsonb(n) - '{position,origin,route,topic}'::text[])`), "a copy differs")
}

func TestBackfillKeepsOrderThroughARollingDeploy(t *testing.T) {
	t.Parallel()
	const keys = "abcdef"
	r := opstest.New(t)
	r.Inbox.Exec(`CREATE TABLE counter AS SELECT regexp_split_to_table($$` + keys + `$$, '') AS key, 0 AS n`)
	// Versioned events get no check at commit, so only the backfill can order them.
	write := func(key byte, routes ...string) error {
		_, err := r.Pool.Exec(t.Context(), `WITH c AS (UPDATE counter SET n = n + 1 WHERE key = $1 RETURNING *)
			SELECT postern.enqueue(route, 't', 'Changed', 'x', id => key || n, aggregate_id => key, aggregate_version => n), pg_sleep(0.002)
			FROM c, unnest($2::text[]) route`, string(key), routes)
		return err
	}
	for i := range 60 {
		require.NoError(t, write(keys[i%len(keys)], []string{"old", "new"}[:1+i/30*(i%4/3)]...))
	}
	serveOldApart(r)

	var deployed, done bool
	var deploy sync.RWMutex
	var writers sync.WaitGroup
	for w := range 3 {
		writers.Go(func() {
			for i, last := 0, false; i < 400 && !last; i++ {
				deploy.RLock()
				routes := []string{"old", "new"}
				if last = done; w == 0 && !deployed {
					routes = routes[:1]
				}
				assert.NoError(t, write(keys[(i*(w+1))%len(keys)], routes...))
				deploy.RUnlock()
			}
		})
	}
	set := func(flag *bool) {
		deploy.Lock()
		defer deploy.Unlock()
		*flag = true
	}
	operation := interruptedFill(t, r.Client, newFromOld())
	r.Serve("new")
	problem, _ := r.WaitProblem(ops.StateBackfill, ops.Target{Route: "new"})
	assert.Equal(t, fmt.Sprint("postern operations continue ", operation), problem.Command)
	set(&deployed)
	require.Empty(t, r.Sent())

	var finishers sync.WaitGroup
	finishers.Go(func() {
		_, err := r.Client.Continue(t.Context(), operation, nil)
		assert.NoError(t, err)
	})
	_, err := r.Client.Backfill(t.Context(), newFromOld())
	assert.NoError(t, err)
	finishers.Wait()
	set(&done)
	writers.Wait()

	r.WaitCounts("new", ops.Counts{})
	for key := range strings.SplitSeq(keys, "") {
		want := make([]string, testenv.Value[int](t, r.URL, `SELECT n FROM counter WHERE key = $1`, key))
		for i := range want {
			want[i] = fmt.Sprint(key, i+1)
		}
		assert.Equal(t, want, sentOf(r, key))
	}
}

func TestLargeBackfillKeepsOrderAndPassesOverAClashOfVersions(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	// The copies are enough for two connections, and the live events for two batches of moves.
	r.Inbox.Exec(`INSERT INTO postern.outbox (occurred_at, event_version, route, id, source, topic, event_type, content_type, payload,
			partition_key, aggregate_id, aggregate_version)
		SELECT now(), 1, CASE WHEN g <= 1000 THEN 'old' ELSE 'new' END, g, 's', 't', 'Changed', 'text/plain', '', g % 7, g % 7, g FROM generate_series(1, 6500) g;
		SELECT postern.enqueue('old', 't', 'Changed', '', aggregate_id => '0', aggregate_version => 1001)`)
	assert.Contains(t, fills(t, r.Client, newFromOld(), 1000), "under another id")
	assert.Equal(t, 6500-7, testenv.Value[int](t, r.URL, `SELECT count(*) FILTER (WHERE step = 7) FROM (
		SELECT aggregate_version - lag(aggregate_version) OVER (PARTITION BY partition_key ORDER BY position) AS step
		FROM postern.outbox WHERE route = 'new') steps`))
}

func TestBackfillWaitsForAnOpenTransactionAndSaysSo(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1")
	tx, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), `SELECT postern.enqueue(route, 'new', 'Changed', 'x', id => 'a' || n, tenant_id => 'acme', aggregate_id => 'a', aggregate_version => n)
		FROM (VALUES ('old', 2), ('new', 3)) e (route, n)`)
	require.NoError(t, err)
	b := newFromOld()
	b.Progress = func(progress ops.Result) {
		if len(progress.Notes) > 0 && strings.Contains(progress.Notes[0], fmt.Sprint("process ", tx.Conn().PgConn().PID())) {
			assert.NoError(t, tx.Commit(t.Context()))
		}
	}
	assert.Contains(t, fills(t, r.Client, b, 2), `1 were enqueued on "old" alone`)
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"a1", "a2", "a3"}, r.Sent())
}

func TestBackfillOfARunningRouteWarnsOfOrderAndDoublesNothing(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1", "b1")
	putOnBoth(r, "a2")
	r.Put("old", "a3")
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{})
	b := newFromOld()
	b.Confirm = func(shown ops.Result) bool {
		assert.Contains(t, strings.Join(shown.Notes, "\n"), `OUT OF ORDER: 1 of them`)
		assert.Equal(t, []string{"a1", "b1", "a3"}, shown.Samples)
		putOnBoth(r, "b2") // While the operator thinks.
		r.WaitCounts("new", ops.Counts{})
		return true
	}
	assert.Contains(t, fills(t, r.Client, b, 3), "OUT OF ORDER: 2 of them")
	r.WaitCounts("new", ops.Counts{})
	assert.ElementsMatch(t, []string{"a1", "a2", "a3", "b1", "b2"}, r.Sent())
}

func TestBackfillLeavesOutWhatWasGivenUp(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	timer := func(id string, wait time.Duration) {
		e := opstest.Event(id)
		e.AvailableAt = testenv.Value[time.Time](t, r.URL, `SELECT clock_timestamp()`).Add(wait)
		r.Enqueue(r.Routes("old"), e)
	}
	timer("s1", time.Hour)
	timer("t2", time.Hour)
	timer("c1", time.Hour)
	r.Inbox.Exec(`SELECT postern.cancel('c1'), postern.enqueue('old', 't', 'Changed', '', expires_at => clock_timestamp() + interval '1 ms')`)
	r.Put("old", "t1", "d1", "x1", "x2", "e1")
	r.Inbox.Exec(`SELECT postern.reschedule('t2', now())`)
	r.Fail(opstest.ErrRefused, "d1", "x1")
	stop := r.Serve("old")
	r.WaitCounts("old", ops.Counts{Dead: 2, Held: 1, Scheduled: 1})
	changes(t, 1, r.Client.Discard, byID(ops.Outbox, "d1"))
	r.WaitStatus("d1", "DISCARDED")
	changes(t, 1, r.Client.Erase, byFilter(ops.Filter{AggregateID: "e"}))
	stop()
	putOnBoth(r, "t3")
	r.Fail(nil, "d1", "x1")

	notes := fills(t, r.Client, newFromOld(), 5)
	assert.Contains(t, notes, "1 that were discarded")
	assert.Contains(t, notes, "1 that are erased")
	assert.Contains(t, notes, "2 that are cancelled or expired")
	b := newFromOld()
	b.Filter.Statuses = []string{"discarded"}
	fills(t, r.Client, b, 1)
	before := len(r.Sent())
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{Scheduled: 1})
	sent := r.Sent()[before:]
	assert.ElementsMatch(t, []string{"t1", "t2", "t3", "d1", "x1", "x2"}, sent)
	assert.Equal(t, []string{"t1", "t2", "t3"}, slices.DeleteFunc(sent, func(id string) bool { return id[0] != 't' }))
}

func TestBackfillSendsNoTimerThatIsCancelledBeforeOrAfterItsCopy(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`SELECT postern.enqueue('old', 't', 'Due', '', id => id, available_at => now() + interval '1 h') FROM unnest('{during,after,moved}'::text[]) id`)
	tx, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), `SELECT postern.cancel('during')`)
	require.NoError(t, err)
	b := newFromOld()
	b.Progress = func(progress ops.Result) {
		if len(progress.Notes) > 0 && strings.Contains(progress.Notes[0], "has locked") {
			assert.NoError(t, tx.Commit(t.Context()))
		}
	}
	fills(t, r.Client, b, 2)
	require.True(t, testenv.Value[bool](t, r.URL, `SELECT postern.cancel('after') AND postern.reschedule('moved', now())`))
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"moved"}, r.Sent())
}

func TestUnfinishedBackfillGuardsItsRoutesUntilItIsAbandoned(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	ctx, route := t.Context(), ops.Target{Route: "new"}
	r.Put("old", "a1")
	r.Inbox.Exec(`INSERT INTO postern.outbox (occurred_at, event_version, route, id, source, topic, event_type, content_type, payload)
		SELECT now(), 1, 'other', g, 's', 't', 'Changed', 'text/plain', '' FROM generate_series(1, 5000) g`)
	r.Put("old", "b1")
	putOnBoth(r, "a2")
	stop := serveOldApart(r)
	r.WaitCounts("old", ops.Counts{})
	stop()
	operation := interruptedFill(t, r.Client, newFromOld())

	other := newFromOld()
	other.Filter.Type = "Changed"
	_, another := r.Client.Backfill(ctx, other)
	_, resume := r.Client.Resume(ctx, route, opstest.Audit)
	_, rename := r.Client.RenameRoute(ctx, "old", "older", opstest.Audit)
	for _, err := range []error{another, resume, rename} {
		assert.ErrorIs(t, err, ops.ErrRefused)
		assert.ErrorContains(t, err, fmt.Sprint("operations abandon ", operation))
	}
	deleted, err := r.Client.Retain(ctx, ops.Cleanup{Outbox: time.Microsecond, Confirm: func([]string) bool { return true }})
	require.NoError(t, err)
	assert.Zero(t, deleted.Outbox)

	_, err = r.Client.Pause(ctx, route, opstest.Audit)
	require.NoError(t, err)
	_, err = r.Client.Abandon(ctx, operation, opstest.Audit)
	require.NoError(t, err)
	result, err := r.Client.Resume(ctx, route, opstest.Audit)
	require.NoError(t, err)
	assert.EqualValues(t, 1, result.Changed, "the operator's pause outlasts the backfill's")
	r.Serve("new")
	r.WaitCounts("new", ops.Counts{})
	assert.Equal(t, []string{"a1", "a2"}, r.Sent())
}

func TestBackfillAppliesARoutesCode(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Client = opstest.Client(t, testenv.ViaPgBouncer(t, r.URL), ops.Config{})
	r.Put("old", "a1", "b1", "c1", "a2")
	failure := errors.New("cannot reshape")
	b := newFromOld()
	b.Route.Match = func(e core.Event) bool { return e.AggregateID != "b" }
	b.Route.Reshape = func(m *core.Message) error {
		m.Topic, m.Headers["was"] = "index", string(m.Payload)
		m.ContentType, m.Payload = core.Tombstone, nil
		return map[string]error{"c1": core.ErrSkip, "a2": failure}[m.ID]
	}
	_, err := r.Client.Backfill(t.Context(), b)
	require.ErrorIs(t, err, failure)
	require.Zero(t, testenv.Value[int](t, r.URL, `SELECT count(*) FROM postern.operation`))

	failure = nil
	operation := interruptedFill(t, r.Client, b)
	_, err = r.Client.Continue(t.Context(), operation, nil)
	require.ErrorContains(t, err, "only the program that began it")
	fills(t, r.Client, b, 2)
	assert.Equal(t, `a1 index {"was":"payload of a1"} 0 t, a2 index {"was":"payload of a2"} 0 t`, testenv.Value[string](t, r.URL, `
		SELECT string_agg(concat_ws(' ', id, n.topic, n.headers, length(n.payload), n.created_at = o.created_at), ', ' ORDER BY n.position)
		FROM postern.outbox n JOIN postern.outbox o USING (id) WHERE n.route = 'new' AND o.route = 'old'`))
}

func TestBackfillRefusesWhatCannotWork(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("old", "a1")
	r.Put("cdc", "c1")
	r.Command("process", "p1", "O-1", "")
	r.Inbox.Exec(`INSERT INTO postern.outbox_cdc VALUES ('cdc', 'slot', 'active', 990000);
		SELECT postern.enqueue('mixed', topic, 'Changed', '') FROM unnest('{x,y}'::text[]) topic`)
	for want, change := range map[string]func(*ops.Backfill){
		"filled from itself":       func(b *ops.Backfill) { b.From = "new" },
		`there is no route "olt"`:  func(b *ops.Backfill) { b.From = "olt" },
		`did you mean "mixed"`:     func(b *ops.Backfill) { b.Route.Name = "Mixed_" },
		"the route's name":         func(b *ops.Backfill) { b.Route.Name = "new\r" },
		"handed to Debezium":       func(b *ops.Backfill) { b.Route.Name = "cdc" },
		"workflow commands":        func(b *ops.Backfill) { b.From = "process" },
		`the topics "x", "y"`:      func(b *ops.Backfill) { b.Route.Name = "mixed" },
		"finish that rename":       func(b *ops.Backfill) { b.Route.Formerly = "old" },
		"cannot both keep":         func(b *ops.Backfill) { b.Route.Topic, b.KeepTopics = "t", true },
		"names no route":           func(b *ops.Backfill) { b.Filter.Route = "old" },
		`"nope"`:                   func(b *ops.Backfill) { b.Filter.IDs = []string{"nope"} },
		"needs a reason":           func(b *ops.Backfill) { b.Reason = "" },
		"was not confirmed":        func(b *ops.Backfill) { b.Confirm = nil },
		"Payload is 13 bytes; the": func(b *ops.Backfill) { b.Route.MaxPayload = 5 },
	} {
		b := newFromOld()
		change(&b)
		_, err := r.Client.Backfill(t.Context(), b)
		assert.ErrorContains(t, err, want)
	}
	assert.Zero(t, testenv.Value[int](t, r.URL, `SELECT count(*) FROM postern.operation`))
}

func TestBackfillCanBeContinuedOrAbandonedAtEveryStep(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	var routes []string
	for unfinished, n := true, 0; unfinished; n++ {
		steps, abandon, b := n/2+1, n%2 == 1, newFromOld()
		key := string(rune('A' + n))
		b.Route.Name, b.Filter.AggregateID = fmt.Sprint("new", n), key
		routes = append(routes, b.Route.Name)
		r.Put("old", key+"1")
		r.Put(b.Route.Name, key+"2")
		ctx, interrupt := context.WithCancel(t.Context())
		b.Progress = func(ops.Result) {
			if steps--; steps == 0 {
				interrupt()
			}
		}
		result, _ := r.Client.Backfill(ctx, b)
		interrupt()
		op, err := r.Client.Operation(t.Context(), result.Operation)
		require.NoError(t, err)
		if unfinished = op.Scope.Unfinished; unfinished && abandon {
			_, err = r.Client.Abandon(t.Context(), result.Operation, opstest.Audit)
		} else {
			_, err = r.Client.Continue(t.Context(), result.Operation, nil)
		}
		require.NoError(t, err)
	}
	require.Greater(t, len(routes), 14)
	r.Serve(routes...)
	for n, route := range routes {
		r.WaitCounts(route, ops.Counts{})
		key := string(rune('A' + n))
		if sent := sentOf(r, key); n%2 == 0 || len(sent) > 1 {
			assert.Equal(t, []string{key + "1", key + "2"}, sent)
		} else {
			assert.Equal(t, []string{key + "2"}, sent)
		}
	}
}
