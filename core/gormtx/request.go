package gormtx

import (
	"context"
	"database/sql"
	"fmt"

	"gorm.io/gorm"
)

// Beginner returns a begin function for idempotency.Middleware, on the pool of db. A handler
// gets its transaction from idempotency.TxFrom[*gorm.DB]: a session like those of [Inbox],
// with the request's context.
func Beginner(db *gorm.DB) (func(context.Context) (RequestTx, error), error) {
	d, err := newDatabase(db)
	if err != nil {
		return nil, fmt.Errorf("postern: gormtx.Beginner: %w", err)
	}
	return func(ctx context.Context) (RequestTx, error) {
		tx, err := d.pool.BeginTx(ctx, nil)
		return RequestTx{tx, d}, err
	}, nil
}

// RequestTx is the middleware's side of a transaction from [Beginner].
type RequestTx struct {
	*sql.Tx
	database database
}

// Lend returns the *gorm.DB that the middleware gives the handler with ctx.
func (tx RequestTx) Lend(ctx context.Context) any { return tx.database.Wrap(ctx, tx.Tx) }
