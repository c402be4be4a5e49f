package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
)

// ofMessageSQL is true of the tombstone t of a message m.
const ofMessageSQL = `t.id_hash = @schema@.inbox_digest(m.source, m.id) AND t.consumer = m.consumer`

const refsSQL = `unnest(@ids::text[], @consumers::text[], @sources::text[]) WITH ORDINALITY m (id, consumer, source, n)`

// Stories returns the past of each message, oldest step first. If the consumer was made to
// forget one, that begins with its earlier arrivals.
func Stories(tx *bounded.Tx, refs []Ref) ([][]story.Step, error) {
	return bounded.Values[[]story.Step](tx, `
		SELECT coalesce((SELECT t.history FROM @schema@.inbox_tombstone t WHERE `+ofMessageSQL+`), '[]') || coalesce((
			SELECT e.history FROM @schema@.inbox_event e WHERE (e.event_id, e.consumer, e.source_service) = (m.id, m.consumer, m.source)), '[]')
		FROM `+refsSQL+` ORDER BY m.n`, refArgs(refs...))
}

// ForgottenMessage is a message that a consumer was made to forget, and that has not come again.
type ForgottenMessage struct {
	Consumer, Source, ID string
	ReceivedAt           time.Time
}

// FindForgotten returns those of some events, whatever consumer the refs name.
func FindForgotten(tx *bounded.Tx, refs []Ref) ([]ForgottenMessage, error) {
	return bounded.Structs[ForgottenMessage](tx, `
		SELECT DISTINCT t.consumer, m.source, m.id, (t.history -> 0 ->> 'at')::timestamptz AS received_at FROM `+refsSQL+` CROSS JOIN LATERAL (
			SELECT * FROM @schema@.inbox_tombstone t WHERE t.id_hash = @schema@.inbox_digest(m.source, m.id) AND t.history IS NOT NULL OFFSET 0) t
		WHERE NOT EXISTS (SELECT FROM @schema@.inbox_event e WHERE (e.event_id, e.consumer, e.source_service) = (m.id, t.consumer, m.source) OFFSET 0)`,
		refArgs(refs...))
}

// NoteRepair adds an operation to the histories of the messages that it has just been
// applied to. That of a forgotten one is in its tombstone.
func NoteRepair(tx *bounded.Tx, refs []Ref, operation int64) error {
	const set = `SET history = @schema@.history_add(history, jsonb_build_array(
		jsonb_build_object('what', 'operation', 'at', now(), 'operation', @operation::bigint)))`
	args := refArgs(refs...)
	args["operation"] = operation
	noted, err := tx.Exec(`UPDATE @schema@.inbox_event p `+set+` WHERE `+amongRefsSQL, args)
	if err == nil && noted < int64(len(refs)) {
		_, err = tx.Exec(`UPDATE @schema@.inbox_tombstone t `+set+` FROM `+refsSQL+` WHERE `+ofMessageSQL+` AND t.permitted_id IS NOT NULL
			AND NOT EXISTS (SELECT FROM @schema@.inbox_event e WHERE (e.event_id, e.consumer, e.source_service) = (m.id, m.consumer, m.source))`, args)
	}
	return err
}
