package inboxdb

import (
	"encoding/json"

	"github.com/postern/postern/internal/pg"
)

// Address names a consumer's inbox among those of all databases. A copy of a database has the
// same rows, and may have the same name or system identifier, but not the same server start
// and oid.
type Address struct {
	Database, Schema string
	// Consumer is its present name.
	Consumer string
}

// addressSQL is the [Address] of the consumer $1, but for its schema.
const addressSQL = `(SELECT extract(epoch FROM pg_postmaster_start_time()) || ' ' || oid FROM pg_database WHERE datname = current_database()), ` + presentName

// Reading is what a relay must know to park messages as their consumer would.
type Reading struct {
	// OwnDecode says that only the consumer can name a message.
	OwnDecode bool
	// Guarded says that an order guard is on.
	Guarded bool
	// Encoding is the client_encoding of the consumer's pool, which decides how its text is stored.
	Encoding string
}

// Describe stores how the consumer reads messages. It follows [Consumer.Heartbeat].
func (c *Consumer) Describe(tx Tx, r Reading) error {
	reading, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_consumer SET reading = ours
		FROM (SELECT $2::text::jsonb || jsonb_build_object('Encoding', pg_client_encoding())) r (ours)
		WHERE consumer = `+presentName+` AND reading IS DISTINCT FROM ours`), c.settings.Name, string(reading))
}

const bellSQL = `coalesce(pg_sequence_last_value('@schema@.inbox_bell'), 0)`

// Locate returns the consumer's address. bell is as [Consumer.Bell] returns it if a relay has
// parked messages for this consumer in the last week, and otherwise zero.
func (c *Consumer) Locate(tx Tx) (a Address, bell int64, err error) {
	a.Schema = string(c.settings.Schema)
	err = tx.QueryRow(c.sql(`SELECT `+addressSQL+`, CASE WHEN EXISTS (SELECT FROM @schema@.inbox_consumer
		WHERE consumer = `+presentName+` AND stored_at > now() - interval '7 days') THEN `+bellSQL+` ELSE 0 END`),
		c.settings.Name).Scan(&a.Database, &a.Consumer, &bell)
	return a, bell, err
}

// Bell returns a query for a number that changes after a relay has parked messages for any
// consumer. It reads no table.
func (c *Consumer) Bell(bell *int64) *pg.Query {
	return &pg.Query{SQL: c.sql(`SELECT ` + bellSQL), Dest: []any{bell}}
}

// WakeUnread makes due the next provisional message behind each early version, since it may
// prove to be the missing one.
func (c *Consumer) WakeUnread(tx Tx) error {
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_parked SET next_attempt_at = now() WHERE id = ANY (ARRAY(
		SELECT id FROM @schema@.inbox_parked WHERE id = ANY (ARRAY(
			SELECT @schema@.inbox_next_unread(id) FROM @schema@.inbox_parked WHERE consumer = `+presentName+` AND early_since IS NOT NULL))
		AND status = 'HELD' AND next_attempt_at IS NULL FOR UPDATE SKIP LOCKED))`), c.settings.Name)
}

// TakeUnread locks a message that is parked under a provisional id, and reports whether it is
// this transaction's to name.
func (c *Consumer) TakeUnread(tx Tx, parked int64, provisional string) (taken bool, err error) {
	err = tx.QueryRow(c.sql(`SELECT @schema@.inbox_take_unread($1::bigint, $2::text)`), parked, provisional).Scan(&taken)
	return taken, err
}

// ReplaceUnread follows [Consumer.TakeUnread], and a [Consumer.Park] under the real name. same
// says that what has that name now is this message, and no conflict. If it stays, it has that
// name and its old place. Otherwise next is as in [Consumer.Resume].
func (c *Consumer) ReplaceUnread(tx Tx, parked int64, name Name, same bool) (stays bool, next []DueMessage, err error) {
	next, err = scanJSON[DueMessage](tx.QueryRow(c.sql(`SELECT (SELECT `+dueListSQL+` FROM @schema@.inbox_runs(ARRAY[next_id], 1, 1) m), stays
		FROM @schema@.inbox_replace_unread($1::bigint, $2::text, $3::text, $4::boolean)`), parked, name.Source, name.ID, same), &stays)
	return stays, next, err
}
