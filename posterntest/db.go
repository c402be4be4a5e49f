package posterntest

import (
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/pg/throwaway"
	"github.com/postern/postern/ops"
)

// Config configures a [DB]. The zero value suits most tests.
type Config struct {
	// Server is the URL of a PostgreSQL server, for a role that may create databases. The
	// default is $POSTERN_TEST_DATABASE_URL. Without either, the test binary starts one
	// server with the initdb on the PATH, and removes it when it ends.
	Server string
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Setup is SQL that makes your own tables. It may hold several statements.
	Setup string
	// Timeout bounds each call that waits for your code. The default is 30 s.
	Timeout time.Duration
}

// DB is a database that lasts for one test. Use it from that test's goroutine.
type DB struct {
	// URL reaches the database, for relays and for pools of your own.
	URL string
	// Pool and SQL are open until the test ends.
	Pool *pgxpool.Pool
	SQL  *sql.DB

	t     testing.TB
	cfg   Config
	store *bounded.DB
	ops   *ops.Client
	// delivered is what Deliver has handed over, and handlers counts the calls of Handle.
	delivered []delivery
	handlers  int
	// skipping has what MakeTimersDue has yet to make due, and the time that was skipped to.
	skipping map[waiter]time.Time
}

// New creates a migrated database, and drops it when the test ends. A test binary migrates
// once, into a template that the server drops when the binary ends.
func New(t testing.TB, cfg Config) *DB {
	t.Helper()
	db := &DB{t: t, cfg: cfg, skipping: map[waiter]time.Time{}}
	var err error
	switch {
	case cfg.Timeout < 0:
		t.Fatalf("posterntest: Config.Timeout must not be negative")
	case cfg.Timeout == 0:
		db.cfg.Timeout = 30 * time.Second
	}
	if cfg.Server == "" {
		db.cfg.Server, err = throwaway.Server()
		db.must(err)
	}
	url, drop, err := create(t.Context(), db.cfg.Server, cfg.Schema)
	db.must(err)
	db.URL = url
	t.Cleanup(func() {
		if err := drop(); err != nil {
			t.Errorf("posterntest: drop the database: %v", err)
		}
	})
	db.open()
	if _, err := db.Pool.Exec(t.Context(), cfg.Setup); err != nil {
		t.Fatalf("posterntest: Config.Setup: %v", err)
	}
	return db
}

func (db *DB) open() {
	db.t.Helper()
	config, err := pgxpool.ParseConfig(db.URL)
	db.must(err)
	config.MaxConns = max(config.MaxConns, 8)
	if pooled(db.cfg.Server, db.cfg.Schema) && config.ConnConfig.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// It encodes arguments alike, and needs no statement to outlast its transaction.
		config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	db.Pool, err = pgxpool.NewWithConfig(db.t.Context(), config)
	db.must(err)
	db.t.Cleanup(db.closePool)
	db.SQL = stdlib.OpenDB(*config.ConnConfig)
	db.SQL.SetMaxOpenConns(8)
	db.SQL.SetMaxIdleConns(8)
	db.t.Cleanup(func() { _ = db.SQL.Close() })

	db.store, err = bounded.Open(db.URL, db.cfg.Schema, time.Minute)
	db.must(err)
	db.t.Cleanup(db.store.Close)
	db.ops, err = ops.New(db.URL, ops.Config{Schema: db.cfg.Schema})
	db.must(err)
	db.t.Cleanup(db.ops.Close)
}

// closePool does not wait, as Close does, for a transaction that a failed test has left open.
func (db *DB) closePool() {
	if db.Pool.Stat().AcquiredConns() > 0 {
		go db.Pool.Close()
	} else {
		db.Pool.Close()
	}
}

func (db *DB) must(err error) {
	db.t.Helper()
	if err != nil {
		db.t.Fatalf("posterntest: %v", err)
	}
}

// read runs fn on one snapshot.
func read[T any](db *DB, fn func(*bounded.Tx) (T, error)) (value T) {
	db.t.Helper()
	db.must(db.store.Read(db.t.Context(), func(tx *bounded.Tx) (err error) {
		value, err = fn(tx)
		return err
	}))
	return value
}
