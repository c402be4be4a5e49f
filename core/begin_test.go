package core_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/wake"
	"github.com/postern/postern/migrations"
)

type txBeginner = interface {
	BeginTx(context.Context, pgx.TxOptions) (pgx.Tx, error)
}

// tunedPool returns a pool of one connection, which it never pings.
func tunedPool(t *testing.T, url string, tune func(*pgx.ConnConfig)) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.MaxConns, config.ShouldPing = 1, func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	if tune != nil {
		tune(config.ConnConfig)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestBeginFuncMakesTwoRoundTrips(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	r.exec(`CREATE TABLE counter AS SELECT 1 AS id, 0::bigint AS n`)
	w := writerFor(t, "", core.Route{Name: "main"})
	command := func(tx pgx.Tx) error {
		e := core.Event{Type: "T", AggregateID: "a"}
		if err := tx.QueryRow(ctx, `UPDATE counter SET n = n + 1 WHERE id = $1 RETURNING n`, 1).Scan(&e.AggregateVersion); err != nil {
			return err
		}
		return errors.Join(w.Enqueue(ctx, core.Pgx(tx), e), w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "U", Key: "k"}))
	}
	for mode, want := range map[string]int{"cache_statement": 2, "cache_describe": 2, "describe_exec": 4, "exec": 2, "simple_protocol": 2} {
		var writes atomic.Int64
		pool := tunedPool(t, r.URL+"&default_query_exec_mode="+mode, func(c *pgx.ConnConfig) {
			c.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, network, addr)
				return countingConn{conn, &writes}, err
			}
		})
		// The insert has a few forms, which timing chooses between, and each is prepared once.
		var trips []int64
		for range 6 {
			require.NoError(t, core.BeginFunc(ctx, pool, command))
			trips = append(trips, writes.Swap(0))
		}
		assert.EqualValues(t, want, slices.Min(trips), mode)
	}
	assert.Len(t, r.logged(), 60)
}

func TestNothingOnAHeldConnectionOvertakesAnEvent(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w := writerFor(t, "", core.Route{Name: "main"})
	conn, err := r.Pool.Acquire(ctx)
	require.NoError(t, err)
	defer conn.Release()

	for id, sql := range map[string][2]string{
		"a1": {"", enqueueSQL("a2")},
		"b1": {"", "COMMIT"},
		"c1": {"", "ROLLBACK AND CHAIN"},
		"d1": {"SAVEPOINT s", "ROLLBACK TO s"},
	} {
		assert.NoError(t, core.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
			_, before := conn.Exec(ctx, sql[0])
			enqueued := w.Enqueue(ctx, core.Pgx(tx), core.Event{ID: id, Type: "T"})
			_, after := conn.Exec(ctx, sql[1])
			return errors.Join(before, enqueued, after)
		}), sql)
	}
	logged := r.logged()
	assert.ElementsMatch(t, []string{"a1", "a2", "b1"}, logged)
	assert.Less(t, slices.Index(logged, "a1"), slices.Index(logged, "a2"))
}

// pgx would answer that mistake with "conn busy".
func TestBeginFuncLosesNoEventToGoroutinesThatShareIt(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w := writerFor(t, "", core.Route{Name: "main"})
	const transactions, calls = 20, 60
	for range transactions {
		require.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
			var enqueuing sync.WaitGroup
			for range calls {
				enqueuing.Go(func() { assert.NoError(t, w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "T"})) })
			}
			enqueuing.Wait()
			return nil
		}))
	}
	assert.Equal(t, transactions*calls, len(r.logged()))
}

func TestBeginFuncReturnsARefusalBesideTheCallersOwnError(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w, e := writerFor(t, "", core.Route{Name: "main"}), core.Event{ID: "a", Type: "T"}
	err := core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		require.NoError(t, errors.Join(w.Enqueue(ctx, core.Pgx(tx), e), w.Enqueue(ctx, core.Pgx(tx), e)))
		_, err := tx.Exec(ctx, "SELECT")
		require.ErrorIs(t, err, core.ErrDuplicate)
		return assert.AnError
	})
	require.ErrorIs(t, err, core.ErrDuplicate)
	require.ErrorIs(t, err, assert.AnError)
	assert.Empty(t, r.logged())
}

func TestBeginFuncExplainsTheSchemaAndNeedsOnlyAWritersGrants(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	role, url := testenv.Role(t, r.URL, "writer")
	grants, err := migrations.Grants("", migrations.Writer, role)
	require.NoError(t, err)
	r.exec("REVOKE ALL ON ALL FUNCTIONS IN SCHEMA postern FROM PUBLIC;" + grants)
	for _, mode := range []string{"cache_statement", "exec", "simple_protocol"} {
		pool := tunedPool(t, url+"&default_query_exec_mode="+mode, nil)
		enqueue := func(schema string) error {
			return core.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				return writerFor(t, schema, core.Route{Name: "main"}).Enqueue(ctx, core.Pgx(tx), core.Event{ID: mode, Type: "T", Key: "k"})
			})
		}
		require.ErrorIs(t, enqueue("missing"), core.ErrSchema, mode)
		require.NoError(t, enqueue(""), mode)
		require.ErrorIs(t, enqueue(""), core.ErrDuplicate, mode)
	}
}

func TestBeginFuncStopsWithItsContextAndItsConnection(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	w, pool := writerFor(t, "", core.Route{Name: "main"}), tunedPool(t, r.URL, nil)
	waiting := r.begin("a1")
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, core.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return w.Enqueue(ctx, core.Pgx(tx), core.Event{ID: "a1", Type: "T"})
	}), context.DeadlineExceeded)
	require.NoError(t, waiting.Commit(t.Context()))

	ctx = t.Context()
	var pid int
	require.NoError(t, pool.QueryRow(ctx, "SELECT pg_backend_pid()").Scan(&pid))
	testenv.Exec(t, r.URL, "SELECT pg_terminate_backend($1, 30000)", pid)
	require.Error(t, core.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		_, _ = tx.Exec(ctx, enqueueSQL("b1"))
		return nil
	}))
	err := core.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: "unheard of"}, func(tx pgx.Tx) error {
		_, _ = tx.Exec(ctx, enqueueSQL("b2"))
		_, _ = tx.Conn().Exec(ctx, enqueueSQL("b3"))
		return nil
	})
	assert.Equal(t, "42601", pg.SQLState(err))
	assert.Equal(t, []string{"a1"}, r.logged())
}

func TestBeginFuncSendsALongRunOfEventsInParts(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w := writerFor(t, "", core.Route{Name: "main"})
	for calls, size := range map[int]int{100: 1, 4: 600_000} {
		var enqueued error
		require.ErrorIs(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
			for range calls {
				enqueued = w.Enqueue(ctx, core.Pgx(tx), core.Event{ID: "a", Type: "T", Payload: make([]byte, size)})
			}
			return nil
		}), core.ErrDuplicate)
		require.ErrorIs(t, enqueued, core.ErrDuplicate)
	}
}

// It runs alone, since every writer of the process sends the same signal.
func TestBeginFuncWakesTheRelaysOnceTheEventIsStored(t *testing.T) {
	r, ctx, signal := newRig(t), t.Context(), wake.New()
	defer wake.Listen(signal)()
	require.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		defer func() { assert.Empty(t, signal) }()
		return writerFor(t, "", core.Route{Name: "main"}).Enqueue(ctx, core.Pgx(tx), core.Event{Type: "T"})
	}))
	assert.Len(t, signal, 1)
}

// queryTracer knows nothing of batches.
type queryTracer struct{ seen []string }

func (q *queryTracer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	q.seen = append(q.seen, data.SQL)
	return ctx
}

func (*queryTracer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestBeginFuncHidesNothingFromATracer(t *testing.T) {
	t.Parallel()
	tracer := new(queryTracer)
	pool := tunedPool(t, testenv.PostgresURL(t), func(c *pgx.ConnConfig) { c.Tracer = tracer })
	require.NoError(t, core.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(t.Context(), "SELECT 1")
		return err
	}))
	assert.Equal(t, []string{"begin", "SELECT 1", "commit"}, tracer.seen)
}

func TestBeginFuncPassesOverAPositionInUse(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w := writerFor(t, "", core.Route{Name: "main"})
	enqueue := func(id string) error {
		return core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error { return w.Enqueue(ctx, core.Pgx(tx), core.Event{ID: id, Type: "T"}) })
	}
	const overtake = `UPDATE postern.outbox SET position = position + 1 WHERE position = (SELECT max(position) FROM postern.outbox)`
	r.exec(enqueueSQL("a1") + ";" + overtake)
	require.NoError(t, enqueue("a2"))

	// With no pause at all, one transaction may fail.
	r.exec(overtake)
	if err := enqueue("a3"); err != nil {
		require.ErrorContains(t, err, "try again")
		require.NotErrorIs(t, err, core.ErrDuplicate)
		require.Empty(t, pg.SQLState(err), "a unique violation would pass for a repeat")
		require.NoError(t, enqueue("a3"))
	}
	assert.Equal(t, []string{"a1", "a2", "a3"}, r.logged())
}

func TestBeginFuncStoresTextWhateverTheClientEncoding(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w, pool := writerFor(t, "", core.Route{Name: "main"}), tunedPool(t, r.URL+"&client_encoding=LATIN1", nil)
	ids := []string{"é1", "é2", "é3"}
	for _, id := range ids {
		require.NoError(t, core.BeginFunc(ctx, pool, func(tx pgx.Tx) error { return w.Enqueue(ctx, core.Pgx(tx), core.Event{ID: id, Type: "T"}) }))
	}
	assert.Equal(t, ids, r.logged())
}

func TestEventsSentWithCommitAreSparedTheOrderCheckOnlyWhereThatIsSafe(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t), t.Context()
	w := writerFor(t, "", core.Route{Name: "main"})
	enqueue := func(tx pgx.Tx, id string) error {
		return w.Enqueue(ctx, core.Pgx(tx), core.Event{ID: id, Type: "T", AggregateID: id[:1]})
	}
	r.exec(`CREATE TABLE total AS SELECT 0 AS n; CREATE TABLE checked ();
		CREATE TABLE parent (id integer PRIMARY KEY); CREATE TABLE entry (id integer REFERENCES parent INITIALLY DEFERRED);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.checked DEFAULT VALUES; RETURN NULL; END';
		CREATE TRIGGER note AFTER INSERT ON postern.outbox_order_check FOR EACH ROW EXECUTE FUNCTION note()`)
	require.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error { return errors.Join(enqueue(tx, "a1"), enqueue(tx, "a2")) }))
	assert.Zero(t, testenv.Value[int](t, r.URL, "SELECT count(*) FROM checked"))

	// An earlier event of the transaction moves, and the last one with it.
	require.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		require.NoError(t, enqueue(tx, "b1"))
		run(t, tx, "SELECT")
		r.exec(enqueueSQL("b0"))
		return enqueue(tx, "b2")
	}))

	// A deferred trigger takes a row lock after the event has its position.
	r.exec(`CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE total SET n = n + 1; RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER add_up AFTER INSERT ON entry INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION add_up()`)
	first := r.begin()
	run(t, first, "UPDATE total SET n = n + 1")
	var committing sync.WaitGroup
	committing.Go(func() {
		assert.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO entry DEFAULT VALUES")
			return errors.Join(err, enqueue(tx, "c1"))
		}))
	})
	r.awaitRowWait()
	run(t, first, enqueueSQL("c0"))
	require.NoError(t, first.Commit(ctx))
	committing.Wait()
	assert.Equal(t, []string{"a1", "a2", "b0", "b1", "b2", "c0", "c1"}, r.logged())
}
