package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/pg"
)

// isolateSQL goes before a statement, in the same round trip and implicit
// transaction, and lasts no longer. Where the default is SERIALIZABLE, routes would
// otherwise abort each other's checkpoints, and reads would abort the writers.
const isolateSQL = `SET transaction_isolation = 'read committed'`

// mustIsolate reports whether a connection needs isolateSQL. It asks the server once.
func mustIsolate(ctx context.Context, conn *pgx.Conn) (bool, error) {
	const key = "postern/isolate"
	data := conn.PgConn().CustomData()
	must, known := data[key].(bool)
	if !known {
		if err := conn.QueryRow(ctx, `SELECT current_setting('transaction_isolation') <> 'read committed'`).Scan(&must); err != nil {
			return false, err
		}
		data[key] = must
	}
	return must, nil
}

// expand returns a statement with the schema's name in it.
func (db *DB) expand(sql string) string {
	expanded, known := db.statements.Load(sql)
	if !known {
		expanded, _ = db.statements.LoadOrStore(sql, db.schema.SQL(sql))
	}
	return expanded.(string)
}

// call is query on one of a pool's connections.
func (db *DB) call(ctx context.Context, pool *pg.Pool, timeout time.Duration, visit func(pgx.CollectableRow) error, sql string, args ...any) error {
	return pool.Do(ctx, timeout, func(ctx context.Context, conn *pgx.Conn) error { return db.query(ctx, conn, visit, sql, args...) })
}

// query runs one statement under READ COMMITTED, and passes its rows to visit.
func (db *DB) query(ctx context.Context, conn *pgx.Conn, visit func(pgx.CollectableRow) error, sql string, args ...any) error {
	var batch pgx.Batch
	if must, err := mustIsolate(ctx, conn); err != nil {
		return err
	} else if must {
		batch.Queue(isolateSQL)
	}
	batch.Queue(db.expand(sql), args...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := visit(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
	return conn.SendBatch(ctx, &batch).Close()
}

// stream runs an unprepared query for binary values, which pgx's own call for
// one cannot ask for. Any setup goes before it, in the same implicit transaction.
func (db *DB) stream(ctx context.Context, conn *pgx.Conn, setup, sql string, args []any, formats []int16, visit func([][]byte) error) error {
	var query pgx.ExtendedQueryBuilder
	if err := query.Build(conn.TypeMap(), nil, args); err != nil {
		return err
	}
	var batch pgconn.Batch
	if must, err := mustIsolate(ctx, conn); err != nil {
		return err
	} else if must {
		batch.ExecParams(isolateSQL, nil, nil, nil, nil)
	}
	if setup != "" {
		batch.ExecParams(setup, nil, nil, nil, nil)
	}
	batch.ExecParams(db.expand(sql), query.ParamValues, nil, query.ParamFormats, formats)
	results := conn.PgConn().ExecBatch(ctx, &batch)
	var failed error
	for results.NextResult() {
		result := results.ResultReader()
		for failed == nil && result.NextRow() {
			failed = visit(result.Values())
		}
		_, _ = result.Close() // results keeps the error.
	}
	if err := results.Close(); err != nil {
		return err
	}
	return failed
}

// into scans a statement's only row.
func into(targets ...any) func(pgx.CollectableRow) error {
	return func(row pgx.CollectableRow) error { return row.Scan(targets...) }
}
