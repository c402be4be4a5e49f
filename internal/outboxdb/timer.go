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
