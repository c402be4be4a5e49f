package kafka_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/ledgertest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func routeTo(t *testing.T, topic *kafkatest.Topic) []core.Route {
	return []core.Route{{Name: "events", Topic: topic.Name, Transport: newProducer(t, topic.Brokers)}}
}

func countStatus(t *testing.T, o *outboxtest.Outbox, status string) (n int) {
	require.NoError(t, o.Pool.QueryRow(t.Context(), `SELECT count(*) FROM postern.outbox_event WHERE status = $1`, status).Scan(&n))
	return n
}

func TestRefusedEventHoldsItsKeyUntilItIsRetried(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, "max.message.bytes", "10000")
	o, routes := outboxtest.New(t), routeTo(t, topic)
	ids := o.Enqueue(routes,
		core.Event{Type: "First", Key: "a", Payload: noise(20_000)}, core.Event{Type: "Second", Key: "a"}, core.Event{Type: "Third", Key: "a"})
	o.StartRelay(core.RelayConfig{Routes: routes})

	o.WaitStatus(ids[0], "DEAD")
	o.WaitStatus(ids[1], "HELD")
	o.WaitStatus(ids[2], "HELD")
	require.Zero(t, topic.Len())

	topic.Set("max.message.bytes", "100000")
	probe, producer := messages(topic.Name, "probe"), newProducer(t, topic.Brokers)
	probe[0].Payload = noise(20_000)
	testenv.Eventually(t, "the broker to apply the new limit", func() bool { return publish(t, producer, probe)[0] == nil })
	o.Request("retry", ids[0])

	o.WaitStatus(ids[2], "PUBLISHED")
	require.Equal(t, append([]string{"probe"}, ids...), kafkatest.IDs(topic.Records()))
}

func TestOnlyTheEventOverTheTopicsLimitIsDead(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 3, "max.message.bytes", "50000")
	o, routes := outboxtest.New(t), routeTo(t, topic)
	events := make([]core.Event, 101)
	for i := range events {
		events[i] = core.Event{Type: "Tested", Key: fmt.Sprint(i), Payload: noise(100)}
	}
	events[50].Payload = noise(60_000)
	ids := o.Enqueue(routes, events...)
	o.StartRelay(core.RelayConfig{Routes: routes})

	o.WaitStatus(ids[50], "DEAD")
	testenv.Eventually(t, "the others to be published", func() bool { return countStatus(t, o, "PUBLISHED") == 100 })
	require.Equal(t, "kafka_message_too_large", testenv.Value[string](t, o.URL, `SELECT last_error_code FROM postern.outbox_event WHERE id = $1`, ids[50]))
	require.ElementsMatch(t, slices.Delete(ids, 50, 51), kafkatest.IDs(topic.Records()))
}

func TestTopicGrownDuringAPauseSplitsNoKey(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 2)
	o, routes := outboxtest.New(t), routeTo(t, topic)
	const keys, waiting = 1000, 5000
	events := make([]core.Event, waiting)
	for i := range events {
		events[i] = core.Event{Type: "Tested", Key: fmt.Sprint(i % keys)}
	}
	o.StartRelay(core.RelayConfig{Routes: routes})
	o.WaitStatus(o.Enqueue(routes, slices.Repeat([]core.Event{{Type: "Tested", Key: "w"}}, 10)...)[9], "PUBLISHED")

	client, err := ops.New(o.URL, ops.Config{})
	require.NoError(t, err)
	defer client.Close()
	route, audit := ops.Target{Route: "events"}, ops.Audit{Actor: "test", Reason: "more partitions"}
	_, err = client.Pause(t.Context(), route, audit)
	require.NoError(t, err)
	topic.Grow(6)
	pause()
	o.Enqueue(routes, events...)
	_, err = client.Resume(t.Context(), route, audit)
	require.NoError(t, err)

	testenv.Eventually(t, "the backlog to be sent", func() bool { return topic.Len() >= 10+waiting })
	split, used := placesOf(topic)
	require.Zero(t, split)
	require.Equal(t, 6, used)
}

func TestBrokerKilledTwiceInMidStream(t *testing.T) {
	t.Parallel()
	broker := testenv.StartKafka(t)
	topic := kafkatest.NewTopic(t, broker.Brokers, 4)
	o, routes := outboxtest.New(t), routeTo(t, topic)
	routes[0].Retry.MaxAttempts = 1 // An outage must use no attempt.
	ledger := ledgertest.New(t, o)
	o.StartRelay(core.RelayConfig{Routes: routes})
	ledger.Consume(newSource(t, topic), newSource(t, topic))

	stop := ledger.Write(routes, 4)
	for range 2 {
		ledger.AwaitMore(100)
		broker.Kill()
		broker.Start()
	}
	ledger.AwaitMore(100)
	committed := stop()

	ledger.RequireExact()
	testenv.Eventually(t, "every event to be published", func() bool { return countStatus(t, o, "PUBLISHED") == committed })
}
