package txpipe

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Of returns the Tx that tx stands for, if it is one.
func Of(tx pg.Tx) (*Tx, bool) {
	adapted, _ := tx.(pg.PgxTx)
	piped, ok := adapted.Tx.(*Tx)
	return piped, ok
}

// Watched is [Of] for a transaction that sees every call, as the application does not have its connection.
func Watched(tx pg.Tx) (*Tx, bool) {
	piped, ok := Of(tx)
	return piped, ok && !piped.shared
}

// Opaque returns tx in a form that [Of] does not see through, for a caller that needs each
// statement's outcome at once.
func Opaque[T pg.Tx](tx T) T {
	if piped, ok := Of(tx); ok {
		return any(pg.PgxTx{Tx: piped.Opaque()}).(T)
	}
	return tx
}

// Opaque returns tx in a form that [Of] does not see through.
func (tx *Tx) Opaque() pgx.Tx { return opaque{tx} }

// opaque keeps its savepoints so too.
type opaque struct{ pgx.Tx }

func (o opaque) Begin(ctx context.Context) (pgx.Tx, error) {
	savepoint, err := o.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return opaque{savepoint}, nil
}
