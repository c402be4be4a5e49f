package cause

import "context"

// Batch is the events of one run of a batch handler. It has no follow-ups of its own:
// each belongs to the event that the handler names, so that its id does not depend on
// what else is in the batch.
type Batch interface {
	// Running is false once the handler has returned.
	Running() bool
	// FollowUps returns those of one of its events, and nil for any other.
	FollowUps(Event) *FollowUps
	// CausedBy names its event that has an id. It reports false unless there is just one.
	CausedBy(ctx context.Context, id string) (context.Context, bool)
}

type batchKey struct{}

// WithBatch returns a batch handler's context, which names no event yet.
func WithBatch(ctx context.Context, b Batch) context.Context {
	return context.WithValue(With(ctx, Event{}), batchKey{}, b)
}

// BatchOf returns the Batch of the running handler that ctx is from, or nil.
func BatchOf(ctx context.Context) Batch {
	if b, ok := ctx.Value(batchKey{}).(Batch); ok && b.Running() {
		return b
	}
	return nil
}
