package telemetry

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/wire"
)

type inboxInstruments struct {
	messages, gaps    metric.Int64Counter
	duration, latency metric.Float64Histogram
}

func newInboxInstruments(in *instruments) inboxInstruments {
	return inboxInstruments{
		messages: in.counter("postern.inbox.messages", "What became of messages."),
		gaps:     in.counter("postern.inbox.version_gaps", "Messages that waited too long for an earlier aggregate version."),
		duration: in.seconds("postern.inbox.handler.duration", "Time in one call of the handler."),
		latency:  in.seconds("postern.inbox.latency", "Time from when an event occurred to the commit of its effect."),
	}
}

// InboxHooks returns the hooks for [inbox.Config].
func (t *Telemetry) InboxHooks() inbox.Hooks {
	return inbox.Hooks{
		Handle:      t.handle,
		HandleBatch: t.handleBatch,
		Settled:     t.settled,
		Gap: func(gap inbox.Gap) {
			t.inbox.gaps.Add(context.Background(), 1, labels(label("consumer", gap.Consumer)))
		},
	}
}

func (t *Telemetry) handle(ctx context.Context, h inbox.Handling, next func(context.Context) error) error {
	destination := label("", cmp.Or(h.Receipt.Topic, h.Consumer)).Value.AsString()
	attributes := spanAttributes("process", h.Receipt.System, destination, &h.Event, h.Attempt, label("postern.consumer", h.Consumer))
	if h.Step == "" {
		return t.call(ctx, destination, labels(label("consumer", h.Consumer)), next, attributes)
	}
	return t.call(ctx, destination, labels(label("consumer", h.Consumer), label("step", string(h.Step))), next,
		attributes, trace.WithAttributes(label("postern.step", string(h.Step))))
}

// handleBatch makes one span, which is linked to each event's trace.
func (t *Telemetry) handleBatch(ctx context.Context, batch []inbox.Handling, next func(context.Context) error) error {
	var links []trace.Link
	consumer, receipt := batch[0].Consumer, batch[0].Receipt
	for _, h := range batch {
		if h.Receipt.Topic != receipt.Topic {
			receipt.Topic = ""
		}
		if e := &h.Event; e.TraceParent != "" {
			links = append(links, trace.LinkFromContext(wire.WithTrace(ctx, e.TraceParent, e.TraceState), label("messaging.message.id", e.ID)))
		}
	}
	destination := label("", cmp.Or(receipt.Topic, consumer)).Value.AsString()
	return t.call(ctx, destination, labels(label("consumer", consumer)), next, trace.WithLinks(links...),
		trace.WithAttributes(
			label("messaging.system", cmp.Or(receipt.System, "postern")),
			label("messaging.operation.name", "process"),
			label("messaging.operation.type", "process"),
			label("messaging.destination.name", destination),
			attribute.Int("messaging.batch.message_count", len(batch)),
			label("postern.consumer", consumer),
		))
}

// call times the handler, in a span.
func (t *Telemetry) call(ctx context.Context, destination string, timed metric.RecordOption, next func(context.Context) error, options ...trace.SpanStartOption) error {
	ctx, span := t.tracer.Start(ctx, "process "+destination, append(options, trace.WithSpanKind(trace.SpanKindConsumer))...)
	began, failure := time.Now(), error(errUnfinished)
	defer func() {
		t.inbox.duration.Record(ctx, time.Since(began).Seconds(), timed)
		end(span, failure)
	}()
	err := next(ctx)
	if failure = err; core.IsSkip(err) {
		failure = nil
	}
	return err
}

func (t *Telemetry) settled(h inbox.Handling, outcome inbox.Outcome, code string) {
	ctx, consumer := context.Background(), label("consumer", h.Consumer)
	t.inbox.messages.Add(ctx, 1, labels(consumer, label("outcome", string(outcome)), label("code", code)))
	if outcome == inbox.Processed && !h.Event.OccurredAt.IsZero() {
		t.inbox.latency.Record(ctx, since(h.Event.OccurredAt, time.Now()), labels(consumer))
	}
}
