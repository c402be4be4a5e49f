package core

import (
	"cmp"
	"context"
	"reflect"
)

// Transport sends messages to one kind of destination.
type Transport interface {
	// Publish sends a batch and returns one outcome per message, in order:
	// nil once the destination has acknowledged the message, or else an error.
	// [Retryable], [Permanent], [Deferred] and [Unavailable] say what the relay
	// does next. A plain error leaves it to the relay to find out whether the
	// message or its destination is at fault.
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

// Traits tell the relay how to call a transport, and the writer what it takes. A
// transport declares them with an optional method, which a wrapper must pass on:
//
//	Traits() core.Traits
type Traits struct {
	// BatchSize is the most messages in one call. The default is 100. The relay
	// never waits to fill a batch.
	BatchSize int
	// Concurrency is the most calls in flight for one route. The default is 4.
	Concurrency int
	// TotalConcurrency, if more than Concurrency, is the most calls in flight in its
	// place. It suits a transport whose lanes are separate destinations. Concurrency
	// then bounds each lane's calls, and those of all healthy lanes during their first
	// half second, so that destinations that hang take no call from the others.
	TotalConcurrency int
	// Ordered lets a batch hold several messages of one key, which is many
	// times faster on a hot key. The transport promises to deliver them in
	// batch order, and never to let the destination accept one after an earlier
	// one has failed. Either way, a key is in one call at a time.
	Ordered bool
	// OneKey keeps each call to one key, or to one message that has none. It suits a
	// destination that may be slow for a single key, since a call's keys wait for all of it.
	// Calls get shorter as more are in flight: beyond their first messages, they hold at
	// most eight times BatchSize together.
	OneKey bool
	// Lane names a message's lane where [Route.Lane] is not set.
	Lane func(*Message) string
	// Follows says that the transport only confirms what another program sends from
	// the log. The relay then never sets a backlog aside, which would send it twice.
	Follows bool
	// Check, if set, returns an error for a message that the transport is certain
	// to refuse for good, such as one over its size limit. A [Writer] whose route
	// has the transport calls it at enqueue, where the caller can still do
	// something about it. So it must be quick, use no network, and neither change
	// nor keep the message. It is called concurrently.
	Check func(*Message) error
}

// TraitsOf returns what t declares, with the defaults filled in.
func TraitsOf(t Transport) Traits {
	var traits Traits
	if declared, ok := t.(interface{ Traits() Traits }); ok {
		traits = declared.Traits()
	}
	traits.BatchSize = cmp.Or(max(traits.BatchSize, 0), 100)
	traits.Concurrency = cmp.Or(max(traits.Concurrency, 0), 4)
	traits.TotalConcurrency = max(traits.TotalConcurrency, traits.Concurrency)
	return traits
}

// isMissing also knows a nil [Send] or [TransportFunc], which would panic on every event.
func isMissing(t Transport) bool {
	v := reflect.ValueOf(t)
	return t == nil || v.Kind() == reflect.Func && v.IsNil()
}

// transportChecks returns a check for each route, which passes every message if
// the route has no transport that declares one.
func transportChecks(routes []Route) []func(*Message) error {
	checks := make([]func(*Message) error, len(routes))
	for i, r := range routes {
		// A process that only writes may leave a transport's pointer nil.
		if v := reflect.ValueOf(r.Transport); v.Kind() != reflect.Pointer || !v.IsNil() {
			checks[i] = TraitsOf(r.Transport).Check
		}
		if checks[i] == nil {
			checks[i] = func(*Message) error { return nil }
		}
	}
	return checks
}
