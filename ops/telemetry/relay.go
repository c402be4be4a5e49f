package telemetry

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/workflow"
)

type relayInstruments struct {
	published, failures, leases      metric.Int64Counter
	duration, latency, workflowStart metric.Float64Histogram
}

func newRelayInstruments(in *instruments) relayInstruments {
	return relayInstruments{
		published:     in.counter("postern.relay.published", "Messages acknowledged, by the attempt that succeeded."),
		failures:      in.counter("postern.relay.failures", "Messages that a publish call failed."),
		leases:        in.counter("postern.relay.leases", "Changes of a route's lease."),
		duration:      in.seconds("postern.relay.publish.duration", "Time in one publish call."),
		latency:       in.seconds("postern.relay.latency", "Time from enqueue, or the end of a delay, to acknowledgement."),
		workflowStart: in.seconds("postern.workflow.start.latency", "Time from an event to the start of the process that it asks for."),
	}
}

// RelayHooks returns the hooks for [core.RelayConfig].
func (t *Telemetry) RelayHooks() core.RelayHooks {
	return core.RelayHooks{
		Publish: func(route string, next core.TransportFunc) core.TransportFunc {
			return t.newPublisher(route, next).publish
		},
		Lease: func(route string, change core.LeaseChange) { t.countLease(route, change, 1) },
	}
}

func (t *Telemetry) countLease(route string, change core.LeaseChange, n int64) {
	t.relay.leases.Add(context.Background(), n, labels(label("route", route), label("change", string(change))))
}

// lastAttempt stands for itself and all later attempts.
const lastAttempt = 10

// publisher watches one route. Its options are built once, since a drain records
// hundreds of thousands of messages a second.
type publisher struct {
	*Telemetry
	next             core.TransportFunc
	route            attribute.KeyValue
	byRoute          metric.MeasurementOption
	byAttempt        [lastAttempt]metric.MeasurementOption
	direct, requeued []metric.RecordOption
}

func (t *Telemetry) newPublisher(route string, next core.TransportFunc) *publisher {
	p := &publisher{Telemetry: t, next: next, route: label("route", route)}
	p.byRoute = labels(p.route)
	p.direct = []metric.RecordOption{labels(p.route, attribute.Bool("requeued", false))}
	p.requeued = []metric.RecordOption{labels(p.route, attribute.Bool("requeued", true))}
	for i := range p.byAttempt {
		attempt := strconv.Itoa(i + 1)
		if i+1 == lastAttempt {
			attempt += "+"
		}
		p.byAttempt[i] = labels(p.route, label("attempt", attempt))
	}
	// Prometheus sees no increase in a series that begins at one.
	t.relay.published.Add(context.Background(), 0, p.byAttempt[0])
	t.countLease(route, core.LeaseTakenOver, 0)
	t.countLease(route, core.LeaseLost, 0)
	return p
}

func (p *publisher) publish(ctx context.Context, batch []*core.Message) (outcomes []error) {
	spans, began := p.startSpans(ctx, batch), time.Now()
	defer func() {
		seen := outcomes
		if len(seen) != len(batch) {
			seen = slices.Repeat([]error{errUnfinished}, len(batch))
		}
		for _, s := range spans {
			end(s.Span, seen[s.index])
		}
		p.record(ctx, began, batch, seen)
	}()
	return p.next(ctx, batch)
}

type messageSpan struct {
	trace.Span
	index int
}

// startSpans continues each message's own trace, if that is sampled.
func (p *publisher) startSpans(ctx context.Context, batch []*core.Message) []messageSpan {
	if _, off := p.tracer.(noop.Tracer); off {
		return nil
	}
	var spans []messageSpan
	for i, m := range batch {
		if !maybeSampled(m.TraceParent) {
			continue
		}
		parent := wire.WithTrace(ctx, m.TraceParent, m.TraceState)
		if !trace.SpanContextFromContext(parent).IsRemote() {
			continue
		}
		_, span := p.tracer.Start(parent, "send "+m.Topic, trace.WithSpanKind(trace.SpanKindProducer),
			spanAttributes("send", "", m.Topic, &m.Event, m.Attempt, label("postern.route", m.Route)))
		spans = append(spans, messageSpan{span, i})
	}
	return spans
}

// maybeSampled reads the lowest bit of a traceparent's flags, to spare most
// messages the parsing.
func maybeSampled(traceParent string) bool {
	const flagsEnd = 55
	if len(traceParent) < flagsEnd {
		return false
	}
	flags, err := strconv.ParseUint(traceParent[flagsEnd-1:flagsEnd], 16, 8)
	return err == nil && flags&1 == 1
}

func (p *publisher) record(call context.Context, began time.Time, batch []*core.Message, outcomes []error) {
	// A stop cancels the calls under way, which is no fault of the destination.
	stopping, now := errors.Is(call.Err(), context.Canceled), time.Now()
	ctx := context.Background()
	p.relay.duration.Record(ctx, now.Sub(began).Seconds(), p.byRoute)

	var published [lastAttempt]int64
	var failedKeys map[string]bool
	for i, m := range batch {
		if failedKeys[m.Key] {
			continue // It is held behind the failure, and was not itself tried.
		}
		if outcomes[i] != nil {
			if failure := core.Classify(outcomes[i]); !stopping {
				p.relay.failures.Add(ctx, 1, labels(p.route, label("kind", string(failure.Kind)), label("code", failure.Code)))
			}
			if failedKeys == nil {
				failedKeys = map[string]bool{}
			}
			failedKeys[m.Key] = m.Key != ""
			continue
		}
		published[min(max(m.Attempt, 1), lastAttempt)-1]++
		path, due := p.direct, m.CreatedAt
		if m.Requeued {
			path = p.requeued
		}
		if m.AvailableAt.After(due) {
			due = m.AvailableAt
		}
		p.relay.latency.Record(ctx, since(due, now), path...)
		if workflow.Starts(&m.Event) {
			p.relay.workflowStart.Record(ctx, since(m.OccurredAt, now), path...)
		}
	}
	for i, n := range published {
		if n > 0 {
			p.relay.published.Add(ctx, n, p.byAttempt[i])
		}
	}
}

// since compares times from two machines' clocks, so it may not go below zero.
func since(then, now time.Time) float64 { return max(now.Sub(then), 0).Seconds() }
