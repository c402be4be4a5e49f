package watermill_test

import (
	"database/sql"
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

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/watermill"
)

func TestARouterWithoutItsDatabaseHandsOver(t *testing.T) {
	t.Parallel()
	kafka := func(t *testing.T) (broker, func() message.Subscriber) {
		topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 2)
		return onKafka(t, topic), func() message.Subscriber {
			config := wmkafka.DefaultSaramaSubscriberConfig()
			config.Consumer.Offsets.Initial = sarama.OffsetOldest
			return must(wmkafka.NewSubscriber(wmkafka.SubscriberConfig{
				Brokers: topic.Brokers, ConsumerGroup: topic.Name, Unmarshaler: wmkafka.DefaultMarshaler{}, OverwriteSaramaConfig: config,
			}, wm.NopLogger{}))
		}
	}
	rabbitMQ := func(t *testing.T) (broker, func() message.Subscriber) {
		return onRabbitMQ(t), func() message.Subscriber {
			return must(wmamqp.NewSubscriber(wmamqp.NewDurablePubSubConfig(testenv.AMQPURL(t), wmamqp.GenerateQueueNameTopicName), wm.NopLogger{}))
		}
	}
	for name, tt := range map[string]struct {
		open   func(*testing.T) (broker, func() message.Subscriber)
		yields bool
	}{
		"Kafka":                    {kafka, true},
		"RabbitMQ":                 {rabbitMQ, true},
		"RabbitMQ, by nacks alone": {rabbitMQ, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			b, newSubscriber := tt.open(t)
			start := func(url string) (stop func()) {
				once := must(watermill.NewMiddleware(inbox.SQL(testenv.Open(t, "pgx", url)),
					watermill.MiddlewareConfig{Inbox: inbox.Config{Name: "billing", Logger: testenv.Logger(t)}}))
				router, subscriber := must(message.NewRouter(message.RouterConfig{}, wm.NopLogger{})), newSubscriber()
				if tt.yields {
					subscriber = once.Subscriber(subscriber)
				}
				router.AddConsumerHandler("billing", b.topic, subscriber, func(msg *message.Message) error {
					tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
					_, err := tx.ExecContext(msg.Context(), inboxtest.EffectSQL, msg.UUID)
					return err
				}).AddMiddleware(once.Wrap)
				stopInbox, stopRouter := testenv.Background(t, once.Run), testenv.Background(t, router.Run)
				<-router.Running()
				return func() {
					stopRouter()
					stopInbox()
					require.NoError(t, subscriber.Close())
				}
			}
			publish := func(id string) {
				require.NoError(t, b.publisher.Publish(b.topic, newMessage(id, "{}", "ce_partitionkey", id)))
			}
			network, url := proxy.ForURL(t, db.URL)
			defer start(url)()
			publish("first")
			db.WaitCount(1, "effect")

			network.Cut()
			cut := time.Now()
			publish("0")
			stopOther := start(db.URL)
			db.WaitCount(2, "effect")
			n := 1
			for ; tt.yields && n < 20; n++ {
				publish(strconv.Itoa(n))
			}
			db.WaitCount(1+n, "effect")
			t.Log("handed over after", time.Since(cut))

			stopOther()
			network.Restore()
			publish("last")
			db.WaitStatus("last", "PROCESSED")
			assert.Len(t, db.Effects(), n+2)
		})
	}
}
