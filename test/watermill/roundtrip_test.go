package watermill_test

import (
	"cmp"
	"context"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
	"github.com/postern/postern/transports/webhook"
)

// path connects a relay to a consumer.
type path func(*inbox.Consumer) (core.Route, []inbox.Source)

func TestOddEventsArriveAsTheyLeftOnEveryPath(t *testing.T) {
	t.Parallel()
	t.Run("own clients", func(t *testing.T) {
		t.Parallel()
		onEachBroker(t, func(t *testing.T, b broker) {
			roundTrip(t, func(*inbox.Consumer) (core.Route, []inbox.Source) {
				return core.Route{Topic: b.topic, Transport: b.transport}, []inbox.Source{b.source}
			})
		})
	})
	t.Run("Watermill's clients", func(t *testing.T) {
		t.Parallel()
		onEachBroker(t, func(t *testing.T, b broker) {
			roundTrip(t, func(*inbox.Consumer) (core.Route, []inbox.Source) {
				return core.Route{Topic: b.topic, Transport: must(watermill.NewTransport(b.publisher, watermill.TransportConfig{}))},
					[]inbox.Source{bridgeSource(t, b.subscriber, b.topic)}
			})
		})
	})
	for name, cfg := range map[string]webhook.HandlerConfig{"webhook": {Sources: []string{"test"}}, "webhook with Sender": {Sender: "test"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			roundTrip(t, func(consumer *inbox.Consumer) (core.Route, []inbox.Source) {
				cfg.Secret, cfg.AnyTenant = secret, true
				server := httptest.NewServer(must(webhook.NewHandler(consumer, cfg)))
				t.Cleanup(server.Close)
				return core.Route{Transport: closing(t, must(webhook.NewTransport(webhook.TransportConfig{URL: server.URL, Secret: secret})))}, nil
			})
		})
	}
}

func roundTrip(t *testing.T, connect path) {
	old := time.Date(1969, 12, 31, 23, 59, 59, 123456000, time.FixedZone("", -3*3600)).Add(-24 * time.Hour)
	events := []core.Event{
		{ID: "aA"}, {ID: "a%41"}, {ID: "AA"}, {ID: `"aA"`}, {ID: " aA "}, {ID: "a.A"}, {ID: "a+A\\"}, {ID: "\ufeffaA"}, {ID: "ż\n😀"},
		{ID: "names", Type: "Müller \"50%25\"", Tenant: "a b%", AggregateType: "Ü", AggregateID: `"7"`, AggregateVersion: 1 << 62, Key: " k\t", Version: 7, CorrelationID: "%zz", CausationID: "ç"},
		{ID: "subject", Headers: map[string]string{"ce_subject": " \"Müller\" 50%25.pdf\n", "ce_empty": "", "Mixed-Case": "50%25 ü"}},
		{ID: "old", OccurredAt: old},
		{ID: "far", OccurredAt: time.Date(9999, 12, 31, 0, 0, 0, 0, time.UTC)},
		{ID: "marked", ContentType: `Text/Plain; Charset="utf-8"`, Payload: []byte("\ufeffa")},
		{ID: "binary", ContentType: "application/octet-stream", Payload: []byte("\x00\xff")},
		{ID: "data", Payload: []byte(`{"specversion":"1.0","id":"other","source":"bank","type":"Other"}`)},
	}
	for i := range events {
		e := &events[i]
		e.Type, e.Version, e.Source = cmp.Or(e.Type, "T"), cmp.Or(e.Version, 1), "test"
		e.ContentType, e.Key = cmp.Or(e.ContentType, "application/json"), cmp.Or(e.Key, "k")
		e.OccurredAt = cmp.Or(e.OccurredAt, time.Now().Add(-time.Hour).Truncate(time.Microsecond))
	}
	envelope := core.Event{
		ID: "envelope", Key: "k", ContentType: "Application/CloudEvents+JSON; charset=utf-8",
		Payload: []byte(`{"specversion":"1.0","id":"envelope","source":"test","type":"T","time":"2020-01-02T03:04:05Z","data":{"n":1}}`),
	}

	o := outboxtest.New(t)
	var handled sync.Map
	consumer := must(inbox.New(inbox.Pgx(o.Pool), inbox.Config{Name: "c", Workers: 2, Logger: testenv.Logger(t)},
		func(_ context.Context, _ pgx.Tx, e core.Event) error { handled.Store(e.ID, e); return nil }))
	route, sources := connect(consumer)
	route.Name = "out"
	testenv.Background(t, func(ctx context.Context) error { return consumer.Run(ctx, sources...) })
	began := time.Now().Add(-time.Minute)
	o.Enqueue([]core.Route{route}, append(events, envelope)...)
	o.StartRelay(core.RelayConfig{Routes: []core.Route{route}})
	testenv.Eventually(t, "the last event", func() bool { _, ok := handled.Load(envelope.ID); return ok })

	envelope.Source, envelope.Type, envelope.Version, envelope.OccurredAt = "test", "T", 1, time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	envelope.ContentType, envelope.Payload = "application/json", []byte(`{"n":1}`)
	for _, want := range append(events, envelope) {
		value, _ := handled.Load(want.ID)
		got, _ := value.(core.Event)
		assert.True(t, got.AvailableAt.After(began) || got.OccurredAt.After(began), "%q must not look old", want.ID)
		assert.True(t, got.OccurredAt.Equal(want.OccurredAt), "the time of %q", want.ID)
		assert.Equal(t, string(want.Payload), string(got.Payload))
		for name, value := range want.Headers {
			assert.Contains(t, got.Headers, name)
			assert.Equal(t, value, got.Headers[name])
		}
		got.AvailableAt, got.OccurredAt, got.Payload, got.Headers = time.Time{}, want.OccurredAt, want.Payload, want.Headers
		assert.Equal(t, want, got)
	}
}
