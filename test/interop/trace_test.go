package interop

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops/telemetry"
	"github.com/postern/postern/transports/kafka"
)

func TestOneTraceFromRequestThroughKafkaToConsumer(t *testing.T) {
	t.Parallel()
	o, brokers, recorder := outboxtest.New(t), testenv.KafkaBrokers(t), tracetest.NewSpanRecorder()
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	w, err := telemetry.New(telemetry.Config{TracerProvider: traces})
	require.NoError(t, err)
	topic := kafkatest.NewTopic(t, brokers, 1).Name
	producer := newProducer(t, kafka.TransportConfig{Brokers: brokers})
	source, err := kafka.NewSource(kafka.SourceConfig{Brokers: brokers, Group: topic, Topics: []string{topic}})
	require.NoError(t, err)
	routes := []core.Route{{Name: "quotes", Topic: topic, Match: core.Type("QuoteAccepted"), Transport: producer}, {Name: "orders", Match: core.Type("OrderCreated")}}
	writer, err := core.NewWriter(core.WriterConfig{Source: "s", Routes: routes})
	require.NoError(t, err)
	o.StartRelay(core.RelayConfig{Routes: routes[:1], Hooks: w.RelayHooks()})
	inboxtest.Start(t, inbox.Pgx(o.Pool), inbox.Config{Hooks: w.InboxHooks()}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		return writer.Enqueue(ctx, core.Pgx(tx), core.Event{ID: "order", Type: "OrderCreated"})
	}, source)

	ctx, request := traces.Tracer("test").Start(t.Context(), "request")
	require.NoError(t, pgx.BeginFunc(ctx, o.Pool, func(tx pgx.Tx) error { return writer.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "QuoteAccepted"}) }))
	request.End()
	o.WaitStatus("order", "PENDING")
	spans := map[string]sdktrace.ReadOnlySpan{}
	testenv.Eventually(t, "three spans", func() bool {
		for _, span := range recorder.Ended() {
			spans[span.Name()] = span
		}
		return len(spans) == 3
	})
	for _, name := range []string{"send " + topic, "process " + topic} {
		require.Contains(t, spans, name)
		assert.Equal(t, request.SpanContext().SpanID(), spans[name].Parent().SpanID())
	}
	assert.Equal(t, fmt.Sprintf("00-%s-%s-01", request.SpanContext().TraceID(), spans["process "+topic].SpanContext().SpanID()),
		testenv.Value[string](t, o.URL, "SELECT traceparent FROM postern.outbox WHERE id = 'order'"))
}
