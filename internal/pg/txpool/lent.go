package txpool

import (
	"context"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpipe"
)

// lentTx is a pgx transaction, or a savepoint in one, that only its session can
// end. Once the server has left the transaction it refuses statements, which
// would commit one by one.
type lentTx struct {
	inner     pgx.Tx
	session   *pgxSession
	savepoint bool
}

func (tx *lentTx) use() pgx.Tx {
	s := tx.session
	if s.Check() != nil {
		return txpipe.Ended()
	}
	s.uses++
	return tx.inner
}

// useFreely is use for a call that might end the transaction, or set a savepoint.
func (tx *lentTx) useFreely() pgx.Tx {
	s := tx.session
	if prepare := s.beforeRisk; prepare != nil {
		s.beforeRisk = nil
		s.closed = prepare() != nil || s.closed
	}
	return tx.use()
}

func (tx *lentTx) useFor(sql string) pgx.Tx {
	if tx.session.beforeRisk == nil || txpipe.Plain(sql) {
		return tx.use()
	}
	return tx.useFreely()
}

func (tx *lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	inner, err := tx.useFreely().Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &lentTx{inner, tx.session, true}, nil
}

func (tx *lentTx) Commit(ctx context.Context) error {
	if tx.savepoint {
		return tx.use().Commit(ctx)
	}
	return tx.refuseToEnd()
}

func (tx *lentTx) Rollback(ctx context.Context) error {
	if tx.savepoint {
		return tx.use().Rollback(ctx)
	}
	return tx.refuseToEnd()
}

func (tx *lentTx) refuseToEnd() error {
	if tx.session.Check() != nil {
		return pgx.ErrTxClosed
	}
	tx.session.closed = true
	return txguard.ErrEnded
}

func (tx *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	tag, err := tx.useFor(sql).Exec(ctx, sql, args...)
	if err != nil && pg.SQLState(err) == txguard.Refused {
		tx.session.closed = true
	}
	return tag, err
}

func (tx *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return tx.useFor(sql).Query(ctx, sql, args...)
}

func (tx *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return tx.useFor(sql).QueryRow(ctx, sql, args...)
}

func (tx *lentTx) SendBatch(ctx context.Context, b *pgx.Batch) pgx.BatchResults {
	if slices.ContainsFunc(b.QueuedQueries, func(q *pgx.QueuedQuery) bool { return !txpipe.Plain(q.SQL) }) {
		return tx.useFreely().SendBatch(ctx, b)
	}
	return tx.use().SendBatch(ctx, b)
}

func (tx *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, rows pgx.CopyFromSource) (int64, error) {
	return tx.use().CopyFrom(ctx, table, columns, rows)
}

func (tx *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return tx.use().Prepare(ctx, name, sql)
}

func (tx *lentTx) LargeObjects() pgx.LargeObjects { return tx.use().LargeObjects() }

func (tx *lentTx) Conn() *pgx.Conn {
	tx.useFreely()
	return tx.inner.Conn()
}
