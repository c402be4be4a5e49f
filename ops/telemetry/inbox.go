package telemetry

import (
	"cmp"
	"context"
	"time"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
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
		Handle:  t.handle,
		Settled: t.settled,
		Gap: func(gap inbox.Gap) {
			t.inbox.gaps.Add(context.Background(), 1, labels(label("consumer", gap.Consumer)))
		},
	}
}

func (t *Telemetry) handle(ctx context.Context, h inbox.Handling, next func(context.Context) error) error {
	destination := label("", cmp.Or(h.Receipt.Topic, h.Consumer)).Value.AsString()
	ctx, span := t.tracer.Start(ctx, "process "+destination, trace.WithSpanKind(trace.SpanKindConsumer),
		spanAttributes("process", h.Receipt.System, destination, &h.Event, h.Attempt, label("postern.consumer", h.Consumer)))
	began, failure := time.Now(), error(errUnfinished)
	defer func() {
		t.inbox.duration.Record(ctx, time.Since(began).Seconds(), labels(label("consumer", h.Consumer)))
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
