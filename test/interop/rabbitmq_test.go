package interop

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding/spec"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
)

func openChannel(t *testing.T, url string) *amqp.Channel {
	conn, err := amqp.Dial(url)
	require.NoError(t, err)
	t.Cleanup(func() { conn.Close() })
	ch, err := conn.Channel()
	require.NoError(t, err)
	return ch
}

// newQueue declares a queue, bound to an exchange of the same name.
func newQueue(t *testing.T, url string) (name string, ch *amqp.Channel) {
	name, ch = testenv.Name("interop"), openChannel(t, url)
	require.NoError(t, ch.ExchangeDeclare(name, "topic", true, false, false, false, nil))
	_, err := ch.QueueDeclare(name, true, false, false, false, nil)
	require.NoError(t, err)
	require.NoError(t, ch.QueueBind(name, "#", name, false, nil))
	return name, ch
}

func TestMessagesOfOtherProducersAreDeduplicated(t *testing.T) {
	t.Parallel()
	const payload = `{"n":1}`
	e := event.New()
	e.SetID("cloud")
	e.SetSource("/shop")
	e.SetType("Placed")
	require.NoError(t, e.SetData("application/json", json.RawMessage(payload)))
	structured, err := json.Marshal(e)
	require.NoError(t, err)
	// The SDK's own AMQP protocol is 1.0, so its attributes are copied here.
	binary := func(prefix string) amqp.Publishing {
		headers := amqp.Table{}
		for _, attribute := range spec.WithPrefix(prefix).Version("1.0").Attributes() {
			if value := attribute.Get(e.Context); value != nil {
				headers[attribute.PrefixedName()] = value
			}
		}
		return amqp.Publishing{Headers: headers, Body: e.Data()}
	}
	bare := amqp.Publishing{MessageId: "bare", Body: []byte(payload)}

	name, ch := newQueue(t, testenv.AMQPURL(t))
	t.Cleanup(func() {
		_, _ = ch.QueueDelete(name, false, false, false)
		_ = ch.ExchangeDelete(name, false, false)
	})
	for _, m := range []amqp.Publishing{
		bare, bare, bare, binary("cloudEvents_"), binary("cloudEvents:"),
		{MessageId: "other", ContentType: event.ApplicationCloudEventsJSON, Body: structured},
	} {
		require.NoError(t, ch.PublishWithContext(t.Context(), "", name, true, false, m))
	}
	source, err := rabbitmq.NewSource(rabbitmq.SourceConfig{URL: testenv.AMQPURL(t), Queue: name})
	require.NoError(t, err)
	db := inboxtest.New(t)
	db.Start(inbox.Config{Workers: 3}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		_, err := tx.Exec(ctx, inboxtest.EffectSQL, e.ID+" "+string(e.Payload))
		return err
	}, source)

	db.WaitCount(2, "postern.inbox_event WHERE duplicate_count = 2")
	assert.ElementsMatch(t, []string{"bare " + payload, "cloud " + payload}, db.Effects())
}

func TestOtherRoutesDeliverWhileRabbitMQIsStopped(t *testing.T) {
	t.Parallel()
	o, broker := outboxtest.New(t), testenv.StartRabbitMQ(t)
	queue, _ := newQueue(t, broker.URL)
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	var posts, outages atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { posts.Add(1) }))
	t.Cleanup(server.Close)
	partner, err := webhook.NewTransport(webhook.TransportConfig{URL: server.URL})
	require.NoError(t, err)
	rabbit, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: broker.URL})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, rabbit.Close()) })
	watched := core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		outcomes := rabbit.Publish(ctx, batch)
		if outcomes[0] != nil && core.Classify(outcomes[0]).Code == "amqp_unreachable" {
			outages.Add(1)
		}
		return outcomes
	})
	routes := []core.Route{
		{Name: queue, Transport: watched, Retry: core.RetryPolicy{Backoff: []time.Duration{100 * time.Millisecond}, MaxAttempts: 1}},
		{Name: "kafka", Topic: topic.Name, Transport: newProducer(t, kafka.TransportConfig{Brokers: topic.Brokers})},
		{Name: "partner", Transport: partner},
	}
	o.StartRelay(core.RelayConfig{Routes: routes})

	const keys, published = 10, "status = 'PUBLISHED'"
	var ids []string
	enqueue := func(n int) {
		events := make([]core.Event, n)
		for i := range events {
			events[i] = core.Event{Type: "Placed", Key: fmt.Sprint("key", i%keys), Payload: []byte("{}")}
		}
		ids = append(ids, o.Enqueue(routes, events...)...)
	}
	count := func(route, condition string) int {
		return testenv.Value[int](t, o.URL, "SELECT count(*) FROM postern.outbox_event WHERE route = $1 AND ("+condition+")", route)
	}
	waitForAll := func(route string) {
		testenv.Eventually(t, route+" to publish everything", func() bool { return count(route, published) == len(ids) })
	}
	enqueue(10)
	waitForAll(queue)

	broker.Stop()
	for round := range int64(3) {
		enqueue(30)
		testenv.Eventually(t, "a call to fail", func() bool { return outages.Load() > round })
		waitForAll("kafka")
		waitForAll("partner")
	}
	assert.EqualValues(t, len(ids), topic.Len())
	assert.EqualValues(t, len(ids), posts.Load())
	assert.Equal(t, 10, count(queue, published))
	assert.Zero(t, count(queue, "status IN ('FAILED', 'DEAD', 'HELD') OR last_error_code IS NOT NULL"))

	broker.Start()
	waitForAll(queue)
	var sent, arrived [keys][]string
	for i, id := range ids {
		sent[i%keys] = append(sent[i%keys], id)
	}
	for ch := openChannel(t, broker.URL); ; {
		d, ok, err := ch.Get(queue, true)
		require.NoError(t, err)
		if !ok {
			break
		}
		if key := slices.Index(ids, d.MessageId) % keys; !slices.Contains(arrived[key], d.MessageId) {
			arrived[key] = append(arrived[key], d.MessageId)
		}
	}
	assert.Equal(t, sent, arrived)
}
