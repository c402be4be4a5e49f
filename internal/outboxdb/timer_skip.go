package outboxdb

import (
	"context"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// The locks come in a statement of their own, so that the next sees every claim and cancel.
// Times a microsecond apart keep the order.
const (
	waitingTimersSQL = `FROM @schema@.outbox o
		WHERE available_at > created_at
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_timer t WHERE t.position = o.position AND coalesce(claimed_at, cancelled_at) IS NOT NULL)
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position)`
	chosenTimersSQL = waitingTimersSQL + `
		  AND ($1::bigint = 0 OR available_at <= statement_timestamp() + $1 * interval '1 microsecond')
		  AND ($2::bigint[] IS NULL OR position = ANY ($2))`
	lockTimersSQL = `SELECT ` + chosenTimersSQL + ` ORDER BY position FOR NO KEY UPDATE`
	makeDueSQL    = `SELECT @schema@.outbox_move_timers(array_agg(position), array_agg(statement_timestamp() + n * interval '1 microsecond'), true)
		FROM (SELECT position, row_number() OVER (ORDER BY available_at, position) AS n ` + chosenTimersSQL + `) timers`
)

// MakeTimersDue makes the timers that wait due now, in their order, and returns how many it
// moved, counting each route's copy. Unless within is zero, it takes only those that are due
// in that time, and given positions, only those. It is for tests: it reads the whole log, and
// takes the rights of the schema's owner.
func MakeTimersDue(ctx context.Context, tx pg.Tx, schema pg.Schema, within time.Duration, positions ...int64) (moved int64, err error) {
	if _, err = tx.ExecContext(ctx, schema.SQL(lockTimersSQL), within.Microseconds(), positions); err == nil {
		err = pg.QueryRow(ctx, tx, schema.SQL(makeDueSQL), within.Microseconds(), positions).Scan(&moved)
	}
	return moved, schema.Explain(err)
}

// WaitingTimer is one route's copy of a timer that can still be moved.
type WaitingTimer struct {
	Position int64
	Due      time.Time
}

// WaitingTimers returns those that [MakeTimersDue] could move. It too is for tests.
func WaitingTimers(tx *bounded.Tx) ([]WaitingTimer, error) {
	return bounded.Structs[WaitingTimer](tx, `SELECT position, available_at AS due `+waitingTimersSQL, nil)
}

// ExpireIfPast has an event expire now if it would have by the time at. It is for tests.
func ExpireIfPast(tx *bounded.Tx, position int64, at time.Time) error {
	const set = ` SET expires_at = now() WHERE position = @position::bigint AND expires_at BETWEEN now() AND @at::timestamptz`
	return tx.ExecAll(bounded.Args{"position": position, "at": at}, `UPDATE @schema@.outbox`+set, `UPDATE @schema@.outbox_parked`+set)
}
