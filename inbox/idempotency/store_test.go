package idempotency_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/jmoiron/sqlx"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

const schema = `Odd "name's" $$`

type fixture struct {
	t     *testing.T
	url   string
	db    *sql.DB
	store *idempotency.Store
}

func newFixture(t *testing.T) *fixture { return fixtureOn(t, outboxtest.Database(t, schema)) }

// fixtureAt migrates a database first.
func fixtureAt(t *testing.T, url string) *fixture {
	_, err := migrations.Up(t.Context(), url, schema)
	require.NoError(t, err)
	return fixtureOn(t, url)
}

func fixtureOn(t *testing.T, url string) *fixture {
	testenv.Exec(t, url, `CREATE TABLE effect (name text)`)
	store, err := idempotency.New(idempotency.Config{Schema: schema, Retention: time.Hour})
	require.NoError(t, err)
	return &fixture{t, url, testenv.Open(t, "pgx", url), store}
}

func openPool(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func (f *fixture) begin(level sql.IsolationLevel) *sql.Tx {
	tx, err := f.db.BeginTx(f.t.Context(), &sql.TxOptions{Isolation: level})
	require.NoError(f.t, err)
	return tx
}

func (f *fixture) effects(name string) int {
	return testenv.Value[int](f.t, f.url, `SELECT count(*) FROM effect WHERE name = $1`, name)
}

func viaSQL(db *sql.DB) idempotencytest.Beginner {
	return func(t *testing.T) (core.Tx, func() error) {
		tx, err := db.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		return tx, tx.Commit
	}
}

func viaPgx(pool *pgxpool.Pool) idempotencytest.Beginner { return via(pool.Begin) }

// viaPipe gives the transaction of core.BeginFunc.
func viaPipe(pool *pgxpool.Pool) idempotencytest.Beginner { return via(idempotency.Pgx(pool)) }

func via(begin func(context.Context) (pgx.Tx, error)) idempotencytest.Beginner {
	return func(t *testing.T) (core.Tx, func() error) {
		tx, err := begin(t.Context())
		require.NoError(t, err)
		t.Cleanup(func() { tx.Rollback(context.Background()) })
		return core.Pgx(tx), func() error { return tx.Commit(t.Context()) }
	}
}

func TestCommandRunsOnceOnEveryKindOfTransaction(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	bouncer := testenv.ViaPgBouncer(t, f.url)

	role := testenv.Name("writer")
	grants, err := migrations.Grants(schema, migrations.Writer, role)
	require.NoError(t, err)
	testenv.Exec(t, f.url, `CREATE ROLE `+role+`; GRANT INSERT ON effect TO `+role+`;`+grants)
	t.Cleanup(func() { testenv.Exec(t, f.url, `DROP OWNED BY `+role+`; DROP ROLE `+role) })

	for name, begin := range map[string]idempotencytest.Beginner{
		"database/sql":      viaSQL(f.db),
		"lib/pq":            viaSQL(testenv.Open(t, "postgres", f.url)),
		"pgx":               viaPgx(openPool(t, f.url)),
		"PgBouncer, exec":   viaPgx(openPool(t, bouncer+"&default_query_exec_mode=exec")),
		"PgBouncer, simple": viaPgx(openPool(t, bouncer+"&default_query_exec_mode=simple_protocol")),
		"least rights":      viaPgx(openPool(t, f.url+"&role="+role)),
		"piped":             viaPipe(openPool(t, f.url+"&role="+role)),
		"piped, exec":       viaPipe(openPool(t, bouncer+"&default_query_exec_mode=exec")),
		"piped, simple":     viaPipe(openPool(t, bouncer+"&default_query_exec_mode=simple_protocol")),
		"sqlx": func(*testing.T) (core.Tx, func() error) {
			tx := sqlx.NewDb(f.db, "pgx").MustBegin()
			return tx, tx.Commit
		},
	} {
		t.Run(name, func(t *testing.T) { idempotencytest.LifeOfAKey(t, f.store, f.url, name, begin) })
	}
	assert.True(t, testenv.Value[bool](t, f.url, `SELECT bool_and(status = 'COMPLETED'
		AND expires_at - created_at BETWEEN '59 min' AND '61 min') FROM "Odd ""name's"" $$".idempotency_record`))
}

func TestOutcomesDoNotDependOnTheServersLanguage(t *testing.T) {
	t.Parallel()
	f := fixtureAt(t, testenv.StartPostgres(t, testenv.GermanMessages).URL)
	_, err := f.db.Exec(`SELECT 1/0`)
	require.ErrorContains(t, err, "Division durch Null")
	idempotencytest.LifeOfAKey(t, f.store, f.url, "pgx", viaSQL(f.db))
	idempotencytest.LifeOfAKey(t, f.store, f.url, "lib/pq", viaSQL(testenv.Open(t, "postgres", f.url)))
	f.rivals(t)
}

func TestConcurrentRepeatNeverRunsTwice(t *testing.T) {
	t.Parallel()
	newFixture(t).rivals(t)
}

func (f *fixture) rivals(t *testing.T) {
	for _, tt := range []struct {
		name     string
		level    sql.IsolationLevel
		end      func(*sql.Tx) error
		state    string
		response string
	}{
		{"the first commits", sql.LevelReadCommitted, (*sql.Tx).Commit, "", "first"},
		{"the first rolls back", sql.LevelReadCommitted, (*sql.Tx).Rollback, "", "second"},
		{"repeatable read", sql.LevelRepeatableRead, (*sql.Tx).Commit, "40001", ""},
		{"serializable", sql.LevelSerializable, (*sql.Tx).Commit, "40001", ""},
	} {
		t.Run(tt.name, func(t *testing.T) {
			c := idempotency.Command{Tenant: "a", Key: tt.name, Type: "Pay"}
			first, second := f.begin(tt.level), f.begin(tt.level)
			defer second.Rollback()
			_, err := f.store.Do(t.Context(), first, c, idempotencytest.Effect(first, tt.name, []byte("first"), nil))
			require.NoError(t, err)

			var repeat errgroup.Group
			var result idempotency.Result
			var ran atomic.Bool
			repeat.Go(func() (err error) {
				result, err = f.store.Do(t.Context(), second, c, func(ctx context.Context) ([]byte, error) {
					ran.Store(true)
					return idempotencytest.Effect(second, tt.name, []byte("second"), nil)(ctx)
				})
				return errors.Join(err, second.Commit())
			})
			testenv.Eventually(t, "the repeat to wait", func() bool {
				return testenv.Value[bool](t, f.url, `SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`)
			})
			require.NoError(t, tt.end(first))
			assert.Equal(t, tt.state, pg.SQLState(repeat.Wait()))
			assert.Equal(t, tt.response, string(result.Response))
			assert.Equal(t, tt.response == "second", ran.Load())
			assert.Equal(t, 1, f.effects(tt.name))
		})
	}
}

func TestFailedCommandLeavesNothingBehind(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	type step struct {
		tx      *sql.Tx
		command idempotency.Command
		cancel  func()
	}
	for name, fail := range map[string]func(ctx context.Context, s step) ([]byte, error){
		"an SQL error": func(ctx context.Context, s step) ([]byte, error) {
			_, err := s.tx.ExecContext(ctx, `SELECT 1/0`)
			return nil, err
		},
		"an ignored SQL error": func(ctx context.Context, s step) ([]byte, error) {
			_, _ = s.tx.ExecContext(ctx, `SELECT 1/0`)
			return nil, nil
		},
		"a panic":         func(context.Context, step) ([]byte, error) { panic("bug") },
		"an ended ctx":    func(ctx context.Context, s step) ([]byte, error) { s.cancel(); return nil, ctx.Err() },
		"a huge response": func(context.Context, step) ([]byte, error) { return make([]byte, 8<<20+1), nil },
		"calling itself": func(ctx context.Context, s step) ([]byte, error) {
			_, err := f.store.Do(ctx, s.tx, s.command, nil)
			assert.ErrorIs(t, err, idempotency.ErrInProgress)
			return nil, err
		},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			s := step{f.begin(sql.LevelDefault), idempotency.Command{Tenant: "a", Key: name, Type: "Pay"}, cancel}
			assert.Panics(t, func() {
				if _, err := f.store.Do(ctx, s.tx, s.command, func(ctx context.Context) ([]byte, error) {
					_, err := idempotencytest.Effect(s.tx, name, nil, nil)(ctx)
					assert.NoError(t, err)
					return fail(ctx, s)
				}); err != nil {
					panic(err)
				}
			})
			result, err := f.store.Do(t.Context(), s.tx, s.command, idempotencytest.Effect(s.tx, name, nil, nil))
			require.NoError(t, err)
			require.NoError(t, s.tx.Commit())
			assert.False(t, result.Replayed)
			assert.Equal(t, 1, f.effects(name))
		})
	}
}

func TestRecordsOfFormat1StillGuardTheirKeys(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tx := f.begin(sql.LevelDefault)
	_, err := tx.ExecContext(t.Context(), `INSERT INTO `+pgx.Identifier{schema}.Sanitize()+`.idempotency_record
		(expires_at, tenant_id, idempotency_key, command_type, request_hash, status, response)
		VALUES (now(), 'acme/ann', '1', 'Pay', sha256('5'), 'COMPLETED', 'hers'), (now(), '', '2', 'Pay', sha256('5'), 'COMPLETED', 'whose?')`)
	require.NoError(t, err)
	c := idempotency.Command{Tenant: "acme", Scope: "acme/ann", Key: "1", Type: "Pay", Request: []byte("5")}
	result, err := f.store.Do(t.Context(), tx, c, nil)
	require.NoError(t, err)
	assert.Equal(t, idempotency.Result{Response: []byte("hers"), Replayed: true}, result)

	c.Key = "2"
	_, err = f.store.Do(t.Context(), tx, c, nil)
	require.ErrorIs(t, err, idempotency.ErrConflict, "it neither runs again nor answers whoever asks")
	c.Request = []byte("6")
	result, err = f.store.Do(t.Context(), tx, c, idempotencytest.Effect(tx, "new", []byte("new"), nil))
	require.NoError(t, err)
	assert.Equal(t, idempotency.Result{Response: []byte("new")}, result)
	require.NoError(t, tx.Commit())
}

func TestTenantsThatShareAScopeShareNoResponse(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	c := idempotency.Command{Tenant: "acme", Scope: "user 7", Key: "1", Type: "Pay"}
	first, second := f.begin(sql.LevelDefault), f.begin(sql.LevelDefault)
	_, err := f.store.Do(t.Context(), first, c, idempotencytest.Effect(first, "paid", []byte("hers"), nil))
	require.NoError(t, err)
	var rival errgroup.Group
	rival.Go(func() error {
		c := c
		c.Tenant = "globex"
		_, err := f.store.Do(t.Context(), second, c, nil)
		return err
	})
	testenv.Eventually(t, "the rival to wait", func() bool {
		return testenv.Value[int](t, f.url, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`) == 1
	})
	require.NoError(t, first.Commit())
	require.ErrorContains(t, rival.Wait(), "another tenant")

	result, err := f.store.Do(t.Context(), second, c, nil)
	require.NoError(t, err)
	assert.Equal(t, idempotency.Result{Response: []byte("hers"), Replayed: true}, result)
	require.NoError(t, second.Commit())
}

func TestBadCommandsAreRefusedByName(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	tx := f.begin(sql.LevelDefault)
	for want, c := range map[string]idempotency.Command{
		"Key is empty":            {Type: "Pay"},
		"name the caller":         {Key: "1", Type: "Pay"},
		"Type is empty":           {Key: "k"},
		"Key is 256 bytes":        {Key: strings.Repeat("k", 256), Type: "Pay"},
		"Tenant holds a NUL":      {Tenant: "\x00", Key: "k", Type: "Pay"},
		"Type is not valid UTF-8": {Key: "k", Type: "\xff"},
	} {
		_, err := f.store.Do(t.Context(), tx, c, nil)
		require.ErrorIs(t, err, idempotency.ErrInvalid)
		assert.ErrorContains(t, err, want)
	}
	unmigrated, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	_, err = unmigrated.Do(t.Context(), tx, idempotency.Command{Tenant: "a", Key: "k", Type: "Pay"}, nil)
	require.ErrorIs(t, err, core.ErrSchema)
	require.NoError(t, tx.Commit())

	_, err = idempotency.New(idempotency.Config{Retention: -1})
	assert.ErrorContains(t, err, "Retention")
}
