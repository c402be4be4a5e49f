package core

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/pg/txpipe"
)

// BeginFunc is [pgx.BeginFunc] with fewer round trips: it runs fn in a transaction,
// and commits unless fn returns an error or panics.
//
// [Writer.Enqueue] checks its events at once, but they travel with the next statement,
// which may be COMMIT. If the database then refuses one, as with [ErrDuplicate], that
// statement and all later ones fail, and BeginFunc rolls back and returns the error,
// whatever fn does with it. To carry on after a duplicate, use pgx's own.
//
// BEGIN travels with the first statement too. All this needs a [*pgxpool.Pool]. Any other
// db gets pgx's own BeginFunc, since fn could send statements on it past a waiting event.
func BeginFunc(ctx context.Context, db interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}, fn func(pgx.Tx) error) error {
	return beginFunc(ctx, db, pgx.TxOptions{}, db.Begin, fn)
}

// BeginTxFunc is [BeginFunc] with transaction options.
func BeginTxFunc(ctx context.Context, db interface {
	BeginTx(ctx context.Context, options pgx.TxOptions) (pgx.Tx, error)
}, options pgx.TxOptions, fn func(pgx.Tx) error) error {
	return beginFunc(ctx, db, options, func(ctx context.Context) (pgx.Tx, error) { return db.BeginTx(ctx, options) }, fn)
}

type beginner func(context.Context) (pgx.Tx, error)

func (b beginner) Begin(ctx context.Context) (pgx.Tx, error) { return b(ctx) }

func beginFunc(ctx context.Context, db any, options pgx.TxOptions, otherwise beginner, fn func(pgx.Tx) error) error {
	pool, ok := db.(*pgxpool.Pool)
	if !ok {
		return pgx.BeginFunc(ctx, otherwise, fn)
	}
	tx, err := txpipe.BeginOn(ctx, pool, options)
	if err != nil {
		return err
	}
	err = pgx.BeginFunc(ctx, beginner(func(context.Context) (pgx.Tx, error) { return tx, nil }), fn)
	if refused := tx.Err(); refused != nil && !errors.Is(err, refused) {
		return errors.Join(refused, err)
	}
	return err
}
