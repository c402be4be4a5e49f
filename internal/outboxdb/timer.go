package outboxdb

import (
	"context"
	"time"

	"github.com/postern/postern/internal/pg"
)

const (
	// cancelledSQL is true of a row o of the log that is a cancelled timer.
	cancelledSQL = `(o.available_at IS NOT NULL AND EXISTS (
		SELECT FROM @schema@.outbox_timer t WHERE t.position = o.position AND t.cancelled_at IS NOT NULL OFFSET 0))`
	// changedSQL is true of a parked row p that does not show its timer's cancel or move yet.
	changedSQL = `EXISTS (SELECT FROM @schema@.outbox_timer_change c WHERE c.route = p.route AND c.position = p.position OFFSET 0)`
)

// Timers cancels and moves delayed events, in the application's transactions.
type Timers struct {
	schema             pg.Schema
	cancel, reschedule string
}

// NewTimers returns the Timers of a schema.
func NewTimers(schema pg.Schema) Timers {
	return Timers{schema, schema.SQL(`SELECT WHERE @schema@.cancel($1::text)`), schema.SQL(`SELECT WHERE @schema@.reschedule($1::text, $2::timestamptz)`)}
}

// Cancel reports whether the timer will never be sent, provided that tx commits.
func (t Timers) Cancel(ctx context.Context, tx pg.Tx, id string) (bool, error) {
	cancelled, err := pg.Affects(ctx, tx, t.cancel, id)
	return cancelled, t.schema.Explain(err)
}

// Reschedule reports whether the timer has been moved, provided that tx commits.
func (t Timers) Reschedule(ctx context.Context, tx pg.Tx, id string, at time.Time) (bool, error) {
	moved, err := pg.Affects(ctx, tx, t.reschedule, id, storedTime(at))
	return moved, t.schema.Explain(err)
}

// The locks come in a statement of their own, so that the next sees every claim and cancel.
// Times a microsecond apart keep the order.
const (
	waitingTimersSQL = `FROM @schema@.outbox o
		WHERE available_at > created_at AND ($1::bigint = 0 OR available_at <= statement_timestamp() + $1 * interval '1 microsecond')
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_timer t WHERE t.position = o.position AND coalesce(claimed_at, cancelled_at) IS NOT NULL)
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position)`
	lockTimersSQL = `SELECT ` + waitingTimersSQL + ` ORDER BY position FOR NO KEY UPDATE`
	makeDueSQL    = `SELECT @schema@.outbox_move_timers(array_agg(position), array_agg(statement_timestamp() + n * interval '1 microsecond'), true)
		FROM (SELECT position, row_number() OVER (ORDER BY available_at, position) AS n ` + waitingTimersSQL + `) timers`
)

// MakeTimersDue makes the timers that wait due now, in their order, and returns how many it
// moved, counting each route's copy. Unless within is zero, it takes only those that are due
// in that time. It is for tests: it reads the whole log, and takes the rights of the schema's owner.
func MakeTimersDue(ctx context.Context, tx pg.Tx, schema pg.Schema, within time.Duration) (moved int64, err error) {
	if _, err = tx.ExecContext(ctx, schema.SQL(lockTimersSQL), within.Microseconds()); err == nil {
		err = pg.QueryRow(ctx, tx, schema.SQL(makeDueSQL), within.Microseconds()).Scan(&moved)
	}
	return moved, schema.Explain(err)
}
