package outboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"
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

// query runs one statement under READ COMMITTED, and passes its rows to visit.
func query(ctx context.Context, conn *pgx.Conn, visit func(pgx.CollectableRow) error, sql string, args ...any) error {
	var batch pgx.Batch
	if must, err := mustIsolate(ctx, conn); err != nil {
		return err
	} else if must {
		batch.Queue(isolateSQL)
	}
	batch.Queue(sql, args...).Query(func(rows pgx.Rows) error {
		for rows.Next() {
			if err := visit(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
	return conn.SendBatch(ctx, &batch).Close()
}

// into scans a statement's only row.
func into(targets ...any) func(pgx.CollectableRow) error {
	return func(row pgx.CollectableRow) error { return row.Scan(targets...) }
}
