package watermill_test

import (
	"database/sql"
	"testing"

	wm "github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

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
