package txpool

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
)

const beginSQL = "begin isolation level read committed"

// Pgx adapts a pgx pool.
func Pgx(pool *pgxpool.Pool) Pool[pgx.Tx] {
	if pool == nil {
		return Pool[pgx.Tx]{}
	}
	return Pool[pgx.Tx]{
		adapt: core.Pgx,
		size:  func() int { return int(pool.Stat().MaxConns()) },
		begin: func(ctx context.Context) (pgx.Tx, Session, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginSQL})
			if err != nil {
				pgxSession{conn: conn}.Release(ctx, true)
				return nil, nil, err
			}
			return tx, pgxSession{tx, conn}, nil
		},
		pipeline: func(ctx context.Context, q Query) (pgx.Tx, Session, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := adopt(ctx, conn.Conn())
			if err != nil {
				pgxSession{conn: conn}.Release(ctx, true)
				return nil, nil, err
			}
			var batch pgx.Batch
			batch.Queue(beginSQL)
			batch.Queue(q.SQL, q.Args...).QueryRow(func(row pgx.Row) error { return row.Scan(q.Result) })
			return tx, pgxSession{tx, conn}, conn.SendBatch(ctx, &batch).Close()
		},
	}
}

type pgxSession struct {
	pgx.Tx
	conn *pgxpool.Conn
}

func (s pgxSession) Release(ctx context.Context, discard bool) {
	if discard {
		_ = s.conn.Conn().Close(ctx)
	}
	s.conn.Release()
}

// adoptedTx is a transaction whose BEGIN went out in a batch. pgx makes a Tx only
// with a round trip of its own, so each connection keeps two that began nothing:
// an open one to do the work, and an ended one to refuse it afterwards.
type adoptedTx struct {
	pgx.Tx
	ended pgx.Tx
}

func adopt(ctx context.Context, conn *pgx.Conn) (*adoptedTx, error) {
	const key, nothing = "postern/txpool", "-- postern"
	data := conn.PgConn().CustomData()
	if tx, ok := data[key].(adoptedTx); ok {
		return &tx, nil
	}
	var tx adoptedTx
	var err error
	options := pgx.TxOptions{BeginQuery: nothing, CommitQuery: nothing}
	if tx.Tx, err = conn.BeginTx(ctx, options); err != nil {
		return nil, err
	}
	if tx.ended, err = conn.BeginTx(ctx, options); err != nil {
		return nil, err
	}
	if err := tx.ended.Commit(ctx); err != nil {
		return nil, err
	}
	data[key] = tx
	return &tx, nil
}

func (tx *adoptedTx) Commit(ctx context.Context) error {
	tag, err := tx.Exec(ctx, "commit")
	tx.Tx = tx.ended
	if err == nil && tag.String() == "ROLLBACK" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

func (tx *adoptedTx) Rollback(ctx context.Context) error {
	_, err := tx.Exec(ctx, "rollback")
	tx.Tx = tx.ended
	return err
}
