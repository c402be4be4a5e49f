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

// FromContext returns what [NewContext] was given, or nil.
func FromContext(ctx context.Context) Guarded {
	tx, _ := ctx.Value(guardedKey{}).(Guarded)
	return tx
}
