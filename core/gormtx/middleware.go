package gormtx

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"

	"gorm.io/gorm"

	"github.com/postern/postern/inbox/idempotency"
)

// Middleware is [idempotency.Middleware] on the pool of db. A handler gets its
// transaction from idempotency.TxFrom[*gorm.DB]: a session like those of [Inbox],
// with the request's context.
func Middleware(s *idempotency.Store, db *gorm.DB, cfg idempotency.HTTPConfig) (func(http.Handler) http.Handler, error) {
	d, err := newDatabase(db)
	if err != nil {
		return nil, fmt.Errorf("postern: gormtx.Middleware: %w", err)
	}
	return idempotency.Middleware(s, func(ctx context.Context) (requestTx, error) {
		tx, err := d.pool.BeginTx(ctx, nil)
		return requestTx{tx, d}, err
	}, cfg)
}

// requestTx is a txpool.Lender.
type requestTx struct {
	*sql.Tx
	database database
}

func (tx requestTx) Lend(ctx context.Context) any { return tx.database.Wrap(ctx, tx.Tx) }
