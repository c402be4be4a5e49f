package inboxdb

import "time"

// Attempt says how messages are about to be handled.
type Attempt struct {
	// Parked messages come from the database. One that runs Alone has the process to itself.
	Parked, Alone bool
	// Uptime is the consumer's age in this process.
	Uptime time.Duration
}

// NoteAttempts records that messages are about to be handled, in notes that outlive a
// crash. For each it returns how many crashes it has been in, or a negative number if
// it needs no note.
func (c *Consumer) NoteAttempts(tx Tx, names []Name, a Attempt) (crashes []int, err error) {
	sources, ids := nameArrays(names)
	return scanJSON[int](tx.QueryRow(c.sql(`SELECT json_agg(crashes ORDER BY n)::text FROM (
		SELECT n, @schema@.inbox_note($1::text, source, id, $4::boolean, $5::boolean, $6::text::interval) AS crashes
		FROM unnest($2::text::text[], $3::text::text[]) WITH ORDINALITY m (source, id, n) ORDER BY id, source) noted`),
		c.settings.Name, sources, ids, a.Parked, a.Alone, interval(a.Uptime)))
}

// ClearAttempts deletes notes. The transaction's commit then waits for no disk.
func (c *Consumer) ClearAttempts(tx Tx, names []Name) error {
	sources, ids := nameArrays(names)
	return tx.Exec(c.sql(`WITH cleared AS (
			DELETE FROM @schema@.inbox_attempt USING unnest($2::text::text[], $3::text::text[]) m (source, id)
			WHERE event_id = m.id AND consumer = $1::text AND source_service = m.source)
		SELECT set_config('synchronous_commit', 'off', true)`), c.settings.Name, sources, ids)
}
