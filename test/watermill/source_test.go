package watermill_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill"
	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

func TestMain(m *testing.M) {
	testenv.RunRole(inboxtest.Roles(openAMQP))
	os.Exit(m.Run())
}

// amqpConfig takes an address, which is the server's URL and a topic.
func amqpConfig(address, group string) (config wmamqp.Config, topic string) {
	url, topic, _ := strings.Cut(address, " ")
	config = wmamqp.NewDurablePubSubConfig(url, wmamqp.GenerateQueueNameTopicNameWithSuffix(group))
	config.Publish.ConfirmDelivery = true
	return config, topic
}

func openAMQP(address, group string) (inbox.Source, error) {
	config, topic := amqpConfig(address, group)
	return inbox.SourceFunc(func(ctx context.Context, deliver inbox.Deliver) error {
		subscriber, err := wmamqp.NewSubscriber(config, wm.NopLogger{})
		if err != nil {
			return err
		}
		source, err := watermill.NewSource(subscriber, watermill.SourceConfig{Topics: []string{topic}})
		if err == nil {
			err = source.Consume(ctx, deliver)
		}
		return errors.Join(err, subscriber.Close())
	}), nil
}

func TestSourceKeepsTheInboxsPromises(t *testing.T) {
	t.Parallel()
	inboxtest.Run(t, inboxtest.Broker{
		Open: openAMQP,
		Create: func(t *testing.T, groups ...string) string {
			address := testenv.AMQPURL(t) + " " + testenv.Name("watermill")
			for _, group := range groups {
				config, topic := amqpConfig(address, group)
				declare(t, config, topic)
			}
			return address
		},
		Publish: func(t *testing.T, address string, messages ...inbox.Message) {
			config, topic := amqpConfig(address, "")
			publisher := must(wmamqp.NewPublisher(config, wm.NopLogger{}))
			defer publisher.Close()
			batch := make([]*message.Message, len(messages))
			for i, m := range messages {
				batch[i] = message.NewMessage("", m.Body)
				for _, h := range m.Headers {
					batch[i].Metadata[h.Name] = h.Value
				}
			}
			require.NoError(t, publisher.Publish(topic, batch...))
		},
	})
}

// isABroker takes a typed event from a transaction to its effect, on PostgreSQL alone.
func isABroker(t *testing.T, url string) {
	db := testenv.Open(t, "pgx", url)
	subscriber := sqlSubscriber(t, db, byteaSchema, "orders")
	routes := []core.Route{{Name: "orders", Transport: must(watermill.NewTransport(sqlPublisher(db, byteaSchema), watermill.TransportConfig{}))}}
	placed := contract.Define[string]("Placed", 1)
	outbox := outboxtest.At(t, url)
	outbox.StartRelay(core.RelayConfig{Routes: routes})
	ids := outbox.Enqueue(routes,
		must(placed.Event("first", core.Event{Key: "a"})),
		core.Event{Type: "Other", Key: "a"},
		must(placed.Event("second", core.Event{Key: "a"})),
		core.Event{Type: "Placed", Version: 2, Payload: []byte(`"new"`)},
		core.Event{Type: "Placed", Payload: []byte(`7`)})

	var mux contract.Mux[pgx.Tx]
	contract.Handle(&mux, placed, func(ctx context.Context, tx pgx.Tx, _ core.Event, name string) error {
		_, err := tx.Exec(ctx, `INSERT INTO effect (id) VALUES ($1)`, name)
		return err
	})
	inboxtest.Start(t, inbox.Pgx(outbox.Pool), inbox.Config{}, mux.Dispatch, bridgeSource(t, subscriber, "orders"))
	outbox.WaitStatus(ids[0], "PUBLISHED")
	outbox.Request("replay", ids[0])
	waitFor(t, url, `SELECT count(*) = 5 AND sum(duplicate_count) > 0 FROM postern.inbox_event`)
	assert.Equal(t, []string{"first", "second"}, column(t, url, `SELECT id FROM effect ORDER BY n`))
	assert.Equal(t, []string{"PROCESSED", "SKIPPED", "PROCESSED", "FAILED unknown_version", "DEAD undecodable"}, column(t, url,
		`SELECT concat_ws(' ', e.status, last_error_code) FROM postern.inbox_event e LEFT JOIN postern.inbox_parked USING (event_id) ORDER BY event_id`))
}

// flakySubscriber fails its first subscription and ends its second.
type flakySubscriber struct {
	message.Subscriber
	calls atomic.Int32
}

func (s *flakySubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	switch s.calls.Add(1) {
	case 1:
		return nil, errors.New("down")
	case 2:
		ended := make(chan *message.Message)
		close(ended)
		return ended, nil
	}
	return s.Subscriber.Subscribe(ctx, topic)
}

func TestSourceSubscribesAgain(t *testing.T) {
	t.Parallel()
	url := migrated(t, testenv.Database(t))
	channel := closing(t, gochannel.NewGoChannel(gochannel.Config{Persistent: true}, wm.NopLogger{}))
	require.NoError(t, channel.Publish("orders", newMessage("1", `{}`)))
	consume(t, url, bridgeSource(t, &flakySubscriber{Subscriber: channel}, "orders"))
	waitFor(t, url, `SELECT count(*) = 1 FROM effect`)
}
