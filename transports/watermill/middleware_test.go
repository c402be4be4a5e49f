package watermill_test

import (
	"database/sql"
	"errors"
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

func newMiddleware(t *testing.T, url string) *watermill.Middleware {
	return must(watermill.NewMiddleware(inbox.SQL(open(t, url)), watermill.MiddlewareConfig{
		Inbox: inbox.Config{
			Name: "billing", Workers: 2, Logger: testenv.Logger(t),
			Retry: core.RetryPolicy{Backoff: []time.Duration{50 * time.Millisecond}},
		},
		Outbox: newOutbox(), PublishTopic: "invoices",
	}))
}

// runRouter returns a function that publishes and waits for the acknowledgement.
func runRouter(t *testing.T, url string, handler message.HandlerFunc) (publish func(*message.Message), stop func()) {
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, wm.NopLogger{})
	router, once := must(message.NewRouter(message.RouterConfig{}, wm.NopLogger{})), newMiddleware(t, url)
	unused := publisherFunc(func(*message.Message) error {
		t.Error("the router published outside the transaction")
		return nil
	})
	router.AddHandler("billing", "orders", channel, "invoices", unused, handler).AddMiddleware(once.Wrap)
	stopInbox, stopRouter := start(t, once.Run), start(t, router.Run)
	<-router.Running()
	return func(msg *message.Message) { require.NoError(t, channel.Publish("orders", msg)) }, func() { stopRouter(); stopInbox() }
}

// bill leaves an effect, and returns a message with all of its cause's metadata.
func bill(msg *message.Message) ([]*message.Message, error) {
	tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
	_, err := tx.ExecContext(msg.Context(), `INSERT INTO effect (id) VALUES ($1)`, msg.UUID+msg.Metadata["note"])
	out := msg.Copy()
	out.UUID = wm.NewUUID()
	return []*message.Message{out}, err
}

func TestReturnedMessagesAreEnqueuedOnceWithTheEffect(t *testing.T) {
	t.Parallel()
	url := migrated(t, testenv.Database(t))
	publish, _ := runRouter(t, url, bill)
	for range 3 {
		publish(newMessage("1", `{}`, "ce_id", "1", "ce_source", "other", "ce_type", "Placed", "ce_tenantid", "acme"))
	}
	assert.Equal(t, []string{"1"}, column(t, url, `SELECT id FROM effect`))
	assert.Equal(t, []string{"invoices invoices shop acme 1"},
		column(t, url, `SELECT concat_ws(' ', topic, event_type, source, tenant_id, causation_id) FROM postern.outbox`))
}

func TestParkedMessageIsRetriedWithoutTheBroker(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*message.Message) error{
		"an error after an early Ack": func(msg *message.Message) error { msg.Ack(); return errors.New("no") },
		"a Nack":                      func(msg *message.Message) error { msg.Nack(); return nil },
		"a panic":                     func(*message.Message) error { panic("bug") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := migrated(t, testenv.Database(t))
			publish, stop := runRouter(t, url, func(msg *message.Message) ([]*message.Message, error) {
				out, err := bill(msg)
				return out, errors.Join(err, fail(msg))
			})
			publish(newMessage("1", `{}`, "note", " kept"))
			assert.Equal(t, []string{"FAILED"}, column(t, url, `SELECT status FROM postern.inbox_event`), "stored before the ack")
			stop()
			assert.Empty(t, column(t, url, `SELECT id FROM effect UNION SELECT id FROM postern.outbox`))

			runRouter(t, url, bill)
			waitFor(t, url, `SELECT status = 'PROCESSED' FROM postern.inbox_event`)
			assert.Equal(t, []string{"1 kept"}, column(t, url, `SELECT id FROM effect`))
			assert.Equal(t, []string{"invoices"}, column(t, url, `SELECT topic FROM postern.outbox`))
		})
	}
}

func TestReturnedMessagesAreNeverDropped(t *testing.T) {
	t.Parallel()
	url := migrated(t, testenv.Database(t))
	once := must(watermill.NewMiddleware(inbox.SQL(open(t, url)), watermill.MiddlewareConfig{Inbox: inbox.Config{Name: "c", Logger: testenv.Logger(t)}}))
	handler := once.Wrap(bill)
	start(t, once.Run)
	assert.Empty(t, must(handler(newMessage("1", `{}`))))
	assert.Empty(t, column(t, url, `SELECT id FROM effect`))
	assert.Equal(t, []string{"the handler returned messages, but MiddlewareConfig has no Outbox"},
		column(t, url, `SELECT last_error_message FROM postern.inbox_parked`))
}

func TestMiddlewareRefusesASecondHandler(t *testing.T) {
	t.Parallel()
	once := newMiddleware(t, migrated(t, testenv.Database(t)))
	first := once.Wrap(bill)
	once.Wrap(bill)
	require.ErrorContains(t, once.Run(t.Context()), "added to two handlers")
	_, err := first(newMessage("1", `{}`))
	require.ErrorContains(t, err, "added to two handlers")
}
