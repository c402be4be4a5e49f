package core

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel/trace"

	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

type (
	correlationKey struct{}
	causationKey   struct{}
)

// WithCorrelation gives the events enqueued under ctx a correlation id.
func WithCorrelation(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, correlationKey{}, id)
}

// WithCausation gives the events enqueued under ctx a causation id, such as the
// id of the request that led to them.
func WithCausation(ctx context.Context, id string) context.Context {
	return context.WithValue(ctx, causationKey{}, id)
}

// CausedBy makes the events enqueued under ctx follow from e: they continue its
// correlation (which is its id, if it has none) and its trace, and name it as
// their cause. The inbox does this for each handler of one event. It has no effect
// on their ids, except in a batch handler, where it says which event's follow-ups they are.
func CausedBy(ctx context.Context, e Event) context.Context {
	ctx = WithCorrelation(ctx, inheritable(cmp.Or(e.CorrelationID, e.ID)))
	ctx = WithCausation(ctx, inheritable(e.ID))
	ctx = cause.With(ctx, cause.Event{Source: e.Source, ID: e.ID, OccurredAt: e.OccurredAt})
	if e.TraceParent == "" {
		return ctx
	}
	return wire.WithTrace(ctx, e.TraceParent, e.TraceState)
}

// inheritable drops a foreign id that Enqueue would refuse, which would
// otherwise fail the handler for something that it did not do.
func inheritable(id string) string {
	if text.Check("", id, maxNameBytes) != nil {
		return ""
	}
	return id
}

// inherit fills the fields of e that default to what ctx carries.
func inherit(ctx context.Context, e *Event) {
	if e.CorrelationID == "" {
		e.CorrelationID, _ = ctx.Value(correlationKey{}).(string)
	}
	if e.CausationID == "" {
		e.CausationID, _ = ctx.Value(causationKey{}).(string)
	}
	if e.TraceParent == "" && trace.SpanContextFromContext(ctx).IsValid() {
		var state string
		if e.TraceParent, state = wire.TraceOf(ctx); len(state) <= maxTraceStateBytes {
			e.TraceState = state
		}
	}
}
