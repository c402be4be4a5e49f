package outboxdb

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/pg"
)

const (
	// cancelledSQL is true of a row o of the log that is a cancelled timer.
	cancelledSQL = `(o.available_at IS NOT NULL AND EXISTS (
		SELECT FROM @schema@.outbox_timer t WHERE t.position = o.position AND t.cancelled_at IS NOT NULL OFFSET 0))`
	// changedSQL is true of a parked row p that does not show its timer's cancel or move yet.
	changedSQL = `EXISTS (SELECT FROM @schema@.outbox_timer_change c WHERE c.route = p.route AND c.position = p.position OFFSET 0)`
	// tellsTooLateSQL is true of a row o of the log without which a cancel would win, though o was
	// sent: another route's copy of its timer still waits.
	tellsTooLateSQL = `CASE WHEN o.available_at IS NULL THEN false ELSE (o.available_at <= o.created_at OR EXISTS (
			SELECT FROM @schema@.outbox_timer t WHERE t.position = o.position AND t.claimed_at IS NOT NULL OFFSET 0))
		AND EXISTS (
			SELECT FROM unnest(ARRAY(SELECT route FROM @schema@.outbox_route)) r (name), LATERAL (
				SELECT position FROM @schema@.outbox WHERE route = r.name AND id = o.id AND available_at > created_at OFFSET 0) other
			WHERE r.name <> o.route AND NOT EXISTS (
				SELECT FROM @schema@.outbox_timer t WHERE t.position = other.position AND coalesce(claimed_at, cancelled_at) IS NOT NULL OFFSET 0)) END`
)

// ErrPastExpiry refuses to move a timer, and leaves the transaction usable.
var ErrPastExpiry = errors.New("the time must be before the event's ExpiresAt, or it could never be sent")

// A core.Tx can only count rows, so two stand for the refusal that postern.reschedule would raise.
const rescheduleSQL = `SELECT FROM generate_series(1, coalesce(@schema@.outbox_change_timer($1::text, $2::timestamptz)::integer, 2))`

// Timers cancels and moves delayed events, in the application's transactions.
type Timers struct {
	schema             pg.Schema
	cancel, reschedule string
}

// NewTimers returns the Timers of a schema.
func NewTimers(schema pg.Schema) Timers {
	return Timers{schema, schema.SQL(`SELECT WHERE @schema@.cancel($1::text)`), schema.SQL(rescheduleSQL)}
}

// Cancel reports whether the timer will never be sent, provided that tx commits.
func (t Timers) Cancel(ctx context.Context, tx pg.Tx, id string) (bool, error) {
	cancelled, err := pg.Affects(ctx, tx, t.cancel, id)
	return cancelled, t.schema.Explain(err)
}

// Reschedule reports whether the timer has been moved, provided that tx commits.
func (t Timers) Reschedule(ctx context.Context, tx pg.Tx, id string, at time.Time) (bool, error) {
	result, err := tx.ExecContext(ctx, t.reschedule, id, storedTime(at))
	if err != nil {
		return false, t.schema.Explain(err)
	}
	rows, err := result.RowsAffected()
	if rows > 1 {
		return false, ErrPastExpiry
	}
	return rows == 1, err
}
