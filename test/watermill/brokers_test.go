package watermill_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/IBM/sarama"
	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/watermill"
)

// broker is one topic, with Watermill's clients and Postern's own.
type broker struct {
	topic      string
	publisher  message.Publisher
	subscriber message.Subscriber
	transport  core.Transport
	source     inbox.Source
}

func closing[T interface{ Close() error }](t *testing.T, client T) T {
	t.Cleanup(func() { client.Close() })
	return client
}

func onKafka(t *testing.T, topic *kafkatest.Topic) broker {
	config := wmkafka.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	return broker{
		topic:     topic.Name,
		publisher: closing(t, must(kafkaPublisher(topic.Brokers))),
		subscriber: closing(t, must(wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
			Brokers: topic.Brokers, Unmarshaler: wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: config,
		}, wm.NopLogger{}))),
		transport: closing(t, must(kafka.NewTransport(kafka.TransportConfig{Brokers: topic.Brokers, SaramaPartitioning: true}))),
		source:    must(kafka.NewSource(kafka.SourceConfig{Brokers: topic.Brokers, Group: topic.Name, Topics: []string{topic.Name}})),
	}
}

// declare makes a topic's exchange and queue for the rest of the test.
func declare(t *testing.T, config wmamqp.Config, topic string) message.Subscriber {
	subscriber := closing(t, must(wmamqp.NewSubscriber(config, wm.NopLogger{})))
	require.NoError(t, subscriber.SubscribeInitialize(topic))
	t.Cleanup(func() {
		channel := must(subscriber.Connection().Channel())
		_, err := channel.QueueDelete(config.Queue.GenerateName(topic), false, false, false)
		assert.NoError(t, errors.Join(err, channel.ExchangeDelete(topic, false, false)))
	})
	return subscriber
}

func onRabbitMQ(t *testing.T) broker {
	url, topic := testenv.AMQPURL(t), testenv.Name("watermill")
	config := wmamqp.NewDurablePubSubConfig(url, wmamqp.GenerateQueueNameTopicName)
	config.Publish.ConfirmDelivery = true
	return broker{
		topic: topic, subscriber: declare(t, config, topic),
		publisher: closing(t, must(wmamqp.NewPublisher(config, wm.NopLogger{}))),
		transport: closing(t, must(rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: url}))),
		source:    must(rabbitmq.NewSource(rabbitmq.SourceConfig{URL: url, Queue: topic})),
	}
}

func onEachBroker(t *testing.T, test func(*testing.T, broker)) {
	t.Run("Kafka", func(t *testing.T) {
		t.Parallel()
		test(t, onKafka(t, kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)))
	})
	t.Run("RabbitMQ", func(t *testing.T) {
		t.Parallel()
		test(t, onRabbitMQ(t))
	})
}

// send takes a message through the outbox's rules and a transport.
func send(t *testing.T, to core.Transport, topic string, msg *message.Message) {
	var tx coretest.Tx
	require.NoError(t, newOutbox().Publisher(t.Context(), &tx).Publish(topic, msg))
	require.Equal(t, []error{nil}, to.Publish(t.Context(), []*core.Message{&tx.Messages()[0]}))
}

func TestWatermillSubscribersReadWhatPosternPublishes(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, b broker) {
		bridge := must(watermill.NewTransport(b.publisher, watermill.TransportConfig{}))
		messages := must(b.subscriber.Subscribe(t.Context(), b.topic))
		for _, transport := range []core.Transport{b.transport, bridge} {
			sent := newMessage(wm.NewUUID(), "\x00\xff", "name", "Placed", "ce_aggregateid", "7", "ce_aggregateversion", "3")
			send(t, transport, b.topic, sent)
			select {
			case got := <-messages:
				assert.Equal(t, sent.UUID, got.UUID)
				assert.Equal(t, sent.Payload, got.Payload)
				assert.Equal(t, "Placed", got.Metadata["name"])
				got.Ack()
			case <-time.After(testenv.Patience):
				t.Fatal("nothing arrived")
			}
		}
	})
}

func TestKafkaRouteKeepsSaramasPartitioning(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 7)
	b := onKafka(t, topic)
	const keys = 30
	for _, transport := range []core.Transport{b.transport, must(watermill.NewTransport(b.publisher, watermill.TransportConfig{}))} {
		for key := range keys {
			send(t, transport, b.topic, newMessage("", `{}`, "ce_partitionkey", "order-"+strconv.Itoa(key)))
		}
	}
	partitions := map[string][]int32{}
	for _, record := range topic.Records() {
		partitions[string(record.Key)] = append(partitions[string(record.Key)], record.Partition)
	}
	require.Len(t, partitions, keys)
	for key, p := range partitions {
		assert.Equal(t, []int32{p[0], p[0]}, p, key)
	}
}

func record(ctx context.Context, tx *sql.Tx, e core.Event) error {
	if string(e.Payload) == "poison" {
		return core.Permanent(errors.New("poison"))
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO effect (id) VALUES ($1)`, e.ID)
	return err
}

func consume(t *testing.T, url string, source inbox.Source) (stop func()) {
	consumer := must(inbox.New(inbox.SQL(testenv.Open(t, "pgx", url)), inbox.Config{Name: "c", DefaultSource: "shop", Workers: 2, Logger: testenv.Logger(t)}, record))
	return testenv.Background(t, func(ctx context.Context) error { return consumer.Run(ctx, source) })
}

func bridgeSource(t *testing.T, subscriber message.Subscriber, topic string) inbox.Source {
	return must(watermill.NewSource(subscriber, watermill.SourceConfig{Topics: []string{topic}, Logger: testenv.Logger(t)}))
}

func TestWatermillPublishersAreDeduplicated(t *testing.T) {
	t.Parallel()
	for _, source := range []string{"own source", "Watermill source"} {
		t.Run(source, func(t *testing.T) {
			t.Parallel()
			onEachBroker(t, func(t *testing.T, b broker) {
				url := migrated(t, testenv.Database(t))
				if source == "Watermill source" {
					b.source = bridgeSource(t, b.subscriber, b.topic)
				}
				for _, uuid := range []string{"1", "", "2", "1"} {
					require.NoError(t, b.publisher.Publish(b.topic, newMessage(uuid, `{}`)))
				}
				send(t, b.transport, b.topic, newMessage("1", `{}`)) // The producer has moved to Postern.
				consume(t, url, b.source)
				waitFor(t, url, `SELECT sum(duplicate_count) = 2 AND count(*) = 3 FROM postern.inbox_event`)
				assert.ElementsMatch(t, []string{"1", "2"}, column(t, url, `SELECT id FROM effect`))
				assert.Equal(t, []string{"DEAD", "PROCESSED", "PROCESSED"}, column(t, url, `SELECT status FROM postern.inbox_event ORDER BY 1`))
			})
		})
	}
}

func TestKafkaKeyOrdersAWatermillSubscribersMessages(t *testing.T) {
	t.Parallel()
	url, topic := migrated(t, testenv.Database(t)), kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	b := onKafka(t, topic)
	bare := must(watermill.NewTransport(b.publisher, watermill.TransportConfig{Attributes: []string{}}))
	send(t, bare, b.topic, newMessage("a1", "poison", "ce_partitionkey", "a"))
	send(t, bare, b.topic, newMessage("a2", `{}`, "ce_partitionkey", "a"))
	send(t, bare, b.topic, newMessage("b1", `{}`, "ce_partitionkey", "b"))
	consume(t, url, bridgeSource(t, b.subscriber, b.topic))
	waitFor(t, url, `SELECT count(*) = 3 FROM postern.inbox_event`)
	assert.Equal(t, []string{"DEAD", "HELD", "PROCESSED"}, column(t, url, `SELECT status FROM postern.inbox_event ORDER BY event_id`))
}

// The bridge finds these without linking watermill-kafka, whose own getters are the reference.
func TestKafkaRecordIsReadThroughAnyContext(t *testing.T) {
	t.Parallel()
	url, topic := migrated(t, testenv.Database(t)), kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 3)
	b := onKafka(t, topic)
	bare := must(watermill.NewTransport(b.publisher, watermill.TransportConfig{Attributes: []string{}}))
	const keys = 9
	for key := range keys {
		send(t, bare, b.topic, newMessage("", `{}`, "ce_partitionkey", "order-"+strconv.Itoa(key)))
	}
	once := must(watermill.NewMiddleware(inbox.SQL(testenv.Open(t, "pgx", url)), watermill.MiddlewareConfig{
		Inbox: inbox.Config{Name: "billing", Logger: testenv.Logger(t)},
	}))
	var got inbox.Message
	handler := once.Wrap(func(msg *message.Message) ([]*message.Message, error) {
		got, _ = inbox.MessageFrom(msg.Context())
		return nil, nil
	})
	testenv.Background(t, once.Run)
	testenv.Eventually(t, "the inbox to start", func() bool { return once.Ready() == nil })

	type wrapped struct{ context.Context }
	messages := must(b.subscriber.Subscribe(t.Context(), b.topic))
	for range keys {
		msg := <-messages
		key, _ := wmkafka.MessageKeyFromCtx(msg.Context())
		want := inbox.Receipt{System: "watermill", HasOffset: true}
		want.Partition, _ = wmkafka.MessagePartitionFromCtx(msg.Context())
		want.Offset, _ = wmkafka.MessagePartitionOffsetFromCtx(msg.Context())

		ctx, cancel := context.WithTimeout(wrapped{context.WithoutCancel(msg.Context())}, testenv.Patience)
		msg.SetContext(ctx)
		_, err := handler(msg)
		cancel()
		require.NoError(t, err)
		assert.Equal(t, string(key), got.Key)
		assert.Equal(t, want, got.Receipt)
		msg.Ack()
	}
}

func TestTombstonesCrossTheBridge(t *testing.T) {
	t.Parallel()
	url, topic := migrated(t, testenv.Database(t)), kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	b := onKafka(t, topic)
	batch := batchOf("r", "empty", "gone")
	batch[0].Topic, batch[1].Topic = b.topic, b.topic
	batch[1].ContentType, batch[1].Payload = core.Tombstone, []byte{}
	transport := must(watermill.NewTransport(b.publisher, watermill.TransportConfig{}))
	require.Equal(t, []error{nil, nil}, transport.Publish(t.Context(), batch))
	require.NoError(t, b.publisher.Publish(b.topic, message.NewMessage("foreign", nil)))
	null := map[string]bool{}
	for _, record := range topic.Records() {
		null[string(record.Key)] = record.Value == nil
	}
	assert.True(t, null["g"])
	assert.False(t, null["e"])

	consumer := must(inbox.New(inbox.SQL(testenv.Open(t, "pgx", url)), inbox.Config{Name: "c", DefaultSource: "shop"},
		func(ctx context.Context, tx *sql.Tx, e core.Event) error {
			if e.ContentType != core.Tombstone {
				return nil
			}
			return record(ctx, tx, e)
		}))
	source := bridgeSource(t, b.subscriber, b.topic)
	testenv.Background(t, func(ctx context.Context) error { return consumer.Run(ctx, source) })
	waitFor(t, url, `SELECT count(*) = 3 FROM postern.inbox_event WHERE status = 'PROCESSED'`)
	assert.ElementsMatch(t, []string{"gone", "foreign"}, column(t, url, `SELECT id FROM effect`))
}
