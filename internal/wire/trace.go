package wire

import (
	"context"

	"go.opentelemetry.io/otel/propagation"
)

// WithTrace returns a context whose remote span is the one that an event's
// traceparent and tracestate name, if they are valid.
func WithTrace(ctx context.Context, parent, state string) context.Context {
	return propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{TraceParent: parent, TraceState: state})
}

// TraceOf returns the traceparent and tracestate of the context's span.
func TraceOf(ctx context.Context) (parent, state string) {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	return carrier[TraceParent], carrier[TraceState]
}
