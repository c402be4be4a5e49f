package telemetry

import (
	"cmp"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
)

const scope = "github.com/postern/postern/ops/telemetry"

// Config configures a [Telemetry]. The defaults are OpenTelemetry's global
// providers.
type Config struct {
	MeterProvider metric.MeterProvider
	// TracerProvider gets a span for each message whose trace is sampled, which
	// costs a relay far more than the metrics do. Package noop's costs nothing.
	TracerProvider trace.TracerProvider
}

// Telemetry holds the instruments. One serves any number of relays, consumers
// and databases.
type Telemetry struct {
	tracer trace.Tracer
	meter  metric.Meter
	relay  relayInstruments
	inbox  inboxInstruments
	gauges gauges
}

// New creates the instruments.
func New(cfg Config) (*Telemetry, error) {
	in := &instruments{meter: cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scope)}
	t := &Telemetry{
		tracer: cmp.Or(cfg.TracerProvider, otel.GetTracerProvider()).Tracer(scope),
		meter:  in.meter,
		relay:  newRelayInstruments(in),
		inbox:  newInboxInstruments(in),
		gauges: newGauges(in),
	}
	if in.err != nil {
		return nil, fmt.Errorf("postern: telemetry: %w", in.err)
	}
	return t, nil
}

// instruments makes instruments, and gathers their errors.
type instruments struct {
	meter      metric.Meter
	observable []metric.Observable
	err        error
}

func (in *instruments) counter(name, description string) metric.Int64Counter {
	c, err := in.meter.Int64Counter(name, metric.WithDescription(description))
	in.err = errors.Join(in.err, err)
	return c
}

// seconds has buckets for both a healthy path and an hour's outage.
func (in *instruments) seconds(name, description string) metric.Float64Histogram {
	h, err := in.meter.Float64Histogram(name, metric.WithDescription(description), metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600))
	in.err = errors.Join(in.err, err)
	return h
}

func (in *instruments) gauge(name, unit, description string) metric.Float64ObservableGauge {
	g, err := in.meter.Float64ObservableGauge(name, metric.WithDescription(description), metric.WithUnit(unit))
	in.observable, in.err = append(in.observable, g), errors.Join(in.err, err)
	return g
}

// label makes an attribute of outside text. An exporter drops its whole batch
// over one string that is not UTF-8.
func label(key, value string) attribute.KeyValue {
	return attribute.String(key, text.Storable(value, 255))
}

func labels(list ...attribute.KeyValue) metric.MeasurementOption {
	return metric.WithAttributeSet(attribute.NewSet(list...))
}

// spanAttributes follow the semantic conventions for messaging.
func spanAttributes(operation, system, destination string, e *core.Event, attempt int, owner attribute.KeyValue) trace.SpanStartOption {
	return trace.WithAttributes(
		label("messaging.system", cmp.Or(system, "postern")),
		label("messaging.operation.name", operation),
		label("messaging.operation.type", operation),
		label("messaging.destination.name", destination),
		label("messaging.message.id", e.ID),
		label("messaging.message.conversation_id", e.CorrelationID),
		label("cloudevents.event_source", e.Source),
		label("cloudevents.event_type", e.Type),
		attribute.Int("postern.attempt", attempt),
		owner,
	)
}

// errUnfinished marks the spans of a call that panicked or gave no outcome.
var errUnfinished = &core.Failure{Kind: core.KindRetryable, Code: "no_outcome"}

// end records an error's code but not its text, which may quote a payload.
func end(span trace.Span, err error) {
	if err != nil {
		code := label("error.type", core.Classify(err).Code)
		span.SetAttributes(code)
		span.SetStatus(codes.Error, code.Value.AsString())
	}
	span.End()
}
