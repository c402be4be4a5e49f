package core_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// machine runs a random program in one transaction, and writes down all that it sees.
type machine struct {
	ctx    context.Context
	cancel func()
	writer *core.Writer
	// txs are the transaction and its open savepoints, and left is the last savepoint to be closed.
	txs     []pgx.Tx
	left    pgx.Tx
	conn    *pgx.Conn
	objects *pgx.LargeObjects
	ended   bool
	n       int // the step
	payload []byte
	log     []string
}

func (m *machine) tx() pgx.Tx { return m.txs[len(m.txs)-1] }

// programStep is one call, or a few. It returns what it read.
type programStep struct {
	name   string
	weight int
	run    func(*machine) (any, error)
}

const (
	addSQL   = `UPDATE account SET balance = balance + $1 WHERE id = 1`
	stateSQL = `SELECT concat((SELECT array_agg((id, balance) ORDER BY id) FROM account), (SELECT array_agg(n ORDER BY n) FROM entry),
		(SELECT array_agg((route, id, payload, headers) ORDER BY position) FROM postern.outbox), (SELECT count(*) FROM pg_largeobject_metadata))`
)

func execStep(weight int, sql string, args ...any) programStep {
	return programStep{fmt.Sprint(sql, args), weight, func(m *machine) (any, error) { return m.tx().Exec(m.ctx, sql, args...) }}
}

func rowStep(weight int, sql string, args ...any) programStep {
	return programStep{fmt.Sprint("row ", sql, args), weight, func(m *machine) (_ any, err error) {
		var value string
		err = m.tx().QueryRow(m.ctx, sql, args...).Scan(&value)
		return value, err
	}}
}

func queryStep(name, sql string, arg any, read func(pgx.Rows) (any, error)) programStep {
	return programStep{name, 2, func(m *machine) (any, error) {
		rows, err := m.tx().Query(m.ctx, sql, arg)
		if err != nil {
			return nil, err
		}
		return read(rows)
	}}
}

func collect(rows pgx.Rows) (any, error) {
	values, err := pgx.CollectRows(rows, pgx.RowTo[int])
	return fmt.Sprint(values, rows.CommandTag()), err
}

func batchStep(statements ...string) programStep {
	return programStep{fmt.Sprint("batch ", statements), 2, func(m *machine) (any, error) {
		var b pgx.Batch
		var tags []pgconn.CommandTag
		for _, sql := range statements {
			b.Queue(sql, 3).Exec(func(tag pgconn.CommandTag) error { tags = append(tags, tag); return nil })
		}
		err := m.tx().SendBatch(m.ctx, &b).Close()
		return tags, err
	}}
}

func rawStep(sql string) programStep {
	return programStep{"on Conn " + sql, 1, func(m *machine) (any, error) {
		if m.ended {
			return nil, nil
		}
		if m.conn == nil {
			m.conn = m.tx().Conn()
		}
		return m.conn.Exec(m.ctx, sql)
	}}
}

// enqueueStep gives each event without an id one of its own, and spoils its arguments afterwards.
func enqueueStep(name string, weight int, events ...core.Event) programStep {
	return programStep{"enqueue " + name, weight, func(m *machine) (any, error) {
		m.payload = strconv.AppendInt(m.payload[:0], int64(m.n), 10)
		own := make([]core.Event, len(events))
		for i, e := range events {
			if e.Payload = m.payload; e.ID == "" {
				e.ID = fmt.Sprint(m.n, "-", i)
			}
			own[i] = e
		}
		defer clear(m.payload)
		defer clear(own)
		return nil, m.writer.Enqueue(m.ctx, core.Pgx(m.tx()), own...)
	}}
}

func leaveStep(name string, leave func(pgx.Tx, context.Context) error) programStep {
	return programStep{name, 6, func(m *machine) (any, error) {
		if len(m.txs) == 1 {
			return nil, nil
		}
		m.left, m.txs = m.tx(), m.txs[:len(m.txs)-1]
		return nil, leave(m.left, m.ctx)
	}}
}

func programSteps() []programStep {
	const series = `SELECT 6 / (3 - n) FROM generate_series(1, $1::integer) n`
	headers := map[string]string{"a": "b"}
	return []programStep{
		execStep(8, addSQL, 1),
		execStep(2, addSQL, pgx.QueryExecModeSimpleProtocol, 2),
		execStep(2, `UPDATE account SET balance = balance + @n WHERE id = 1`, pgx.NamedArgs{"n": 4}),
		execStep(3, `UPDATE account SET balance = balance * 2 -- doubled`),
		execStep(2, `INSERT INTO entry VALUES (1); INSERT INTO entry VALUES (2)`), // Twice, it fails at commit.
		execStep(1, `SET LOCAL lock_timeout = 1234`),
		execStep(2, addSQL, struct{}{}), execStep(1, addSQL, int64(1)<<40), execStep(1, addSQL), execStep(1, addSQL, 1, 2),
		execStep(1, `SELECT FROM FROM`), execStep(1, `SELECT $1::integer FROM FROM`, 1), execStep(1, `DELETE FROM nowhere WHERE n = $1`, 1),
		execStep(1, `SELECT 1 / $1::integer`, 0),
		execStep(5, `SAVEPOINT s`), execStep(4, `ROLLBACK TO s`), execStep(1, `RELEASE s`), execStep(1, `COMMIT`), execStep(1, `ROLLBACK`),
		rowStep(8, stateSQL), rowStep(1, `SELECT $1::text WHERE false`, "none"), rowStep(1, `SELECT (1 / $1::integer)::text`, 0),
		rowStep(2, `SELECT current_setting('transaction_isolation') || current_setting('lock_timeout')`),
		queryStep("rows", series, 2, collect), queryStep("rows that fail", series, 3, collect), queryStep("rows for no number", series, "x", collect),
		queryStep("one of the rows", series, 2, func(rows pgx.Rows) (any, error) {
			more := rows.Next()
			rows.Close()
			return more, rows.Err()
		}),
		queryStep("a failed scan, left open", series, 2, func(rows pgx.Rows) (any, error) {
			if !rows.Next() {
				return nil, rows.Err()
			}
			return nil, rows.Scan(new(int), new(int))
		}),
		batchStep(), batchStep(addSQL, addSQL), batchStep(addSQL, series, addSQL), batchStep(addSQL, `DELETE FROM nowhere WHERE n = $1`),
		{"prepare", 2, func(m *machine) (any, error) {
			name := testenv.Name("add") // A pooler's next connection would not know an old one.
			if _, err := m.tx().Prepare(m.ctx, name, addSQL); err != nil {
				return nil, err
			}
			return m.tx().Exec(m.ctx, name, 5)
		}},
		{"copy", 2, func(m *machine) (any, error) {
			return m.tx().CopyFrom(m.ctx, pgx.Identifier{"entry"}, []string{"n"}, pgx.CopyFromRows([][]any{{100 + m.n}}))
		}},
		{"large object", 1, func(m *machine) (any, error) {
			if m.objects == nil {
				m.objects = new(m.txs[0].LargeObjects())
			}
			_, err := m.objects.Create(m.ctx, 0)
			return nil, err
		}},
		rawStep(`SAVEPOINT s`), rawStep(`ROLLBACK TO s`), rawStep(`UPDATE account SET balance = -balance`),
		{"savepoint", 8, func(m *machine) (any, error) {
			tx, err := m.tx().Begin(m.ctx)
			if err == nil {
				m.txs = append(m.txs, tx)
			}
			return nil, err
		}},
		leaveStep("release", pgx.Tx.Commit), leaveStep("undo", pgx.Tx.Rollback),
		{"use a closed savepoint", 2, func(m *machine) (any, error) {
			if m.left == nil {
				return nil, nil
			}
			return m.left.Rollback(m.ctx), m.writer.Enqueue(m.ctx, core.Pgx(m.left), core.Event{Type: "T"})
		}},
		{"commit", 1, func(m *machine) (any, error) { m.ended = true; return nil, m.txs[0].Commit(m.ctx) }},
		{"abandon by rollback", 1, func(m *machine) (any, error) { m.ended = true; _ = m.txs[0].Rollback(m.ctx); return nil, nil }},
		{"abandon by cancelling", 1, func(m *machine) (any, error) { m.cancel(); return nil, nil }},
		{"a cancelled call", 2, func(m *machine) (any, error) {
			ctx, cancel := context.WithCancel(m.ctx)
			cancel()
			_, err := m.tx().Exec(ctx, addSQL, 7)
			return describe(err), m.writer.Enqueue(ctx, core.Pgx(m.tx()), core.Event{Type: "T"})
		}},
		enqueueStep("unordered", 8, core.Event{Type: "T"}),
		enqueueStep("ordered", 8, core.Event{Type: "T", AggregateID: "a"}),
		enqueueStep("with headers", 3, core.Event{Type: "T", Key: "k", Headers: headers}),
		enqueueStep("two", 4, core.Event{Type: "T", AggregateID: "a"}, core.Event{Type: "Limited"}),
		enqueueStep("nothing", 1),
		enqueueStep("invalid", 1, core.Event{}),
		enqueueStep("a fixed id", 3, core.Event{ID: "fixed", Type: "T"}),
		enqueueStep("a fixed version", 3, core.Event{Type: "T"}, core.Event{Type: "T", AggregateID: "a", AggregateVersion: 1}),
		enqueueStep("an id of the former route", 1, core.Event{ID: "former", Type: "Limited"}),
		enqueueStep("what a route refuses", 1, core.Event{Type: "T", Headers: headers}, core.Event{Type: "Limited", Headers: headers}),
	}
}

func describe(err error) string {
	switch {
	case pg.SQLState(err) != "":
		return pg.SQLState(err)
	case errors.Is(err, context.Canceled):
		return "cancelled"
	}
	return fmt.Sprint(err)
}

type program struct {
	steps   []programStep
	options pgx.TxOptions
	ending  func() error
}

func randomProgram(random *rand.Rand, choices []programStep) (p program) {
	for range random.IntN(10) {
		p.steps = append(p.steps, choices[random.IntN(len(choices))])
	}
	p.options = []pgx.TxOptions{
		{}, {}, {}, {}, {}, {}, {IsoLevel: pgx.RepeatableRead}, {IsoLevel: pgx.Serializable, DeferrableMode: pgx.NotDeferrable}, {AccessMode: pgx.ReadOnly},
		{BeginQuery: "begin; set local lock_timeout = 77"}, {CommitQuery: "update account set balance = balance + 1000; commit"},
	}[random.IntN(11)]
	switch random.IntN(8) {
	case 0:
		p.ending = func() error { return errors.New("given up") }
	case 1:
		p.ending = func() error { panic("lost") }
	default:
		p.ending = func() error { return nil }
	}
	return p
}

// run returns the log, and the step at which the database refused an event, or -1. The
// program returns that refusal at once. Given refusedAt, it instead hides whatever follows
// that step, and tries to commit.
func (p program) run(t *testing.T, w *core.Writer, begin func(context.Context, func(pgx.Tx) error) error, refusedAt int) (log []string, refused int) {
	m, refused := machine{writer: w}, -1
	m.ctx, m.cancel = context.WithCancel(t.Context())
	defer m.cancel()
	defer func() {
		m.log = append(m.log, fmt.Sprint("panic: ", recover()))
		log = m.log
	}()
	err := begin(m.ctx, func(tx pgx.Tx) error {
		m.txs = []pgx.Tx{tx}
		for i, step := range p.steps {
			hidden := refusedAt >= 0 && i >= refusedAt
			if m.n = i; hidden && strings.HasPrefix(step.name, "abandon") {
				continue
			}
			value, err := step.run(&m)
			byDatabase := errors.Is(err, core.ErrDuplicate) || strings.Contains(fmt.Sprint(err), "Debezium") ||
				strings.HasPrefix(step.name, "enqueue") && pg.SQLState(err) == "25006" // read only
			if byDatabase && (!hidden || i == refusedAt) {
				refused = i
				return err
			}
			if err != nil {
				value, err = nil, cmp.Or(m.ctx.Err(), err) // Of two causes, either may be named.
			}
			if !hidden {
				m.log = append(m.log, fmt.Sprintf("%s: %v, %s", step.name, value, describe(err)))
			}
		}
		if refusedAt >= 0 {
			return nil
		}
		return p.ending()
	})
	m.log = append(m.log, "result: "+describe(err))
	return nil, refused
}

func TestBeginFuncDoesWhatPgxDoes(t *testing.T) {
	t.Parallel()
	var choices []programStep
	for _, step := range programSteps() {
		for range step.weight {
			choices = append(choices, step)
		}
	}
	for i, tt := range []struct {
		mode    string
		bounced bool
	}{
		{mode: "cache_statement"}, {mode: "cache_describe"}, {mode: "describe_exec"}, {mode: "exec"}, {mode: "simple_protocol"},
		{mode: "exec", bounced: true}, {mode: "describe_exec", bounced: true},
	} {
		t.Run(fmt.Sprint(tt), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.exec(`CREATE TABLE account (id integer, balance integer); CREATE TABLE entry (n integer UNIQUE INITIALLY DEFERRED);
				INSERT INTO postern.outbox_cdc VALUES ('limited', 'slot', 'active', 1000000); SELECT postern.enqueue('old', 't', 'T', '', id => 'former');
				DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET synchronous_commit = off', current_database()); END $$`)
			r.Pool.Reset()
			w := writerFor(t, "", core.Route{Name: "all"}, core.Route{Name: "limited", Formerly: "old", Match: core.Type("Limited")})
			url := r.URL
			if tt.bounced {
				url = testenv.ViaPgBouncer(t, url)
			}
			// Each side keeps its own connection, with the statements that it has cached.
			side := func(beginTx func(context.Context, txBeginner, pgx.TxOptions, func(pgx.Tx) error) error) func(program, int) ([]string, int) {
				pool := tunedPool(t, url+"&default_query_exec_mode="+tt.mode, nil)
				return func(p program, refusedAt int) ([]string, int) {
					r.exec(`DELETE FROM account; DELETE FROM entry; DELETE FROM postern.outbox WHERE route <> 'old';
						INSERT INTO account VALUES (1, 1); SELECT lo_unlink(oid) FROM pg_largeobject_metadata`)
					log, refused := p.run(t, w, func(ctx context.Context, fn func(pgx.Tx) error) error {
						return beginTx(ctx, pool, p.options, fn)
					}, refusedAt)
					testenv.Eventually(t, "the connection's return", func() bool { return pool.Stat().AcquiredConns() == 0 })
					var state string
					require.NoError(t, r.Pool.QueryRow(t.Context(), stateSQL).Scan(&state))
					return append(log, state), refused
				}
			}
			theirs, ours := side(pgx.BeginTxFunc), side(core.BeginTxFunc)
			for seed := range uint64(200) {
				p := randomProgram(rand.New(rand.NewPCG(seed, uint64(i))), choices)
				want, refusedAt := theirs(p, -1)
				got, _ := ours(p, refusedAt)
				require.Equal(t, want, got, "seed %d, %+v", seed, p.options)
			}
		})
	}
}
