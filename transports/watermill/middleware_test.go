package watermill_test

import (
	"context"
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
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

func newMiddleware(t *testing.T, url string) *watermill.Middleware {
	return must(watermill.NewMiddleware(inbox.SQL(testenv.Open(t, "pgx", url)), watermill.MiddlewareConfig{
		Inbox: inbox.Config{
			Name: "billing", Workers: 2, Logger: testenv.Logger(t),
			Retry: core.RetryPolicy{Backoff: []time.Duration{50 * time.Millisecond}},
		},
		Outbox: newOutbox(), PublishTopic: "invoices",
	}))
}

type unusedPublisher struct{ t *testing.T }

func (p unusedPublisher) Publish(string, ...*message.Message) error {
	p.t.Error("the router published outside the transaction")
	return nil
}

func (unusedPublisher) Close() error { return nil }

// runRouter returns a function that publishes and waits for the acknowledgement.
func runRouter(t *testing.T, url string, handler message.HandlerFunc) (publish func(*message.Message), stop func()) {
	channel := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, wm.NopLogger{})
	router, once := must(message.NewRouter(message.RouterConfig{}, wm.NopLogger{})), newMiddleware(t, url)
	router.AddHandler("billing", "orders", channel, "invoices", unusedPublisher{t}, handler).AddMiddleware(once.Wrap)
	stopInbox, stopRouter := testenv.Background(t, once.Run), testenv.Background(t, router.Run)
	<-router.Running()
	return func(msg *message.Message) { require.NoError(t, channel.Publish("orders", msg)) }, func() { stopRouter(); stopInbox() }
}

// bill leaves an effect, and returns a message with all of its cause's metadata.
func bill(msg *message.Message) ([]*message.Message, error) {
	tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
	_, err := tx.ExecContext(msg.Context(), `INSERT INTO effect (label) VALUES ($1)`, msg.UUID+msg.Metadata["note"])
	out := msg.Copy()
	out.UUID = wm.NewUUID()
	return []*message.Message{out}, err
}

func TestReturnedMessagesAreEnqueuedOnceWithTheEffect(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	publish, _ := runRouter(t, db.URL, bill)
	for range 3 {
		publish(newMessage("1", `{}`, "ce_id", "1", "ce_source", "other", "ce_type", "Placed", "ce_tenantid", "acme"))
	}
	assert.Equal(t, []string{"1"}, db.Strings(`SELECT label FROM effect`))
	assert.Equal(t, []string{"invoices invoices shop acme 1"},
		db.Strings(`SELECT concat_ws(' ', topic, event_type, source, tenant_id, causation_id) FROM postern.outbox`))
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
			db := inboxtest.New(t)
			publish, stop := runRouter(t, db.URL, func(msg *message.Message) ([]*message.Message, error) {
				out, err := bill(msg)
				return out, errors.Join(err, fail(msg))
			})
			publish(newMessage("1", `{}`, "note", " kept"))
			assert.Equal(t, []string{"FAILED"}, db.Strings(`SELECT status FROM postern.inbox_event`), "stored before the ack")
			stop()
			assert.Empty(t, db.Strings(`SELECT label FROM effect UNION SELECT id FROM postern.outbox`))

			runRouter(t, db.URL, bill)
			db.WaitStatus("1", "PROCESSED")
			assert.Equal(t, []string{"1 kept"}, db.Strings(`SELECT label FROM effect`))
			assert.Equal(t, []string{"invoices"}, db.Strings(`SELECT topic FROM postern.outbox`))
		})
	}
}

func TestReturnedMessagesAreNeverDropped(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	once := must(watermill.NewMiddleware(inbox.SQL(testenv.Open(t, "pgx", db.URL)), watermill.MiddlewareConfig{Inbox: inbox.Config{Name: "c", Logger: testenv.Logger(t)}}))
	handler := once.Wrap(bill)
	testenv.Background(t, once.Run)
	assert.Empty(t, must(handler(newMessage("1", `{}`))))
	assert.Empty(t, db.Strings(`SELECT label FROM effect`))
	assert.Equal(t, []string{"the handler returned messages, but MiddlewareConfig has no Outbox"},
		db.Strings(`SELECT last_error_message FROM postern.inbox_parked`))
}

func TestMiddlewareRefusesASecondHandler(t *testing.T) {
	t.Parallel()
	once := newMiddleware(t, inboxtest.New(t).URL)
	first := once.Wrap(bill)
	once.Wrap(bill)
	require.ErrorContains(t, once.Run(t.Context()), "added to two handlers")
	_, err := first(newMessage("1", `{}`))
	require.ErrorContains(t, err, "added to two handlers")
}

func TestReturnedMessageDoesNotPoseAsItsCause(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	publish, _ := runRouter(t, db.URL, func(msg *message.Message) ([]*message.Message, error) {
		out := newMessage(core.NewID(), `{"new":true}`)
		out.Metadata = msg.Metadata
		return []*message.Message{out}, nil
	})
	publish(newMessage("1", `{}`, "cloudEvents_id", "1", "cloudEvents_source", "other", "cloudEvents_type", "Placed", "cloudEvents_tenantid", "acme"))
	publish(newMessage("2", `{"specversion":"1.0","id":"x","source":"/s","type":"T","partitionkey":"k","subject":"a","data":{"n":1}}`, "content-type", "application/cloudevents+json"))
	assert.Equal(t, []string{"shop invoices application/json acme", "shop invoices application/json"},
		db.Strings(`SELECT concat_ws(' ', source, event_type, content_type, tenant_id) FROM postern.outbox ORDER BY position`))
}

func TestMessageAcknowledgedEarlyIsHandledAndReported(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	once := newMiddleware(t, db.URL)
	handler := once.Wrap(bill)
	testenv.Background(t, once.Run)
	testenv.Eventually(t, "the inbox to start", func() bool { return once.Ready() == nil })

	msg := newMessage("1", `{}`)
	ctx, cancel := context.WithCancel(t.Context())
	msg.SetContext(ctx)
	msg.Ack() // as InstantAck does
	cancel()  // as the subscriber then does
	_, err := handler(msg)
	require.NoError(t, err)
	assert.Equal(t, []string{"1"}, db.Strings(`SELECT label FROM effect`))
	assert.ErrorContains(t, once.Ready(), "InstantAck")
}
