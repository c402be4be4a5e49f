// Package txpool opens transactions on an application's pool, in the type that
// the application uses.
package txpool

import (
	"context"
	"errors"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

// Pool opens transactions of type T. They are READ COMMITTED whatever the
// server's default, so that a check made after a lock sees what the lock's last
// holder wrote.
type Pool[T any] struct {
	begin, beside beginFunc[T]
	adapt         func(T) core.Tx
	size          func() int
	// lend is nil unless transactions carry a context.
	lend func(context.Context, T) T
	// err is why the pool is unusable.
	err error
}

type beginFunc[T any] func(context.Context, *pg.Query) (T, Session, error)

// Session is a connection with an open transaction.
type Session interface {
	// Commit runs last, unless it is empty, and commits. pgx sends both together.
	// After an error, the caller rolls back.
	Commit(ctx context.Context, last string) error
	Rollback(context.Context) error
	// Check says, without a round trip, whether a transaction is open. It returns
	// nil, one of txguard's errors, or another if the driver cannot tell.
	Check() error
	// Uses counts the calls made on the transaction, where the driver allows it.
	Uses() (n int, known bool)
	// Release gives the connection back to the pool once the transaction has
	// ended, or closes it, as one to a demoted primary must be.
	Release(ctx context.Context, discard bool)
	// Abandon takes the place of Rollback and Release while another goroutine may be using
	// the transaction. It closes the connection, and frees its place in the pool. cancel
	// ends the context that the transaction began with.
	Abandon(cancel func())
}

// Watcher is a Session that sees each statement of the transaction that it has lent.
type Watcher interface {
	// BeforeRisk has prepare called once, before the first statement that is not sure
	// to be a plain query. If that fails, the transaction takes no more statements.
	BeforeRisk(prepare func() error)
}

// Err says why p cannot be used, or returns nil.
func (p Pool[T]) Err() error {
	if p.err == nil && p.begin == nil {
		return errors.New("the database is nil")
	}
	return p.err
}

// Size returns the most connections that the pool opens, or 0 if it has no limit.
func (p Pool[T]) Size() int { return p.size() }

// Begin opens a transaction that lasts no longer than ctx, and runs first unless it
// is nil. pgx sends the two together. The caller ends the transaction and then
// releases the session, also if that comes with the error of first.
func (p Pool[T]) Begin(ctx context.Context, first *pg.Query) (T, Session, error) {
	return p.begin(ctx, first)
}

// CoreTx returns tx in the form that core and pg take.
func (p Pool[T]) CoreTx(tx T) core.Tx { return p.adapt(tx) }

// Lend returns tx as one call of a handler gets it. ctx is that call's.
func (p Pool[T]) Lend(ctx context.Context, tx T) T {
	if p.lend == nil {
		return tx
	}
	return p.lend(ctx, tx)
}
