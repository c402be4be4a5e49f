package watermill_test

import (
	"testing"

	"github.com/IBM/sarama"
	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

func TestClientsThatLoseMessagesAreRefused(t *testing.T) {
	t.Parallel()
	brokers, url := testenv.KafkaBrokers(t), testenv.AMQPURL(t)
	waitForAll := wmkafka.DefaultSaramaSyncPublisherConfig()
	waitForAll.Producer.RequiredAcks = sarama.WaitForAll
	durable := wmamqp.NewDurableQueueConfig(url)
	durable.Consume.NoRequeueOnNack = true
	transient := wmamqp.NewNonDurableQueueConfig(url)
	transient.Publish.ConfirmDelivery = true

	for want, publisher := range map[string]message.Publisher{
		"WaitForAll": must(wmkafka.NewPublisher(wmkafka.PublisherConfig{Brokers: brokers, Marshaler: wmkafka.NewWithPartitioningMarshaler(watermill.PartitionKey)}, nil)),
		"NewWithPartitioningMarshaler": must(wmkafka.NewPublisher(
			wmkafka.PublisherConfig{Brokers: brokers, Marshaler: &wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: waitForAll}, nil)),
		"ConfirmDelivery":           must(wmamqp.NewPublisher(durable, wm.NopLogger{})),
		"NotPersistentDeliveryMode": must(wmamqp.NewPublisher(transient, wm.NopLogger{})),
	} {
		decorated := must(message.MessageTransformPublisherDecorator(func(*message.Message) {})(closing(t, publisher)))
		for _, p := range []message.Publisher{publisher, decorated} {
			_, err := watermill.NewTransport(p, watermill.TransportConfig{})
			assert.ErrorContains(t, err, want)
		}
	}
	queueOfType := func(kind string) message.Subscriber {
		config := wmamqp.NewDurableQueueConfig(url)
		config.Queue.Arguments = map[string]any{"x-queue-type": kind}
		return must(wmamqp.NewSubscriber(config, wm.NopLogger{}))
	}
	_, err := watermill.NewSource(closing(t, queueOfType("classic")), watermill.SourceConfig{Topics: []string{"orders"}})
	assert.NoError(t, err)
	for want, subscriber := range map[string]message.Subscriber{
		"a quorum queue":  queueOfType("quorum"),
		"a stream":        queueOfType("stream"),
		"OffsetOldest":    must(wmkafka.NewSubscriber(wmkafka.SubscriberConfig{Brokers: brokers, Unmarshaler: wmkafka.DefaultMarshaler{}}, wm.NopLogger{})),
		"NoRequeueOnNack": must(wmamqp.NewSubscriber(durable, wm.NopLogger{})),
	} {
		decorated := must(message.MessageTransformSubscriberDecorator(func(*message.Message) {})(closing(t, subscriber)))
		for _, s := range []message.Subscriber{subscriber, decorated} {
			_, err := watermill.NewSource(s, watermill.SourceConfig{Topics: []string{"orders"}})
			assert.ErrorContains(t, err, want)
		}
	}
}

func TestEnqueueRefusesWhatTheKafkaPublisherWould(t *testing.T) {
	t.Parallel()
	publisher := closing(t, must(kafkaPublisher(testenv.KafkaBrokers(t))))
	enqueue := func(p message.Publisher, size int) error {
		route := core.Route{Name: "out", Transport: must(watermill.NewTransport(p, watermill.TransportConfig{}))}
		return newOutbox(route).Publisher(t.Context(), &coretest.Tx{}).Publish("orders", message.NewMessage("1", make([]byte, size)))
	}
	assert.NoError(t, enqueue(publisher, 900_000))
	assert.ErrorIs(t, enqueue(publisher, 2_000_000), core.ErrInvalid)
	shrinking := must(message.MessageTransformPublisherDecorator(func(m *message.Message) { m.Payload = nil })(publisher))
	assert.NoError(t, enqueue(shrinking, 2_000_000))
}

// The bridge counts a record's size without linking Sarama, whose own count is the reference.
func TestKafkaSizeLimitIsSaramas(t *testing.T) {
	t.Parallel()
	m := &core.Message{Event: core.Event{ID: "1", Source: "shop", Type: "T", Key: "order-1", Headers: map[string]string{"name": "T"}}}
	var room int
	measure := publisherFunc(func(msg *message.Message) error {
		record, err := wmkafka.NewWithPartitioningMarshaler(watermill.PartitionKey).Marshal("orders", msg)
		room = wmkafka.DefaultSaramaSyncPublisherConfig().Producer.MaxMessageBytes - record.ByteSize(2)
		return err
	})
	require.Equal(t, []error{nil}, must(watermill.NewTransport(measure, watermill.TransportConfig{})).Publish(t.Context(), []*core.Message{m}))

	check := must(watermill.NewTransport(closing(t, must(kafkaPublisher(testenv.KafkaBrokers(t)))), watermill.TransportConfig{})).Traits().Check
	m.Payload = make([]byte, room)
	assert.NoError(t, check(m))
	m.Payload = append(m.Payload, 0)
	assert.ErrorContains(t, check(m), "MaxMessageBytes")
}
