// Package bounded runs the transactions of reports, repairs and checks, each
// within a time limit.
package bounded

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/pg"
)

// DB is a small pool that connects when first used.
type DB struct {
	Schema pg.Schema
	// Name is the database's name.
	Name string

	pool    *pgxpool.Pool
	timeout time.Duration
}

// Open checks its arguments. The timeout bounds each transaction.
func Open[D pg.Database](database D, schema string, timeout time.Duration) (*DB, error) {
	if timeout < time.Millisecond {
		return nil, fmt.Errorf("Timeout is %s; it must be at least 1ms", timeout)
	}
	name, err := pg.ParseSchema(schema)
	if err != nil {
		return nil, err
	}
	conn, err := pg.NewConfig(database)
	if err != nil {
		return nil, err
	}
	pool, err := conn.PgxPool(4)
	return &DB{Schema: name, Name: conn.Database, pool: pool, timeout: timeout}, err
}

// Close closes the connections.
func (db *DB) Close() { db.pool.Close() }

// Read runs fn on one snapshot.
func (db *DB) Read(ctx context.Context, fn func(*Tx) error) error {
	return db.run(ctx, "REPEATABLE READ READ ONLY", fn)
}

// Write runs fn in a transaction whose every statement sees the latest commits.
func (db *DB) Write(ctx context.Context, fn func(*Tx) error) error {
	return db.run(ctx, "READ COMMITTED", fn)
}

// Retry is Write, tried a few more times if it loses to another transaction.
func (db *DB) Retry(ctx context.Context, fn func(*Tx) error) error {
	for attempt := 1; ; attempt++ {
		err := db.Write(ctx, fn)
		// A deadlock, or a key that a handler keeps locked.
		if state := pg.SQLState(err); attempt == 4 || state != "40P01" && state != "55P03" {
			return err
		}
	}
}

// InTx is Write for code that works with any driver.
func (db *DB) InTx(ctx context.Context, fn func(pg.Tx) error) error {
	return db.Write(ctx, func(tx *Tx) error { return fn(pg.PgxTx{Tx: tx.Raw}) })
}

func (db *DB) run(ctx context.Context, mode string, fn func(*Tx) error) error {
	// The server's timeout comes first, with the better message; this one ends
	// the wait for a silent server.
	ctx, cancel := context.WithTimeout(ctx, db.timeout+time.Second)
	defer cancel()
	// The queries are written for indexes, which stale statistics would forgo.
	begin := fmt.Sprintf(`BEGIN ISOLATION LEVEL %s; SET LOCAL jit = off; SET LOCAL enable_seqscan = off;
		SET LOCAL max_parallel_workers_per_gather = 0;
		SET LOCAL statement_timeout = %[2]d; SET LOCAL idle_in_transaction_session_timeout = %[2]d`,
		mode, db.timeout.Milliseconds())
	err := pgx.BeginTxFunc(ctx, db.pool, pgx.TxOptions{BeginQuery: begin}, func(raw pgx.Tx) error {
		if err := db.Schema.Require(raw.QueryRow(ctx, db.Schema.VersionSQL())); err != nil {
			return err
		}
		return fn(&Tx{Raw: raw, ctx: ctx, Schema: db.Schema})
	})
	if pg.SQLState(err) == "25006" {
		db.pool.Reset() // A demoted primary: find the new one next time.
	}
	return err
}
