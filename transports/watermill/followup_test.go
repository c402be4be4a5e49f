package watermill_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/watermill"
)

func TestGeneratedUUIDsBecomeFollowUpIDs(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	incoming := wm.NewUUID()
	publish, _ := runRouter(t, db.URL, func(msg *message.Message) (out []*message.Message, err error) {
		for _, id := range []string{incoming, "invoice-1", "", wm.NewUUID(), wm.NewULID(), wm.NewShortUUID()} {
			out = append(out, newMessage(id, `{}`))
		}
		tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
		return out, newOutbox().Publisher(msg.Context(), tx).Publish("audit", newMessage(wm.NewUUID(), `{}`))
	})
	restoreAndReplay := func() []string {
		testenv.Exec(t, db.URL, `SET postern.forget = on; DELETE FROM postern.inbox_event; DELETE FROM postern.outbox`)
		publish(newMessage(incoming, `{}`))
		return db.Strings(`SELECT id FROM postern.outbox ORDER BY position`)
	}
	first := restoreAndReplay()
	require.Len(t, first, 7)
	assert.Equal(t, []string{incoming, "invoice-1"}, first[1:3], "ids that come again are kept")
	assert.Equal(t, first, restoreAndReplay())
}

func outboxWith(generated watermill.GeneratedUUIDs) *watermill.Outbox {
	return must(watermill.NewOutbox(watermill.OutboxConfig{
		Writer: core.WriterConfig{Source: "shop", Routes: []core.Route{{Name: "out"}}}, GeneratedUUIDs: generated,
	}))
}

// storeAndPublish runs a handler that stores a UUID and then publishes under it. It
// returns a function that has the inbox forget, and then delivers one message.
func storeAndPublish(t *testing.T, url string, outbox *watermill.Outbox, uuid func(context.Context) string) (deliver func()) {
	publish, _ := runRouter(t, url, func(msg *message.Message) ([]*message.Message, error) {
		ctx := msg.Context()
		tx, _ := watermill.TxFrom[*sql.Tx](ctx)
		invoice := newMessage(uuid(ctx), `{}`)
		_, err := tx.ExecContext(ctx, `INSERT INTO effect (label) VALUES ($1)`, invoice.UUID)
		return nil, errors.Join(err, outbox.Publisher(ctx, tx).Publish("invoices", invoice))
	})
	return func() {
		testenv.Exec(t, url, `SET postern.forget = on; DELETE FROM postern.inbox_event; DELETE FROM effect`)
		publish(newMessage("1", `{}`))
	}
}

func TestGeneratedUUIDIsNeverReplacedUnasked(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	_, err := watermill.NewMiddleware(inbox.SQL(testenv.Open(t, "pgx", db.URL)), watermill.MiddlewareConfig{
		Inbox: inbox.Config{Name: "c"}, Outbox: outboxWith(0), PublishTopic: "invoices",
	})
	assert.ErrorContains(t, err, "GeneratedUUIDs")

	storeAndPublish(t, db.URL, outboxWith(0), func(context.Context) string { return wm.NewUUID() })()
	assert.Empty(t, db.Strings(`SELECT id FROM postern.outbox UNION SELECT label FROM effect`))
	assert.Equal(t, []string{"true"}, db.Strings(`SELECT (last_error_message LIKE '%GeneratedUUIDs%')::text FROM postern.inbox_parked`))
}

func TestKeptUUIDIsSentAsGiven(t *testing.T) {
	t.Parallel()
	db, uuid := inboxtest.New(t), wm.NewUUID()
	storeAndPublish(t, db.URL, outboxWith(watermill.KeepUUIDs), func(context.Context) string { return uuid })()
	assert.Equal(t, []string{uuid}, db.Strings(`SELECT id FROM postern.outbox`))
}

func TestNewUUIDCanBeStoredAndIsSafeToRepeat(t *testing.T) {
	t.Parallel()
	for _, generated := range []watermill.GeneratedUUIDs{0, watermill.KeepUUIDs, watermill.ReplaceUUIDs} {
		db, outbox := inboxtest.New(t), outboxWith(generated)
		assert.NotEqual(t, outbox.NewUUID(t.Context(), "Invoiced"), outbox.NewUUID(t.Context(), "Invoiced"), "outside a handler")
		deliver := storeAndPublish(t, db.URL, outbox, func(ctx context.Context) string { return outbox.NewUUID(ctx, "Invoiced") })
		deliver()
		stored := db.Strings(`SELECT label FROM effect`)
		require.Len(t, stored, 1)
		for _, lose := range []string{`SELECT`, `DELETE FROM postern.outbox`} {
			db.Exec(lose)
			deliver()
			assert.Equal(t, stored, db.Strings(`SELECT label FROM effect`))
			assert.Equal(t, stored, db.Strings(`SELECT id FROM postern.outbox`))
		}
	}
}

func TestNewUUIDGoesToEachTopic(t *testing.T) {
	t.Parallel()
	db, outbox := inboxtest.New(t), outboxWith(watermill.ReplaceUUIDs)
	publish, _ := runRouter(t, db.URL, func(msg *message.Message) ([]*message.Message, error) {
		tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
		out := newMessage(outbox.NewUUID(msg.Context(), "Invoiced"), `{}`)
		return []*message.Message{out}, outbox.Publisher(msg.Context(), tx).Publish("audit", out)
	})
	publish(newMessage("1", `{}`))
	assert.Equal(t, []string{"audit", "invoices"}, db.Strings(`SELECT topic FROM postern.outbox ORDER BY position`))
}
