package wire

import "context"

// Alias is how the inbox may already know a webhook that its handler has since
// come to read differently.
type Alias struct {
	// ID is the other reading of webhook-id, and Topic that of the receipt of a
	// webhook that is read so.
	ID, Topic string
	// Payload, unless nil, returns what format 1 took for the payload.
	Payload func() []byte
}

type aliasKey struct{}

// WithAlias returns the context in which to hand that webhook to the inbox.
func WithAlias(ctx context.Context, alias Alias) context.Context {
	return context.WithValue(ctx, aliasKey{}, alias)
}

// AliasFrom returns what [WithAlias] was given.
func AliasFrom(ctx context.Context) (Alias, bool) {
	alias, ok := ctx.Value(aliasKey{}).(Alias)
	return alias, ok
}
