package watermill_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

const envelope = `{"specversion":"1.0","id":"x","source":"/s","type":"T","partitionkey":"k","subject":"a","data":{"n":1}}`

func TestStructuredEventKeepsItsIDAndType(t *testing.T) {
	t.Parallel()
	var tx coretest.Tx
	publisher := newOutbox().Publisher(t.Context(), &tx)
	require.NoError(t, publisher.Publish("orders", newMessage("1", envelope, "content-type", "application/cloudevents+json", "name", "N")))
	m := tx.RequireEnqueued(t, core.Event{ID: "x", Source: "/s", Type: "T", Key: "k", ContentType: "application/cloudevents+json", Payload: []byte(envelope)})

	var sent *message.Message
	bare := must(watermill.NewTransport(publisherFunc(func(msg *message.Message) error { sent = msg; return nil }), watermill.TransportConfig{Attributes: []string{}}))
	require.Equal(t, []error{nil}, bare.Publish(t.Context(), []*core.Message{&m}))
	assert.Equal(t, "application/cloudevents+json", sent.Metadata["content-type"], "without it, the envelope would pass for the data")

	require.NoError(t, publisher.Publish("orders", newMessage("2", `[]`, "content-type", "application/cloudevents-batch+json")))
	tx.RequireEnqueued(t, core.Event{ID: "2", Type: "orders", ContentType: "application/cloudevents-batch+json", Payload: []byte(`[]`)})
	require.ErrorIs(t, publisher.Publish("orders", newMessage("3", `[]`, "content-type", "application/cloudevents+json")), core.ErrInvalid)
}

func TestExtensionSurvivesEachBroker(t *testing.T) {
	t.Parallel()
	onEachBroker(t, func(t *testing.T, b broker) {
		seen := make(chan core.Event, 8)
		db := testenv.Open(t, "pgx", migrated(t, testenv.Database(t)))
		inboxtest.Start(t, inbox.SQL(db), inbox.Config{Workers: 2}, func(_ context.Context, _ *sql.Tx, e core.Event) error {
			seen <- e
			return nil
		}, b.source)
		const subject = "Müller 50%25.pdf"
		for _, transport := range []core.Transport{b.transport, must(watermill.NewTransport(b.publisher, watermill.TransportConfig{}))} {
			for _, name := range []string{"ce_subject", "Ce-Subject", "cloudEvents:subject"} {
				m := core.Message{Topic: b.topic, Event: core.Event{ID: core.NewID(), Source: "shop", Type: "T", Headers: map[string]string{name: subject}}}
				require.Equal(t, []error{nil}, transport.Publish(t.Context(), []*core.Message{&m}))
				testenv.Eventually(t, "the event", func() bool { return len(seen) > 0 })
				assert.Equal(t, subject, (<-seen).Headers["ce_subject"], name)
			}
		}
	})
}

// topicRecorder is a publisher that tells of each message's topic.
type topicRecorder chan string

func (r topicRecorder) Publish(topic string, messages ...*message.Message) error {
	msg := messages[0]
	r <- topic + " " + msg.UUID + " " + msg.Metadata["ce_id"] + " " + msg.Metadata["ce_aggregateversion"] + msg.Metadata["_postern_copy_of"]
	return nil
}

func (topicRecorder) Close() error { return nil }

func TestOneUUIDIsSentOnEachTopic(t *testing.T) {
	t.Parallel()
	o, sent := outboxtest.New(t), make(topicRecorder, 16)
	routes := []core.Route{{Name: "out", Transport: must(watermill.NewTransport(sent, watermill.TransportConfig{}))}}
	tx := must(testenv.Open(t, "pgx", o.URL).Begin())
	defer tx.Rollback()
	for _, tx := range []core.Tx{tx, &coretest.Tx{}} {
		publisher := newOutbox(routes...).Publisher(t.Context(), tx)
		plain, versioned := newMessage("1", `{}`), newMessage("2", `{}`, "name", "Placed", "ce_aggregateid", "7", "ce_aggregateversion", "3")
		require.NoError(t, publisher.Publish("a", plain, versioned))
		require.NoError(t, publisher.Publish("b", plain, newMessage("3", `{}`), versioned))
		require.NoError(t, publisher.Publish("c", plain))
		for _, topic := range []string{"a", "b", "c"} {
			require.ErrorIs(t, publisher.Publish(topic, newMessage("4", `{}`), plain), core.ErrDuplicate, "a topic takes a UUID once")
		}
		require.ErrorIs(t, publisher.Publish("b", newMessage("3", `{}`)), core.ErrDuplicate)
	}
	require.NoError(t, tx.Commit())

	o.StartRelay(core.RelayConfig{Routes: routes})
	waitFor(t, o.URL, `SELECT bool_and(status = 'PUBLISHED') FROM postern.outbox_event`)
	var got []string
	for len(sent) > 0 {
		got = append(got, <-sent)
	}
	assert.ElementsMatch(t, []string{"a 1 1 ", "a 2 2 3", "b 1 1 ", "b 3 3 ", "b 2 2 3", "c 1 1 "}, got)
}

func TestStructuredEventIsSentOnEachTopic(t *testing.T) {
	t.Parallel()
	var tx coretest.Tx
	publisher := newOutbox(core.Route{Name: "out"}, core.Route{Name: "audit", Auxiliary: true}).Publisher(t.Context(), &tx)
	msg := newMessage("1", envelope, "content-type", "application/cloudevents+json")
	require.NoError(t, publisher.Publish("a", msg))
	require.NoError(t, publisher.Publish("b", msg))
	require.ErrorIs(t, publisher.Publish("b", msg), core.ErrDuplicate)
	var got []string
	for _, m := range tx.Messages() {
		got = append(got, m.Topic+" "+m.ID)
	}
	assert.Equal(t, []string{"a x", "audit x", "b x"}, got)
}

func TestDueTimeOfAForwardedMessageDelaysNothing(t *testing.T) {
	t.Parallel()
	var tx coretest.Tx
	due := time.Now().Add(time.Hour).Format(time.RFC3339) // by a clock that is ahead
	require.NoError(t, newOutbox().Publisher(t.Context(), &tx).Publish("orders", newMessage("1", `{}`, "ce_time", "2020-01-02T03:04:05Z", "ce_duetime", due)))
	assert.Zero(t, tx.Messages()[0].AvailableAt)
}
