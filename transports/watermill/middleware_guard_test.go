package watermill_test

import (
	"database/sql"
	"errors"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/transports/watermill"
)

func TestEffectAndReturnedMessagesCommitTogether(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	publish, _ := runRouter(t, db.URL, func(msg *message.Message) ([]*message.Message, error) {
		out, err := bill(msg)
		tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
		switch msg.UUID {
		case "commit":
			_ = tx.Commit()
		case "role":
			_, err = tx.ExecContext(msg.Context(), `SET LOCAL ROLE pg_monitor`)
		case "skip":
			err = errors.Join(err, inbox.ErrSkip)
		}
		return out, err
	})
	for _, id := range []string{"role", "skip", "commit"} {
		publish(newMessage(id, `{}`))
	}
	assert.Equal(t, []string{"role", "skip"}, db.Strings(`SELECT label FROM effect ORDER BY 1`))
	assert.Equal(t, []string{"role", "skip"}, db.Strings(`SELECT causation_id FROM postern.outbox ORDER BY 1`))
	assert.Equal(t, []string{"transaction_ended"}, db.Strings(`SELECT last_error_code FROM postern.inbox_parked`))
}
