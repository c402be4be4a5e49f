package cause

import (
	"context"
	"sync/atomic"
)

type enqueuedKey struct{}

// WithEnqueued returns a context under which storing an event sets enqueued.
func WithEnqueued(ctx context.Context, enqueued *atomic.Bool) context.Context {
	return context.WithValue(ctx, enqueuedKey{}, enqueued)
}

// NoteEnqueued sets what [WithEnqueued] was given, if anything.
func NoteEnqueued(ctx context.Context) {
	if enqueued, ok := ctx.Value(enqueuedKey{}).(*atomic.Bool); ok {
		enqueued.Store(true)
	}
}
