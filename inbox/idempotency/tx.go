package idempotency

import (
	"context"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg/txpipe"
	"github.com/postern/postern/internal/pg/txpool"
)

// Pgx returns a begin function for [Middleware] that is faster than the pool's own Begin.
// As in [core.BeginFunc], BEGIN and COMMIT travel with other statements. Enqueue still
// answers at once, so that the handler can act on a refusal.
func Pgx(pool *pgxpool.Pool) func(context.Context) (pgx.Tx, error) {
	if pool == nil {
		return nil
	}
	return func(ctx context.Context) (pgx.Tx, error) {
		tx, err := txpipe.BeginOn(ctx, pool, pgx.TxOptions{})
		if err != nil {
			return nil, err
		}
		return tx, nil
	}
}

// lend returns a transaction in the form that the handler with ctx gets.
func lend[Tx any](ctx context.Context, native Tx) any {
	switch tx := any(native).(type) {
	case *txpipe.Tx:
		return tx.Opaque()
	case txpool.Lender:
		return tx.Lend(ctx)
	}
	return native
}

// sqlTx is a *sql.Tx, or something that embeds one.
type sqlTx interface {
	core.Tx
	Commit() error
}

func checkTxType[Tx any]() error {
	t := reflect.TypeFor[Tx]()
	if !t.Implements(reflect.TypeFor[sqlTx]()) && !t.Implements(reflect.TypeFor[pgx.Tx]()) {
		return fmt.Errorf("begin returns a %s; it must return a *sql.Tx, *sqlx.Tx or pgx.Tx. For GORM, use gormtx.Beginner", t)
	}
	return nil
}

// adapt takes a transaction whose type has passed checkTxType.
func adapt[Tx any](ctx context.Context, native Tx) (tx core.Tx, commit func() error) {
	if tx, ok := any(native).(pgx.Tx); ok {
		return core.Pgx(tx), func() error { return tx.Commit(ctx) }
	}
	std := any(native).(sqlTx)
	return std, std.Commit
}
