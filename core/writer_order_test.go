package core_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// logged returns the ids in the order of the log, without those of bulk.
func (r *rig) logged() (ids []string) {
	r.t.Helper()
	require.NoError(r.t, r.Pool.QueryRow(r.t.Context(),
		`SELECT array_agg(id ORDER BY position) FROM postern.outbox WHERE id NOT LIKE 'bulk%'`).Scan(&ids))
	return ids
}

// awaitRowWait waits until one transaction waits for another.
func (r *rig) awaitRowWait() {
	r.t.Helper()
	r.awaitCount(1, "schema_version WHERE version = 1 AND EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid')")
}

func run(t *testing.T, tx pgx.Tx, statements ...string) {
	t.Helper()
	for _, sql := range statements {
		_, err := tx.Exec(t.Context(), sql)
		require.NoError(t, err, sql)
	}
}

func enqueueSQL(id string) string {
	return fmt.Sprintf(`SELECT postern.enqueue('main', 't', 'T', '', id => '%s', aggregate_id => '%s')`, id, id[:1])
}

func TestALaterCommitGoesBehindWhateverItsTransactionDid(t *testing.T) {
	t.Parallel()
	const (
		immediate = "SET CONSTRAINTS ALL IMMEDIATE"
		versioned = `SELECT postern.enqueue('main', 't', 'T', '', id => 'a2', aggregate_id => 'a', aggregate_version => 1)`
	)
	a1, a2, a3, b1 := enqueueSQL("a1"), enqueueSQL("a2"), enqueueSQL("a3"), enqueueSQL("b1")
	gid := testenv.Name("order")
	for _, tt := range []struct {
		name          string
		before, after []string // what the later transaction does around the commit of a0
		want          []string
	}{
		{"one event", []string{a1}, nil, []string{"a0", "a1"}},
		{"another key stays", []string{b1, a1}, nil, []string{"b1", "a0", "a1"}},
		{"another route stays", []string{strings.Replace(a1, "main", "other", 1)}, nil, []string{"a1", "a0"}},
		{"only another key", []string{b1}, nil, []string{"b1", "a0"}},
		{"events on both sides", []string{a1, a2}, []string{a3}, []string{"a0", "a1", "a2", "a3"}},
		{"a version follows", []string{a1, versioned}, nil, []string{"a0", "a1", "a2"}},
		{"released savepoints", []string{"SAVEPOINT s", a1, "RELEASE s", "SAVEPOINT s", a2}, nil, []string{"a0", "a1", "a2"}},
		{"the first is rolled back", []string{"SAVEPOINT s", a1, "ROLLBACK TO s", a2}, nil, []string{"a0", "a2"}},
		{"the second is rolled back", []string{a1, "SAVEPOINT s", a2, "ROLLBACK TO s"}, nil, []string{"a0", "a1"}},
		{"immediate from the start", []string{immediate, a1}, nil, []string{"a0", "a1"}},
		{"immediate again and again", []string{a1, immediate, immediate + ";" + immediate, a2, immediate}, nil, []string{"a0", "a1", "a2"}},
		{"immediate, rolled back", []string{a1, "SAVEPOINT s", immediate, "ROLLBACK TO s"}, nil, []string{"a0", "a1"}},
		{"settings are reset", []string{a1, "RESET ALL", a2}, nil, []string{"a0", "a1", "a2"}},
		{"read uncommitted", []string{"SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED", a1}, nil, []string{"a0", "a1"}},
		{"in a function with settings", []string{
			"CREATE FUNCTION f() RETURNS text LANGUAGE sql SET search_path = '' AS $$" + a1 + "$$", "SELECT f()", a2,
		}, nil, []string{"a0", "a1", "a2"}},
		{"prepared", []string{a1}, []string{"PREPARE TRANSACTION '" + gid + "'", "COMMIT PREPARED '" + gid + "'"}, []string{"a0", "a1"}},
		{"another role at commit", []string{a1, "SET LOCAL ROLE pg_monitor", "SET LOCAL search_path = ''"}, nil, []string{"a0", "a1"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			later := r.begin()
			run(t, later, tt.before...)
			r.add("a0")
			run(t, later, tt.after...)
			require.NoError(t, later.Commit(t.Context()))
			require.Equal(t, tt.want, r.logged())
			require.Zero(t, r.count("outbox_order_check"))
			other := r.route
			other.Name = "other"
			r.StartRelay(core.RelayConfig{Routes: []core.Route{r.route, other}})
			require.ElementsMatch(t, tt.want, r.await(t, len(tt.want)))
			r.awaitCount(0, "outbox_gap")
		})
	}
}

func TestOrderIsCheckedAfterTheApplicationsDeferredTriggers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.exec(`CREATE TABLE total AS SELECT 0 AS n; CREATE TABLE entry ();
		CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE total SET n = n + 1; RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER add_up AFTER INSERT ON entry INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION add_up()`)
	later := r.begin("a1")
	run(t, later, "INSERT INTO entry DEFAULT VALUES")
	first := r.begin("a0")
	run(t, first, "UPDATE total SET n = n + 1")
	var committing sync.WaitGroup
	committing.Go(func() { assert.NoError(t, later.Commit(t.Context())) })
	r.awaitRowWait()
	require.NoError(t, first.Commit(t.Context()))
	committing.Wait()
	require.Equal(t, []string{"a0", "a1"}, r.logged())
}

func TestACommitBehindVeryManyRowsDoesNotReadThem(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ own, late int }{{2, 0}, {2000, 0}, {2000, 1}} {
		own := tt.own
		r, want := newRig(t), []string{"a0"}
		for i := range own {
			want = append(want, fmt.Sprint("a", i+1))
		}
		later := r.begin(want[1 : len(want)-tt.late]...)
		r.add("a0")
		r.exec(`SELECT setval('postern.outbox_position', 100000)`)
		r.bulk("bulk", 20_000, "'other'", 0)
		r.addIn(later, want[len(want)-tt.late:]...)
		// The index's counter is reported at the end of a transaction, when it is idle.
		run(t, later, "SELECT pg_stat_force_next_flush()")
		require.NoError(t, later.Commit(t.Context()))
		var read int
		require.NoError(t, later.Conn().QueryRow(t.Context(), `SELECT pg_stat_get_tuples_returned('postern.outbox_pkey'::regclass)`).Scan(&read))
		require.GreaterOrEqual(t, read, own)
		require.Less(t, read, 100+4*own)
		require.Equal(t, want, r.logged())
		require.Zero(t, r.count("outbox_order_list"))
	}
}

func TestAListOfPositionsFollowsSavepointsAndResets(t *testing.T) {
	t.Parallel()
	many := func(prefix string) string {
		return `SELECT count(postern.enqueue('main', 't', 'T', '', id => '` + prefix + `' || i, partition_key => 'a')) FROM generate_series(1, 2000) i`
	}
	for _, between := range [][]string{{"SAVEPOINT s", many("gone"), "ROLLBACK TO s"}, {"RESET ALL"}} {
		r := newRig(t)
		later := r.begin()
		run(t, later, slices.Concat([]string{many("early")}, between, []string{many("late")})...)
		r.exec(`SELECT setval('postern.outbox_position', 100000)`)
		r.add("a0")
		require.NoError(t, later.Commit(t.Context()))
		logged := r.logged()
		require.Len(t, logged, 4001)
		require.Equal(t, []string{"a0", "early1", "late1", "late2000"}, []string{logged[0], logged[1], logged[2001], logged[4000]})
		require.Zero(t, r.count("outbox_order_list"))
	}
}

func TestAForgedListOfPositionsMovesNoOlderRow(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.add("a1", "a2")
	forger := r.begin()
	// This stands for a row from before transaction ids wrapped around, which bears a running one's.
	run(t, forger, `INSERT INTO postern.outbox (route, id, source, topic, event_type, event_version, content_type, occurred_at, created_at, partition_key, payload)
		VALUES ('main', 'a3', 's', 't', 'T', 1, 'text/plain', now(), now() - interval '1 day', 'a', '')`)
	r.exec(`SELECT setval('postern.outbox_position', 100000)`)
	run(t, forger, `SELECT postern.outbox_queue_check(1, 'a'), set_config('postern.order_' || to_hex(hashtext('"postern"')), '1,2,3,', true)`)
	require.NoError(t, forger.Commit(t.Context()))
	for i := range 3 {
		require.Equal(t, fmt.Sprint(i+1), r.column(fmt.Sprint("a", i+1), "position"))
	}
}

func TestABulkLoadMovesOnlyItsOvertakenKeys(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const events = 15_000
	later := r.begin()
	run(t, later, fmt.Sprintf(`SELECT count(postern.enqueue('main', 't', 'T', '', id => i::text, partition_key => (i %% 1000)::text))
		FROM generate_series(1, %d) i`, events))
	r.add("7 first")
	require.NoError(t, later.Commit(t.Context()))
	want := []string{"7 first"}
	for i := 7; i < events; i += 1000 {
		want = append(want, strconv.Itoa(i))
	}
	require.Equal(t, want, r.logged()[events+1-len(want):])
}

// Each transaction adds one to a row, before or after it enqueues. A key's events
// must arrive in the order of the counts that their transactions made.
func TestOrderFollowsTheCommitsUnderContention(t *testing.T) {
	t.Parallel()
	const writers, each, rows = 4, 100, 3
	r := newRig(t)
	r.exec(`CREATE TABLE counter AS SELECT i::text AS id, 0::bigint AS n FROM generate_series(0, 9) i`)
	r.start()
	w, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{r.route}})
	require.NoError(t, err)
	var counts sync.Map
	command := func(ctx context.Context, tx pgx.Tx, random *rand.Rand) (err error) {
		e := core.Event{ID: core.NewID(), Type: "T", AggregateID: strconv.Itoa(random.IntN(rows))}
		early := random.IntN(2) == 0
		if early {
			if err := w.Enqueue(ctx, core.Pgx(tx), e); err != nil {
				return err
			}
		}
		var n int64
		if err := tx.QueryRow(ctx, `UPDATE counter SET n = n + 1 WHERE id = $1 RETURNING n`, e.AggregateID).Scan(&n); err != nil {
			return err
		}
		if counts.Store(e.ID, n); early {
			return nil
		}
		e.AggregateVersion = n * random.Int64N(2)
		return w.Enqueue(ctx, core.Pgx(tx), e)
	}
	var writing sync.WaitGroup
	for seed := range uint64(writers) {
		writing.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			begin := pgx.BeginFunc
			if seed%2 == 0 {
				begin = core.BeginFunc
			}
			for range each {
				assert.NoError(t, begin(t.Context(), r.Pool, func(tx pgx.Tx) error { return command(t.Context(), tx, random) }))
			}
		})
	}
	writing.Wait()
	r.await(t, writers*each)
	arrived := map[string][]int64{}
	for _, m := range r.messages() {
		if n, first := counts.LoadAndDelete(m.ID); first {
			arrived[m.Key] = append(arrived[m.Key], n.(int64))
		}
	}
	require.Len(t, arrived, rows)
	for key, line := range arrived {
		require.True(t, slices.IsSorted(line), "key %s: %v", key, line)
	}
}
