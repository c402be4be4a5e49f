package telemetry_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/codes"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/telemetry"
)

// watcher is a Telemetry whose metrics and spans a test can read.
type watcher struct {
	*telemetry.Telemetry
	t        *testing.T
	registry *prometheus.Registry
	spans    *tracetest.SpanRecorder
	traces   *sdktrace.TracerProvider
}

func watch(t *testing.T) *watcher {
	w := &watcher{t: t, registry: prometheus.NewRegistry(), spans: tracetest.NewSpanRecorder()}
	w.traces = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(w.spans))
	reader, err := exporter.New(exporter.WithRegisterer(w.registry), exporter.WithoutScopeInfo())
	require.NoError(t, err)
	w.Telemetry, err = telemetry.New(telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), TracerProvider: w.traces})
	require.NoError(t, err)
	return w
}

func (w *watcher) observe(url string) (stop func() error) {
	client, err := ops.New(url, ops.Config{Name: "shop"})
	require.NoError(w.t, err)
	w.t.Cleanup(client.Close)
	stop, err = w.Observe(client)
	require.NoError(w.t, err)
	return stop
}

func (w *watcher) scrape() string {
	response := httptest.NewRecorder()
	promhttp.HandlerFor(w.registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response.Body.String()
}

// expect waits until one scrape has all the lines.
func (w *watcher) expect(lines ...string) {
	w.t.Helper()
	require.EventuallyWithT(w.t, func(c *assert.CollectT) {
		scrape := w.scrape()
		for _, line := range lines {
			require.Contains(c, scrape, "\n"+line+"\n")
		}
	}, testenv.Patience, 50*time.Millisecond)
}

func (w *watcher) consume(o *outboxtest.Outbox, handler inbox.Handler[pgx.Tx], sources ...inbox.Source) *inbox.Consumer {
	consumer, err := inbox.New(inbox.Pgx(o.Pool), inbox.Config{Name: "orders", Hooks: w.InboxHooks(), Logger: testenv.Logger(w.t)}, handler)
	require.NoError(w.t, err)
	testenv.Background(w.t, func(ctx context.Context) error { return consumer.Run(ctx, sources...) })
	testenv.Eventually(w.t, "the consumer to start", func() bool { return consumer.Ready() == nil })
	return consumer
}

func TestMetricsTellWhatHappened(t *testing.T) {
	t.Parallel()
	o, w := outboxtest.New(t), watch(t)
	w.observe(o.URL)
	var mended atomic.Bool
	routes := []core.Route{{Name: "quotes", Topic: "t", Transport: core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		outcomes := make([]error, len(batch))
		for i, m := range batch {
			if m.Type == "Bad" && !mended.Load() {
				outcomes[i] = &core.Failure{Kind: core.KindPermanent, Code: "too_large"}
			}
		}
		return outcomes
	})}}
	ids := o.Enqueue(routes,
		core.Event{Type: "Bad", Tenant: "acme", Key: "a"}, core.Event{Type: "Good", Tenant: "acme", Key: "a"}, core.Event{Type: "Good"},
		core.Event{Type: "START_PROCESS", AggregateType: "WORKFLOW", OccurredAt: time.Now().Add(-10 * time.Minute)})
	w.expect(
		`postern_database_up{database="shop"} 1`,
		`postern_route_state{database="shop",route="quotes",state="unserved"} 1`,
		`postern_topic_events{database="shop",route="quotes",status="pending",topic="t"} 4`,
		`postern_tenant_events{database="shop",tenant="acme"} 2`,
		`postern_tenant_events{database="shop",tenant=""} 2`)
	assert.Regexp(t, `postern_route_oldest_pending_seconds\S+ [\d.]*[1-9]`, w.scrape())

	testenv.Exec(t, o.URL, `INSERT INTO postern.outbox_checkpoint (route, n, token, holder, lease_until, high_water, last_line)
		VALUES ('quotes', 1, 1, 'killed', now() - interval '1 minute', 0, 0)`)
	o.StartRelay(core.RelayConfig{Routes: routes, Hooks: w.RelayHooks()})
	w.expect(
		`postern_relay_leases_total{change="taken_over",route="quotes"} 1`,
		`postern_relay_published_total{attempt="1",route="quotes"} 2`,
		`postern_relay_failures_total{code="too_large",kind="permanent",route="quotes"} 1`,
		`postern_relay_latency_seconds_count{requeued="false",route="quotes"} 2`,
		`postern_workflow_start_latency_seconds_bucket{requeued="false",route="quotes",le="300"} 0`,
		`postern_workflow_start_latency_seconds_bucket{requeued="false",route="quotes",le="900"} 1`,
		`postern_route_events{database="shop",route="quotes",status="dead"} 1`,
		`postern_route_events{database="shop",route="quotes",status="held"} 1`)
	assert.NotContains(t, w.scrape(), "unserved")

	consumer := w.consume(o, func(_ context.Context, _ pgx.Tx, e core.Event) error {
		return map[string]error{"skip": inbox.ErrSkip, "dead": core.Permanent(errors.New("no"))}[e.ID]
	})
	for _, id := range []string{"1", "1", "skip", "dead"} {
		_, err := consumer.Handle(t.Context(), inbox.Message{ID: id, Headers: []inbox.Header{{Name: "ce_time", Value: time.Now().Format(time.RFC3339)}}})
		require.NoError(t, err)
	}
	w.InboxHooks().Gap(inbox.Gap{Consumer: "orders"})
	testenv.Exec(t, o.URL, `INSERT INTO postern.reconcile_check (name, checked_at, findings) VALUES ('missing', now(), '[{"count": 7}]')`)
	w.expect(
		`postern_inbox_messages_total{code="",consumer="orders",outcome="processed"} 1`,
		`postern_inbox_messages_total{code="",consumer="orders",outcome="duplicate"} 1`,
		`postern_inbox_messages_total{code="",consumer="orders",outcome="skipped"} 1`,
		`postern_inbox_messages_total{code="permanent",consumer="orders",outcome="dead"} 1`,
		`postern_inbox_latency_seconds_count{consumer="orders"} 1`,
		`postern_consumer_events{consumer="orders",database="shop",status="dead"} 1`,
		`postern_reconcile_findings{check="missing",database="shop"} 1`)

	testenv.Exec(t, o.URL, `INSERT INTO postern.inbox_instance VALUES ('stuck', 'orders', now(), '{"stalled": {"id": "m1"},
		"lanes": [{"name": "t/acme", "state": "stalled", "oldest": {"id": "m1"}}], "counts": {"stalled": 700}}')`)
	o.Enqueue([]core.Route{{Name: "forgotten"}}, core.Event{ID: "e1", Type: "Good"})
	testenv.Exec(t, o.URL, `UPDATE postern.outbox SET created_at = created_at - interval '2 minutes' WHERE id = 'e1'`)
	w.expect(
		`postern_route_state{database="shop",route="forgotten",state="stalled"} 1`,
		`postern_route_state{database="shop",route="forgotten",state="unserved"} 1`,
		`postern_consumer_lanes{consumer="orders",database="shop",state="stalled"} 700`,
		`postern_consumer_instances{consumer="orders",database="shop",state="stalled"} 1`)
	assert.Contains(t, w.scrape(), `postern_route_stalled_seconds{database="shop",event_id="e1",route="forgotten"} 12`)

	for _, file := range []string{"alerts.yml", "../../docs/telemetry.md"} {
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		scrape := w.scrape()
		for _, name := range regexp.MustCompile(`postern_\w+`).FindAllString(string(content), -1) {
			assert.Regexp(t, `(?m)^(# TYPE )?`+name+`[ {]`, scrape, "%s names a metric that is not exported", file)
		}
	}

	mended.Store(true)
	o.Request("retry", ids[0])
	w.expect(
		`postern_relay_published_total{attempt="2",route="quotes"} 1`,
		`postern_relay_latency_seconds_count{requeued="true",route="quotes"} 2`,
		`postern_route_events{database="shop",route="quotes",status="dead"} 0`)
}

func TestSeriesAreBounded(t *testing.T) {
	t.Parallel()
	o, w := outboxtest.New(t), watch(t)
	testenv.Exec(t, o.URL, `SELECT postern.enqueue('r', 'topic' || i, 'T', '', tenant_id => 'tenant' || i) FROM generate_series(1, 300) i`)
	stop := w.observe(o.URL)
	w.expect(`postern_tenant_events{database="shop",tenant=""} 280`, `postern_route_events{database="shop",route="r",status="pending"} 300`)
	assert.Equal(t, 21, strings.Count(w.scrape(), "\npostern_tenant_events{"))
	assert.Equal(t, 50, strings.Count(w.scrape(), "\npostern_topic_oldest_pending_seconds{"))

	testenv.Exec(t, o.URL, "DROP SCHEMA postern CASCADE")
	w.expect(`postern_database_up{database="shop"} 0`)
	assert.NotContains(t, w.scrape(), "postern_route_events", "no stale value")
	require.NoError(t, stop())
	assert.NotContains(t, w.scrape(), "postern_database_up")
}

func TestHooksOnFaults(t *testing.T) {
	t.Parallel()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-0"
	w := watch(t)
	var batch []*core.Message
	for _, traceParent := range []string{parent + "1", parent + "0", "", strings.Repeat("1", 55)} {
		batch = append(batch, &core.Message{Event: core.Event{Key: "k", TraceParent: traceParent}})
	}
	publish := func(ctx context.Context, route string, next core.TransportFunc) {
		w.RelayHooks().Publish(route, next)(ctx, batch)
	}
	refuse := func(context.Context, []*core.Message) []error {
		err := core.Retryable(errors.New("secret"))
		return []error{err, err, err, err}
	}
	stopped, stop := context.WithCancel(t.Context())
	stop()
	publish(t.Context(), "refused", refuse)
	publish(stopped, "stopped", refuse)
	publish(t.Context(), "silent", func(context.Context, []*core.Message) []error { return nil })
	assert.PanicsWithValue(t, "secret", func() {
		publish(t.Context(), "panicked", func(context.Context, []*core.Message) []error { panic("secret") })
	})
	assert.PanicsWithValue(t, "secret", func() {
		_ = w.InboxHooks().Handle(t.Context(), inbox.Handling{}, func(context.Context) error { panic("secret") })
	})

	w.expect(
		`postern_relay_failures_total{code="retryable",kind="retryable",route="refused"} 1`,
		`postern_relay_failures_total{code="no_outcome",kind="retryable",route="silent"} 1`,
		`postern_relay_failures_total{code="no_outcome",kind="retryable",route="panicked"} 1`)
	assert.NotContains(t, w.scrape(), `kind="retryable",route="stopped"`)
	require.Len(t, w.spans.Ended(), 5, "one for each call's sampled message")
	for _, span := range w.spans.Ended() {
		assert.Equal(t, codes.Error, span.Status().Code)
		assert.NotContains(t, fmt.Sprint(span.Status(), span.Attributes(), span.Events()), "secret")
	}
}

func TestABatchHandlersSpanIsLinkedToItsEvents(t *testing.T) {
	t.Parallel()
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	w, from := watch(t), inbox.Receipt{Topic: "quotes"}
	require.NoError(t, w.InboxHooks().HandleBatch(t.Context(), []inbox.Handling{
		{Consumer: "orders", Receipt: from},
		{Consumer: "orders", Receipt: from, Event: core.Event{ID: "2", TraceParent: "00-" + traceID + "-00f067aa0ba902b7-01"}},
	}, func(context.Context) error { return nil }))
	require.Len(t, w.spans.Ended(), 1)
	span := w.spans.Ended()[0]
	assert.Equal(t, "process quotes", span.Name())
	require.Len(t, span.Links(), 1)
	assert.Equal(t, traceID, span.Links()[0].SpanContext.TraceID().String())
	w.expect(`postern_inbox_handler_duration_seconds_count{consumer="orders"} 1`)
}

func TestAnEffectsStepsAreTimedApart(t *testing.T) {
	t.Parallel()
	db, w := inboxtest.New(t), watch(t)
	c, _ := inboxtest.StartEffect(t, inbox.Pgx(db.Pool), inbox.Config{Hooks: w.InboxHooks()}, inbox.Effect[pgx.Tx, int]{
		Call: func(_ context.Context, _ string, e core.Event) (int, error) {
			return 0, map[string]error{"declined": core.Permanent(errors.New("no funds")), "skipped": inbox.ErrSkip}[e.ID]
		},
		Record: func(context.Context, pgx.Tx, core.Event, int) error { return nil },
		GiveUp: func(context.Context, pgx.Tx, core.Event, error) error { return nil },
	})
	for _, id := range []string{"skipped", "paid", "declined"} {
		inboxtest.Handle(t, c, inboxtest.Message(id, "k"))
	}
	w.expect(`postern_inbox_handler_duration_seconds_count{consumer="test",step="call"} 3`,
		`postern_inbox_handler_duration_seconds_count{consumer="test",step="record"} 1`,
		`postern_inbox_handler_duration_seconds_count{consumer="test",step="give_up"} 1`,
		`postern_inbox_messages_total{code="",consumer="test",outcome="given_up"} 1`)
}
