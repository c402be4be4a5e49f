package core

import (
	"cmp"
	"context"
)

// Transport sends messages to one kind of destination.
type Transport interface {
	// Publish sends a batch and returns one outcome per message, in order:
	// nil once the destination has acknowledged the message, or else an error.
	// [Retryable], [Permanent], [Deferred] and [Unavailable] say what the relay
	// does next. A plain error is retryable, but plain errors on several keys
	// with no success between count as an outage.
	//
	// A batch belongs to one route. Publish is called concurrently, must return
	// when ctx ends, and must not change the messages. Its errors are stored and
	// logged, so they must hold no payload or secret.
	Publish(ctx context.Context, batch []*Message) []error
}

// TransportFunc makes a [Transport] of a function.
type TransportFunc func(ctx context.Context, batch []*Message) []error

// Publish calls f.
func (f TransportFunc) Publish(ctx context.Context, batch []*Message) []error {
	return f(ctx, batch)
}

// Traits tell the relay how to call a transport. A transport declares them with
// an optional method:
//
//	Traits() core.Traits
type Traits struct {
	// BatchSize is the most messages in one call. The default is 100. The relay
	// never waits to fill a batch.
	BatchSize int
	// Concurrency is the most calls in flight for one route. The default is 4.
	Concurrency int
	// Ordered lets a batch hold several messages of one key, which is many
	// times faster on a hot key. The transport promises to deliver them in
	// batch order, and never to let the destination accept one after an earlier
	// one has failed. Either way, a key is in one call at a time.
	Ordered bool
}

// TraitsOf returns what t declares, with the defaults filled in.
func TraitsOf(t Transport) Traits {
	var traits Traits
	if declared, ok := t.(interface{ Traits() Traits }); ok {
		traits = declared.Traits()
	}
	traits.BatchSize = cmp.Or(max(traits.BatchSize, 0), 100)
	traits.Concurrency = cmp.Or(max(traits.Concurrency, 0), 4)
	return traits
}
