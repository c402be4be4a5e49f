package watermill_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

// bill runs a service on a new database, as after a restore, and has it handle one
// order. It returns the UUID that its handler stored, once that message is sent.
func bill(t *testing.T, to core.Transport, topic string) string {
	url, routes := migrated(t, testenv.Database(t)), []core.Route{{Name: "out", Transport: to}}
	once := must(watermill.NewMiddleware(inbox.SQL(testenv.Open(t, "pgx", url)), watermill.MiddlewareConfig{
		Inbox: inbox.Config{Name: "billing", Workers: 1, Logger: testenv.Logger(t)}, Outbox: newOutbox(routes...), PublishTopic: topic,
	}))
	orders := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, wm.NopLogger{})
	router := must(message.NewRouter(message.RouterConfig{}, wm.NopLogger{}))
	router.AddHandler("billing", "orders", orders, topic, orders, func(msg *message.Message) ([]*message.Message, error) {
		tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
		invoice := message.NewMessage(wm.NewUUID(), msg.Payload)
		_, err := tx.ExecContext(msg.Context(), `INSERT INTO effect (id) VALUES ($1)`, invoice.UUID)
		return []*message.Message{invoice}, err
	}).AddMiddleware(once.Wrap)
	relay := must(core.NewRelay(url, core.RelayConfig{Routes: routes, Logger: testenv.Logger(t)}))
	for _, run := range []func(context.Context) error{once.Run, router.Run, relay.Run} {
		defer testenv.Background(t, run)()
	}
	<-router.Running()
	require.NoError(t, orders.Publish("orders", newMessage("order-1", `{}`)))
	waitFor(t, url, `SELECT status = 'PUBLISHED' FROM postern.outbox_event`)
	return testenv.Value[string](t, url, `SELECT id FROM effect`)
}

func TestAHandlersMessageKeepsItsUUIDAndTakesEffectOnce(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, b broker) {
		bridge := must(watermill.NewTransport(b.publisher, watermill.TransportConfig{Attributes: []string{"source", "type"}}))
		stored := []string{bill(t, b.transport, b.topic), bill(t, bridge, b.topic)}

		reading, stop := context.WithCancel(t.Context())
		messages := must(b.subscriber.Subscribe(reading, b.topic))
		for _, uuid := range stored {
			select {
			case got := <-messages:
				assert.Equal(t, uuid, got.UUID)
				assert.NotContains(t, got.Metadata, "_postern_watermill_uuid")
				got.Ack()
			case <-time.After(testenv.Patience):
				t.Fatal("nothing arrived")
			}
		}
		stop()
		testenv.Eventually(t, "the subscription's end", func() bool { _, open := <-messages; return !open })

		bill(t, b.transport, b.topic) // A queue has given up the first two.
		bill(t, bridge, b.topic)
		url := migrated(t, testenv.Database(t))
		consume(t, url, b.source)
		waitFor(t, url, `SELECT sum(duplicate_count + 1) >= 2 FROM postern.inbox_event`)
		assert.Len(t, column(t, url, `SELECT id FROM effect`), 1)
	})
}
