package txguard

import "context"

// Guarded is a transaction under a guard.
type Guarded interface {
	// Aside is [Guard.Aside].
	Aside(statements func() error) error
}

type guardedKey struct{}

// NewContext gives tx to the adapters of Postern's that stand between the inbox
// and a handler.
func NewContext(ctx context.Context, tx Guarded) context.Context {
	return context.WithValue(ctx, guardedKey{}, tx)
}

// FromContext returns what [NewContext] was given. Outside a guard, Aside only runs
// its statements.
func FromContext(ctx context.Context) Guarded {
	if tx, ok := ctx.Value(guardedKey{}).(Guarded); ok {
		return tx
	}
	return unguarded{}
}

type unguarded struct{}

func (unguarded) Aside(statements func() error) error { return statements() }
