// Package cause carries the identity of the event being handled in a context.
// Unlike a causation id, it includes the source, without which an id is not
// unique.
package cause

import (
	"context"
	"time"
)

// Event identifies an event.
type Event struct {
	Source, ID string
	OccurredAt time.Time
}

type key struct{}

// With returns a context under which e is being handled.
func With(ctx context.Context, e Event) context.Context { return context.WithValue(ctx, key{}, e) }

// From returns the event being handled, or the zero Event.
func From(ctx context.Context) Event {
	e, _ := ctx.Value(key{}).(Event)
	return e
}
