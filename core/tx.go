package core

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Tx is the caller's open transaction. A *sql.Tx or *sqlx.Tx is one as it
// stands; wrap a pgx transaction with [Pgx] and a GORM one with package gormtx.
//
// Postern never ends the transaction. Rollback is here so that a pool, on which
// the event would commit without the business change, does not compile.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Rollback() error
}

// Pgx makes a [Tx] of a pgx transaction.
func Pgx(tx pgx.Tx) Tx {
	if tx == nil {
		return nil
	}
	return pg.PgxTx{Tx: tx}
}
