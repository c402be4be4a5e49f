// Package txpipe is a pgx transaction that saves round trips. Its BEGIN travels with
// its first statement, and each deferred statement with the next, which may be COMMIT.
// So the server sees the same statements in the same order as from pgx's own.
package txpipe

import (
	"cmp"
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/pg"
)

// Tx is a [pgx.Tx]: a transaction, or a savepoint in one. Once a deferred statement
// has failed, every call returns its error, and the transaction can only roll back.
type Tx struct {
	*pipe
	inner             pgx.Tx
	savepoint, closed bool
}

// Begin returns a transaction on a connection that nobody else can reach. As a rule it
// sends nothing. ctx serves the methods that take none. release, unless it is nil, is
// called when the transaction has ended, also if that is with Begin's error.
func Begin(ctx context.Context, conn *pgx.Conn, options pgx.TxOptions, release func()) (*Tx, error) {
	// pgx makes a Tx without a round trip only for a batch, and sends no empty batch.
	var b pgx.Batch
	b.BeginTx(options)
	p := &pipe{ctx: ctx, conn: conn, known: knownOf(conn), begin: b.QueuedQueries[0].SQL, ownCommit: options.CommitQuery != "", release: release}
	b.QueuedQueries = nil
	p.direct = p.known.hidesBatches
	if p.direct || options.BeginQuery != "" { // That may be several statements.
		if err := p.Flush(ctx); err != nil {
			p.end()
			return nil, err
		}
	}
	return &Tx{pipe: p, inner: conn.SendBatch(ctx, &b).Tx()}, nil
}

// BeginOn is [Begin] on a connection of a pool.
func BeginOn(ctx context.Context, pool *pgxpool.Pool, options pgx.TxOptions) (*Tx, error) {
	conn, err := pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	return Begin(ctx, conn.Conn(), options, conn.Release)
}

// Ended returns a transaction that refuses every call with [pgx.ErrTxClosed]. It has no Conn.
func Ended() pgx.Tx {
	var b pgx.Batch
	b.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&b, pgx.ErrTxClosed).Tx()
}

// admit returns why a call cannot go ahead. A risky one might end the transaction, or
// set a savepoint.
func (tx *Tx) admit(ctx context.Context, risky bool) error {
	switch {
	case tx.err != nil:
		return tx.err
	case tx.closed || tx.ended:
		return pgx.ErrTxClosed
	case risky:
		return tx.Risk(ctx)
	}
	return nil
}

// clear is admit for a call that carries nothing.
func (tx *Tx) clear(ctx context.Context, risky bool) error {
	if err := tx.admit(ctx, risky); err != nil {
		return err
	}
	return tx.Flush(ctx)
}

// Begin sets a savepoint.
func (tx *Tx) Begin(ctx context.Context) (pgx.Tx, error) {
	if err := tx.clear(ctx, true); err != nil {
		return nil, err
	}
	inner, err := tx.inner.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &Tx{pipe: tx.pipe, inner: inner, savepoint: true}, nil
}

// Commit commits, or releases the savepoint. Either way tx is closed.
func (tx *Tx) Commit(ctx context.Context) error {
	if tx.savepoint {
		return tx.leave(ctx, tx.inner.Commit)
	}
	if tx.ended {
		return cmp.Or(tx.err, pgx.ErrTxClosed)
	}
	defer tx.end()
	err := tx.admit(ctx, true)
	if err == nil && tx.ownCommit {
		err = tx.Flush(ctx)
	}
	if err == nil {
		if !tx.waits() {
			return tx.inner.Commit(ctx)
		}
		err = tx.flush(ctx, true)
	}
	if err != nil && tx.conn.PgConn().TxStatus() != 'I' {
		_ = tx.inner.Rollback(ctx) // If that fails, it closes the connection.
	}
	return err
}

// Rollback rolls back, wholly or to the savepoint. Either way tx is closed.
func (tx *Tx) Rollback(ctx context.Context) error {
	switch {
	case tx.savepoint:
		return tx.leave(ctx, tx.inner.Rollback)
	case tx.ended:
		return pgx.ErrTxClosed
	}
	defer tx.end()
	if tx.begin != "" {
		return nil
	}
	return tx.inner.Rollback(ctx)
}

func (tx *Tx) leave(ctx context.Context, savepoint func(context.Context) error) error {
	if tx.closed {
		return pgx.ErrTxClosed
	}
	err := tx.clear(ctx, true)
	if tx.closed = true; err != nil {
		return err
	}
	return savepoint(ctx)
}

// Exec runs a statement.
func (tx *Tx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	results, err := tx.carry(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args})
	switch {
	case err != nil:
		return pgconn.CommandTag{}, err
	case results == nil:
		return tx.inner.Exec(ctx, sql, args...)
	}
	tag, err := results.Exec()
	return tag, cmp.Or(err, results.Close())
}

// Query runs a query.
func (tx *Tx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	results, err := tx.carry(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args})
	switch {
	case err != nil:
		return failed(err).Query()
	case results == nil:
		return tx.inner.Query(ctx, sql, args...)
	}
	return lastRows(results), nil
}

// QueryRow runs a query for one row.
func (tx *Tx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	results, err := tx.carry(ctx, &pgx.QueuedQuery{SQL: sql, Arguments: args})
	switch {
	case err != nil:
		return failed(err).QueryRow()
	case results == nil:
		return tx.inner.QueryRow(ctx, sql, args...)
	}
	return row{results.QueryRow(), results}
}

// ScanOwn runs a plain query of Postern's, and scans its row. Its arguments are known to
// encode, so they are spared the trial that the application's get.
func (tx *Tx) ScanOwn(ctx context.Context, q *pg.Query) error {
	if tx.admit(ctx, false) == nil && tx.begin != "" {
		if results, err := tx.send(ctx, false, []*pgx.QueuedQuery{{SQL: q.SQL, Arguments: q.Args}}); err == nil {
			return row{results.QueryRow(), results}.Scan(q.Dest...)
		}
	}
	return tx.QueryRow(ctx, q.SQL, q.Args...).Scan(q.Dest...)
}

// SendBatch sends a batch.
func (tx *Tx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	results, err := tx.carry(ctx, b.QueuedQueries...)
	switch {
	case err != nil:
		return pgx.FailedBatchResults(b, err)
	case results == nil:
		return tx.inner.SendBatch(ctx, b)
	}
	return results
}

// CopyFrom copies rows into a table.
func (tx *Tx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	if err := tx.clear(ctx, false); err != nil {
		return 0, err
	}
	return tx.inner.CopyFrom(ctx, table, columns, rows)
}

// Prepare prepares a statement.
func (tx *Tx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	if err := tx.clear(ctx, false); err != nil {
		return nil, err
	}
	return tx.inner.Prepare(ctx, name, sql)
}

// LargeObjects sends what waits, and nothing waits from then on.
func (tx *Tx) LargeObjects() pgx.LargeObjects {
	if tx.closed || tx.ended || tx.expose(false) != nil {
		return Ended().LargeObjects()
	}
	return tx.inner.LargeObjects()
}

// Conn sends what waits, and nothing waits from then on.
func (tx *Tx) Conn() *pgx.Conn {
	if shared := tx.shared; !tx.ended && tx.expose(true) != nil && !shared {
		// Conn cannot report it, and the caller's statements might commit without what waited.
		_ = tx.conn.Close(tx.ctx)
	}
	return tx.conn
}

func failed(err error) pgx.BatchResults { return pgx.FailedBatchResults(new(pgx.Batch), err) }
