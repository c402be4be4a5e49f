package watermill_test

import (
	"database/sql"
	"errors"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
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

func TestWhichIDAndUUIDAHandlersMessageHas(t *testing.T) {
	t.Parallel()
	db, uuid := inboxtest.New(t), wm.NewUUID()
	db.Exec(`INSERT INTO postern.outbox_cdc VALUES ('debezium', 'slot', 'active', 1000000)`)
	publish, _ := runRouter(t, db.URL, func(msg *message.Message) (_ []*message.Message, err error) {
		tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
		send := func(route core.Route, metadata ...string) {
			err = errors.Join(err, newOutbox(route).Publisher(msg.Context(), tx).Publish("t", newMessage(uuid, `{}`, metadata...)))
		}
		send(core.Route{Name: "plain"})
		send(core.Route{Name: "bare", Reshape: func(m *core.Message) error { m.Headers = nil; return nil }})
		send(core.Route{Name: "renamed", Reshape: func(m *core.Message) error { m.ID = "other"; return nil }})
		send(core.Route{Name: "chosen"}, "ce_id", uuid, "_postern_watermill_uuid", "copied from another")
		refused := newOutbox(core.Route{Name: "debezium"}).Publisher(msg.Context(), tx).Publish("t", newMessage(uuid, `{}`))
		assert.ErrorContains(t, refused, "leave the UUID empty")
		send(core.Route{Name: "debezium"}, "ce_id", uuid)
		return nil, err
	})
	publish(newMessage("1", `{}`))
	own := `{"_postern_watermill_uuid":"` + uuid + `"}`
	assert.Equal(t, []string{"plain follow-up " + own, "bare follow-up " + own, "renamed other", "chosen " + uuid, "debezium " + uuid},
		db.Strings(`SELECT concat_ws(' ', route, CASE WHEN id LIKE '________-____-7%' THEN 'follow-up' ELSE id END, headers)
			FROM postern.outbox ORDER BY position`))
}
