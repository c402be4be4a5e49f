package txpool

import (
	"context"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

// Wrapper gives transactions of type T the type W of a library that is built on them, and
// whose values carry a context and other state.
type Wrapper[T, W any] interface {
	// Wrap returns a new W, which shares no state with an earlier one.
	Wrap(context.Context, T) W
	// Unwrap takes what Wrap returned.
	Unwrap(W) T
	// CoreTx also takes what a handler has made of that.
	CoreTx(W) core.Tx
}

// Wrap returns p with transactions of type W. Each call of a handler gets a new one.
func Wrap[T, W any](p Pool[T], w Wrapper[T, W]) Pool[W] {
	wrapped := func(begin beginFunc[T]) beginFunc[W] {
		return func(ctx context.Context, first *pg.Query) (tx W, s Session, err error) {
			inner, s, err := begin(ctx, first)
			if s != nil {
				tx = w.Wrap(ctx, inner)
			}
			return tx, s, err
		}
	}
	return Pool[W]{
		begin: wrapped(p.begin), beside: wrapped(p.beside), size: p.size, adapt: w.CoreTx,
		lend: func(ctx context.Context, tx W) W { return w.Wrap(ctx, w.Unwrap(tx)) },
	}
}

// Invalid returns a pool whose Err is err.
func Invalid[T any](err error) Pool[T] { return Pool[T]{err: err} }

// Lender is a transaction that the idempotency middleware gives to handlers in another type.
type Lender interface {
	// Lend returns what the handler with ctx gets.
	Lend(ctx context.Context) any
}
