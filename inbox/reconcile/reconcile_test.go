package reconcile_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const (
	quotesSQL   = `CREATE TABLE quote (id text, version integer DEFAULT 1, accepted_at timestamptz DEFAULT now(), seen integer)`
	acceptedSQL = "SELECT id AS aggregate_id, accepted_at AS changed_at, 'Changed' AS event_type FROM quote;\r\n"
	modelSQL    = `SELECT id AS aggregate_id, version AS aggregate_version, seen AS model_version, accepted_at AS changed_at FROM quote -- all`
)

func open(t *testing.T, url string, cfg reconcile.Config) *reconcile.Reconciler {
	t.Helper()
	cfg.Logger = testenv.Logger(t)
	r, err := reconcile.New(url, cfg)
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

// found runs the checks and returns, for each finding, its check, count and samples.
func found(t *testing.T, r *reconcile.Reconciler) (lines []string) {
	t.Helper()
	report, err := r.Once(t.Context())
	require.NoError(t, err)
	for _, f := range report.Findings {
		t.Log(f.Summary, "-", f.NextStep)
		assert.NotEmpty(t, f.NextStep)
		lines = append(lines, fmt.Sprint(f.Check, " ", f.Count, " ", f.Samples))
	}
	return lines
}

func TestEachFaultIsReported(t *testing.T) {
	t.Parallel()
	const earlier = `now() - interval '10 minutes'`
	for _, tt := range []struct {
		name  string
		cfg   reconcile.Config
		stage func(*testing.T, *opstest.Rig)
		want  []string
	}{
		{name: "a route that no relay serves", want: []string{"unserved_route 1 [a1]"},
			stage: func(_ *testing.T, r *opstest.Rig) { r.Put("typo", "a1") }},
		{name: "events pending through an outage", want: []string{"stalled 1 [a1]", "pending_events 2 [a1]"}, stage: func(t *testing.T, r *opstest.Rig) {
			r.Fail(core.Unavailable(assert.AnError), "a1", "a2")
			r.Put("q", "a1", "a2")
			r.Inbox.Exec(`UPDATE postern.outbox SET created_at = ` + earlier + ` WHERE id = 'a1'`)
			r.Serve("q")
			testenv.Eventually(t, "the outage", func() bool { return r.Inbox.Count("postern.outbox_route WHERE outage IS NOT NULL") == 1 })
		}},
		{name: "failing and dead events", want: []string{"failing_events 1 [b1]", "dead_events 1 [a1]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			r.Fail(opstest.ErrRefused, "a1")
			r.Fail(opstest.ErrFlaky, "b1")
			r.Put("q", "a1", "b1")
			r.Serve("q")
			r.WaitCounts("q", ops.Counts{Dead: 1, Failed: 1})
			r.Inbox.Exec(`UPDATE postern.outbox_parked SET parked_at = ` + earlier)
		}},
		{name: "bloat", cfg: reconcile.Config{MaxBloatBytes: 400 << 10}, want: []string{"bloat 1 [inbox_version]", "bloat 1 [inbox_version_pkey]"},
			stage: func(_ *testing.T, r *opstest.Rig) {
				r.Inbox.Exec(`ALTER TABLE postern.inbox_version SET (autovacuum_enabled = off);
					INSERT INTO postern.inbox_version SELECT 'test', md5(g::text), 1 FROM generate_series(1, 20000) g;
					INSERT INTO postern.inbox_attempt SELECT 'kept', '', md5(g::text) FROM generate_series(1, 20000) g;
					ANALYZE postern.inbox_version, postern.inbox_attempt;
					DELETE FROM postern.inbox_version WHERE aggregate > '1'`)
			}},
		{name: "a dead message and one that keeps failing", want: []string{"stalled 1 [b1]", "dead_events 1 [a1]", "stuck_consumer 1 [b1]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			c, _ := r.Consume(inbox.Config{})
			r.Fail(opstest.ErrRefused, "a1")
			r.Fail(opstest.ErrFlaky, "b1")
			r.Receive(c, "a1", "b1")
			r.Inbox.Exec(`UPDATE postern.inbox_parked SET parked_at = ` + earlier)
		}},
		{name: "a stopped consumer", want: []string{"stuck_consumer 1 []"}, stage: func(_ *testing.T, r *opstest.Rig) {
			_, stop := r.Consume(inbox.Config{})
			stop()
			r.Inbox.Exec(`UPDATE postern.inbox_consumer SET seen_at = ` + earlier)
		}},
		{name: "a forgotten pause, but not a consumer that is gone for good", want: []string{"stuck_consumer 1 []"}, stage: func(t *testing.T, r *opstest.Rig) {
			r.Consume(inbox.Config{})
			r.Inbox.Exec(`INSERT INTO postern.inbox_consumer VALUES ('gone', ` + earlier + `)`)
			for _, name := range []string{"test", "gone"} {
				_, err := r.Client.Pause(t.Context(), ops.Target{Consumer: name}, opstest.Audit)
				require.NoError(t, err)
			}
			r.Inbox.Exec(`UPDATE postern.operation SET created_at = ` + earlier)
		}},
		{name: "a consumer that is late with a retry", want: []string{"stuck_consumer 1 [a1]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			c, stop := r.Consume(inbox.Config{})
			r.Fail(opstest.ErrFlaky, "a1")
			r.Receive(c, "a1")
			stop()
			r.Inbox.Exec(`UPDATE postern.inbox_parked SET next_attempt_at = ` + earlier)
		}},
		{name: "a consumer that gets nothing", cfg: reconcile.Config{ExpectProgress: map[string]time.Duration{"test": time.Minute}},
			want: []string{"stuck_consumer 1 []"}, stage: func(_ *testing.T, r *opstest.Rig) {
				c, _ := r.Consume(inbox.Config{})
				r.Receive(c, "a1")
				r.Inbox.Exec(`UPDATE postern.inbox_event SET processed_at = ` + earlier)
			}},
		{name: "excess duplicates", want: []string{"excess_duplicates 20 [a1]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			c, _ := r.Consume(inbox.Config{})
			r.Receive(c, "b1")
			for range 21 {
				r.Receive(c, "a1")
			}
		}},
		{name: "a version gap", want: []string{"version_gaps 1 [v3]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			c, _ := r.Consume(inbox.Config{HoldEarly: true, GapTimeout: time.Millisecond})
			r.Handle(c, inboxtest.Message("v3", "v", "aggregateid", "v", "aggregateversion", "3"))
			r.Inbox.WaitCount(1, "postern.inbox_gap WHERE overdue")
		}},
		{name: "a reused id", want: []string{"reused_ids 1 [a1]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			c, _ := r.Consume(inbox.Config{})
			m := inboxtest.Message("a1", "a")
			r.Handle(c, m)
			m.Body = []byte("another payload")
			r.Handle(c, m)
		}},
		{name: "commands", want: []string{"workflow_not_started 1 [misrouted]", "workflow_started_twice 1 [twice]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			for _, id := range []string{"misrouted", "twice", "once"} {
				r.Command("flow", id, id, "")
			}
			r.Complete("twice", "instance-1")
			r.Complete("once", "instance-3")
			r.Inbox.Exec(`UPDATE postern.workflow_record SET duplicate_instance_ids = '{instance-2}' WHERE id = 'twice'`)
			r.Serve("flow")
			r.WaitCounts("flow", ops.Counts{})
		}},
		{name: "a command that waits too long", want: []string{"unserved_route 2 [new old]", "workflow_not_started 1 [old]"}, stage: func(_ *testing.T, r *opstest.Rig) {
			r.Command("flow", "old", "order-1", "")
			r.Inbox.Exec(`UPDATE postern.workflow_record SET created_at = ` + earlier)
			r.Command("flow", "new", "order-2", "")
		}},
		{name: "a read model that lags", cfg: reconcile.Config{ReadModels: []reconcile.ReadModel{{Name: "search", Query: modelSQL}}},
			want: []string{"read_model:search 2 [behind absent]"}, stage: func(_ *testing.T, r *opstest.Rig) {
				r.Inbox.Exec(quotesSQL + `; INSERT INTO quote VALUES ('behind', 2, now() - interval '1 hour', 1),
					('absent', 1, ` + earlier + `, NULL), ('level', 2, ` + earlier + `, 2), ('recent', 2, now(), 1)`)
			}},
		{name: "a check that fails or writes", want: []string{"read_model:broken 1 []", "read_model:writes 1 []"},
			cfg: reconcile.Config{ReadModels: []reconcile.ReadModel{
				{Name: "broken", Query: `SELECT nonsense`},
				{Name: "writes", Query: `SELECT 'a' AS aggregate_id, 1 AS aggregate_version, 1 AS model_version, ` + earlier + ` AS changed_at
					FROM nextval('postern.inbox_line') OFFSET 0`},
			}}, stage: func(*testing.T, *opstest.Rig) {}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			tt.stage(t, r)
			assert.Equal(t, tt.want, found(t, open(t, r.URL, tt.cfg)))

			runs, err := r.Client.Findings(t.Context())
			require.NoError(t, err)
			var stored int
			for _, run := range runs {
				stored += len(run.Findings)
			}
			assert.Len(t, tt.want, stored)
		})
	}
}

func TestOpenGapsNameTheirTransaction(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	old, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer old.Rollback(t.Context())
	_, err = old.Exec(t.Context(), `SELECT postern.enqueue('q', 'q', 'Changed', 'secret')`)
	require.NoError(t, err)
	r.Inbox.Exec(`BEGIN; SELECT count(postern.enqueue('q', 'q', 'Changed', '')) FROM generate_series(1, 1000); ROLLBACK`)
	r.Put("q", "a1")
	r.Serve("q")
	r.WaitStatus("a1", "PUBLISHED")

	checks := open(t, r.URL, reconcile.Config{})
	lines := found(t, checks)
	require.Len(t, lines, 1)
	assert.Contains(t, lines[0], fmt.Sprintf("open_gaps 1001 [pid %d,", old.Conn().PgConn().PID()))
	assert.NotContains(t, lines[0], "secret")
	require.NoError(t, old.Rollback(t.Context()))
	assert.Empty(t, found(t, checks))
}

func TestMissingEvents(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(quotesSQL + `; INSERT INTO quote (id) VALUES ('a'), ('b')`)
	r.Put("q", "a1", "b1")
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	deleted, err := r.Client.Retain(t.Context(), ops.Cleanup{Outbox: time.Microsecond})
	require.NoError(t, err)
	require.EqualValues(t, 1, deleted.Outbox)

	check := reconcile.MissingEvents{Name: "quotes", Query: acceptedSQL}
	url := testenv.ViaPgBouncer(t, r.URL)
	checks := open(t, url, reconcile.Config{MissingEvents: []reconcile.MissingEvents{check}})
	assert.Empty(t, found(t, checks), "an event that retention removed is not missing")

	r.Inbox.Exec(`INSERT INTO quote (id) VALUES ('c')`)
	r.Enqueue(r.Routes("q"), core.Event{Type: "Other", AggregateID: "c"})
	want := []string{"missing_events:quotes 1 [c]"}
	assert.Equal(t, want, found(t, checks))
	assert.Equal(t, want, found(t, open(t, url, reconcile.Config{Lookback: time.Microsecond, MissingEvents: []reconcile.MissingEvents{check}})),
		"a finding does not age out of the window")

	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: r.Routes("q")})
	require.NoError(t, err)
	check.Repair = func(ctx context.Context, tx pgx.Tx, row reconcile.Missing) error {
		return writer.Enqueue(ctx, core.Pgx(tx), core.Event{Type: row.EventType, AggregateID: row.AggregateID})
	}
	repairing := open(t, url, reconcile.Config{MissingEvents: []reconcile.MissingEvents{check}})
	var runs sync.WaitGroup
	for range 3 {
		runs.Go(func() {
			_, err := repairing.Once(t.Context())
			assert.NoError(t, err)
		})
	}
	runs.Wait()
	assert.Equal(t, 1, r.Inbox.Count("postern.outbox WHERE aggregate_id = 'c' AND event_type = 'Changed'"))
	assert.Equal(t, 1, r.Inbox.Count("postern.operation WHERE actor = 'reconcile'"))
	assert.Empty(t, found(t, checks))
}

func TestSlowCheckIsCutOff(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	checks := open(t, r.URL, reconcile.Config{Timeout: 2 * time.Second, MissingEvents: []reconcile.MissingEvents{
		{Name: "slow", Query: `SELECT 'a' AS aggregate_id, now() AS changed_at FROM pg_sleep(600)`},
	}})
	testenv.Eventually(t, "a run that the machine is quick enough for", func() bool {
		report, err := checks.Once(t.Context())
		return err == nil && len(report.Findings) == 1 && report.Findings[0].Check == "missing_events:slow"
	})
}

func TestHealthySystemUnderLoadHasNoFindings(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(quotesSQL)
	consumer, _ := r.Consume(inbox.Config{})
	routes := []core.Route{{Name: "q", Transport: core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		outcomes := make([]error, len(batch))
		for i, m := range batch {
			_, outcomes[i] = consumer.Handle(ctx, inboxtest.Message(m.ID, m.Key))
		}
		return outcomes
	})}}
	r.StartRelay(core.RelayConfig{Routes: routes})
	r.WaitCounts("q", ops.Counts{})
	writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: routes})
	require.NoError(t, err)

	var writers sync.WaitGroup
	var running atomic.Int32
	for w := range 3 {
		running.Add(1)
		writers.Go(func() {
			defer running.Add(-1)
			for i := range 200 {
				id := fmt.Sprint(w, "-", i)
				err := pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
					_, err := tx.Exec(t.Context(), `INSERT INTO quote (id) VALUES ($1)`, id)
					assert.NoError(t, err)
					assert.NoError(t, writer.Enqueue(t.Context(), core.Pgx(tx), core.Event{Type: "Changed", AggregateID: id}))
					return map[bool]error{true: assert.AnError}[i%10 == 0]
				})
				assert.Equal(t, i%10 == 0, err != nil)
			}
		})
	}
	checks := open(t, r.URL, reconcile.Config{
		MissingEvents: []reconcile.MissingEvents{{Name: "quotes", Query: acceptedSQL}},
		ReadModels:    []reconcile.ReadModel{{Name: "search", Query: modelSQL}},
	})
	for running.Load() > 0 {
		assert.Empty(t, found(t, checks))
	}
	writers.Wait()
	r.WaitCounts("q", ops.Counts{})
	assert.Empty(t, found(t, checks))
	assert.Len(t, r.Inbox.Effects(), 540)
}

func TestScheduledRunsTakeTurns(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	var inside, runs atomic.Int32
	cfg := reconcile.Config{Every: 100 * time.Millisecond, MissingEvents: []reconcile.MissingEvents{{
		Name: "always", Query: `SELECT gen_random_uuid() AS aggregate_id, now() AS changed_at`,
		Repair: func(ctx context.Context, tx pgx.Tx, _ reconcile.Missing) error {
			assert.EqualValues(t, 1, inside.Add(1), "two instances ran at once")
			defer inside.Add(-1)
			runs.Add(1)
			_, err := tx.Exec(ctx, `SELECT pg_sleep(0.2)`)
			return err
		},
	}}}
	ctx, stop := context.WithCancel(t.Context())
	var instances sync.WaitGroup
	for range 3 {
		checks := open(t, r.URL, cfg)
		instances.Go(func() { assert.NoError(t, checks.Run(ctx)) })
	}
	testenv.Eventually(t, "four runs", func() bool { return runs.Load() >= 4 })
	stop()
	instances.Wait()

	err := open(t, r.URL, reconcile.Config{Schema: "absent"}).Run(t.Context())
	require.ErrorIs(t, err, core.ErrSchema)
}

func TestBadConfigNamesItsField(t *testing.T) {
	t.Parallel()
	for field, cfg := range map[string]reconcile.Config{
		"PendingAfter":            {PendingAfter: -1},
		"Every":                   {Every: -1},
		"Timeout":                 {Timeout: -1},
		"MissingEvents[0]: Query": {MissingEvents: []reconcile.MissingEvents{{Name: "a"}}},
		"ReadModels[1]: Name":     {ReadModels: []reconcile.ReadModel{{Name: "a", Query: "x"}, {Name: "a", Query: "x"}}},
	} {
		_, err := reconcile.New("postgres://127.0.0.1/none", cfg)
		require.ErrorContains(t, err, field)
	}
}
