package inboxdb

import (
	"time"
)

// Content is a message as it is stored whole. A nil Body differs from an empty one.
type Content struct {
	// Envelope is all but the body, as JSON.
	Envelope string
	Body     []byte
}

// Parking is the state that a message is parked in.
type Parking struct {
	// Status is FAILED, DEAD, HELD or SCHEDULED.
	Status string
	// Counted says that it uses an attempt.
	Counted bool
	// Due is zero if no time makes it due.
	Due           time.Time
	Code, Message string
}

func (p Parking) args() []any {
	var wait string
	if !p.Due.IsZero() {
		wait = interval(time.Until(p.Due))
	}
	attempts := 0
	if p.Counted {
		attempts = 1
	}
	return []any{p.Status, wait, attempts, p.Code, p.Message}
}

// Park stores a message that has no record. If it has one by now, or nothing holds
// it any more, the verdict is that of an admission.
func (c *Consumer) Park(tx Tx, a *Arrival, content Content, p Parking) (Verdict, error) {
	args := []any{a.record(c.settings.Name), timestamp(a.Dating.at), a.Dating.fixed, content.Envelope, bytea(content.Body)}
	return scanVerdict(tx.QueryRow(c.sql(`SELECT @schema@.inbox_park_at($1::text::@schema@.inbox_arrival,
		nullif($2::text, '')::timestamptz, $3::boolean, $4::text::jsonb, $5::bytea,
		$6::text, nullif($7::text, '')::interval, $8::integer, nullif($9::text, ''), nullif($10::text, ''), @hold_early@)`),
		append(args, p.args()...)...))
}

// Repark changes a parked message's state, and reports whether it was still parked. A
// state that uses no attempt may have been decided on seconds ago, so it leaves alone a
// message that is no longer due: another instance may have found that one DEAD.
func (c *Consumer) Repark(tx Tx, id int64, p Parking) (found bool, err error) {
	if !p.Counted {
		if err = c.lockKey(tx, id); err == nil {
			err = tx.QueryRow(c.sql(`SELECT EXISTS (SELECT FROM @schema@.inbox_parked
				WHERE id = $1::bigint AND (next_attempt_at <= clock_timestamp()) IS TRUE FOR UPDATE)`), id).Scan(&found)
		}
		if !found {
			return false, err
		}
	}
	return c.set(tx, id, p)
}

func (c *Consumer) set(tx Tx, id int64, p Parking) (found bool, err error) {
	err = tx.QueryRow(c.sql(`SELECT @schema@.inbox_set($1::bigint, $2::text, nullif($3::text, '')::interval,
		$4::integer, $5::text, $6::text) IS TRUE`), append([]any{id}, p.args()...)...).Scan(&found)
	return found, err
}

// lockKey locks that of a parked message.
func (c *Consumer) lockKey(tx Tx, id int64) error {
	return tx.Exec(c.sql(`SELECT @schema@.inbox_lock(consumer, @schema@.inbox_key(source_service, partition_key))
		FROM @schema@.inbox_parked WHERE id = $1::bigint`), id)
}

// conflictColumns are those of inbox_conflict that describe the message.
const conflictColumns = `source_service, event_id, payload_hash, event_type, tenant_id, aggregate_id, envelope, payload`

// KeepConflict stores a message whose verdict is [Conflict].
func (c *Consumer) KeepConflict(tx Tx, a *Arrival, content Content) error {
	return tx.Exec(c.sql(`INSERT INTO @schema@.inbox_conflict (consumer, `+conflictColumns+`)
		SELECT consumer, source, id, hash, type, tenant, aggregate_id, $2::text::jsonb, $3::bytea
		FROM unnest(ARRAY[$1::text::@schema@.inbox_arrival]) ON CONFLICT DO NOTHING`),
		a.record(c.settings.Name), content.Envelope, bytea(content.Body))
}

// Drop deletes a parked message and its record.
func (c *Consumer) Drop(tx Tx, id int64) error {
	return tx.Exec(c.sql(`WITH p AS (DELETE FROM @schema@.inbox_parked WHERE id = $1::bigint RETURNING event_id, consumer, source_service)
		DELETE FROM @schema@.inbox_event e USING p WHERE `+sameMessageSQL), id)
}

// sameMessageSQL is true of two rows, e and p, about the same message.
const sameMessageSQL = `(p.event_id, p.consumer, p.source_service) = (e.event_id, e.consumer, e.source_service)`
