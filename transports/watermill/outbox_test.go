package watermill_test

import (
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

func TestPublisherFollowsItsTransaction(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	pool, outbox := testenv.Open(t, "pgx", db.URL), newOutbox()

	rolledBack := must(pool.Begin())
	require.NoError(t, outbox.Publisher(t.Context(), rolledBack).Publish("orders", newMessage("0", `{}`)))
	require.NoError(t, rolledBack.Rollback())

	tx := must(pool.Begin())
	publisher := outbox.Publisher(t.Context(), tx)
	require.NoError(t, publisher.Publish("orders", newMessage("1", `{}`), newMessage("2", `{}`)))
	require.ErrorIs(t, publisher.Publish("orders", newMessage("3", `{}`), newMessage("1", `{}`)), core.ErrDuplicate)
	require.ErrorIs(t, publisher.Publish("", newMessage("3", `{}`)), core.ErrInvalid)
	require.ErrorIs(t, publisher.Publish("orders", nil), core.ErrInvalid)
	require.NoError(t, publisher.Publish("audit", newMessage("4", `{}`)))
	require.NoError(t, publisher.Close())
	require.NoError(t, tx.Commit())
	assert.Equal(t, []string{"1 orders orders", "2 orders orders", "4 audit audit"},
		db.Strings(`SELECT concat_ws(' ', id, topic, partition_key, headers) FROM postern.outbox ORDER BY position`))
}

func TestMessageGoesToASecondTopicAfterItsRouteIsRenamed(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	tx := must(testenv.Open(t, "pgx", db.URL).Begin())
	require.NoError(t, newOutbox().Publisher(t.Context(), tx).Publish("orders", newMessage("1", `{}`)))
	renamed := newOutbox(core.Route{Name: "new", Formerly: "out"}).Publisher(t.Context(), tx)
	require.ErrorIs(t, renamed.Publish("orders", newMessage("1", `{}`)), core.ErrDuplicate)
	require.NoError(t, renamed.Publish("audit", newMessage("1", `{}`)))
	require.NoError(t, tx.Commit())
	assert.Equal(t, []string{"out orders", "new audit"}, db.Strings(`SELECT route || ' ' || topic FROM postern.outbox ORDER BY position`))
}

func TestMessageBecomesAnEvent(t *testing.T) {
	t.Parallel()
	const structured = `{"specversion":"1.0","id":"x","source":"s","type":"T","data":{}}`
	for name, tt := range map[string]struct {
		msg  *message.Message
		want core.Event
	}{
		"bare":   {newMessage("1", `{}`), core.Event{ID: "1", Source: "shop", Type: "orders", Key: "orders", ContentType: "application/json"}},
		"binary": {newMessage("", "\x08\x01"), core.Event{ContentType: "application/octet-stream"}},
		"cqrs": {newMessage("1", `{}`, "name", "Placed", "correlation_id", "c"),
			core.Event{Type: "Placed", CorrelationID: "c", Headers: map[string]string{"name": "Placed", "correlation_id": "c"}}},
		"attributes": {newMessage("1", `{}`, "ce_id", "copied", "ce_type", "T", "ce_aggregateid", "7", "Content-Type", "text/plain", "traceparent", "p"),
			core.Event{ID: "1", Type: "T", Key: "7", ContentType: "text/plain", TraceParent: "p"}},
		"structured": {newMessage("1", structured, "content-type", "application/cloudevents+json"), core.Event{ID: "x", Type: "T", Payload: []byte(structured)}},
	} {
		t.Run(name, func(t *testing.T) {
			var tx coretest.Tx
			before := tt.msg.Copy()
			require.NoError(t, newOutbox().Publisher(t.Context(), &tx).Publish("orders", tt.msg))
			tx.RequireEnqueued(t, tt.want)
			assert.True(t, tt.msg.Equals(before))
		})
	}
}

func TestRoutesMatchByTopic(t *testing.T) {
	t.Parallel()
	outbox := must(watermill.NewOutbox(watermill.OutboxConfig{
		Writer: core.WriterConfig{Source: "shop", Routes: []core.Route{
			{Name: "a", Match: watermill.Topic("orders"), Topic: "ignored"},
			{Name: "b", Match: watermill.Topic("audit"), Reshape: func(m *core.Message) error { m.Topic += ".v2"; return nil }},
			{Name: "cache", Match: watermill.Topic("audit"), Auxiliary: true},
		}},
		Describe: func(_ string, msg *message.Message, e *core.Event) error {
			if e.Key = msg.Metadata["order"]; e.Key == "" {
				return core.ErrSkip
			}
			return nil
		},
	}))
	var tx coretest.Tx
	publisher, msg := outbox.Publisher(t.Context(), &tx), newMessage("1", `{}`, "order", "7")
	require.NoError(t, publisher.Publish("orders", msg, newMessage("skipped", `{}`)))
	require.NoError(t, publisher.Publish("audit", msg))
	require.ErrorIs(t, publisher.Publish("other", msg), core.ErrNoRoute)
	var got []string
	for _, m := range tx.Messages() {
		got = append(got, m.Route+" "+m.Topic+" "+m.Key)
	}
	assert.Equal(t, []string{"a orders 7", "b audit.v2 7", "cache cache 7"}, got)
}
