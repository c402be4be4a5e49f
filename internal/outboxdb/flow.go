package outboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
)

// arrivalSample is the most rows that ArrivalRate reads.
const arrivalSample = 5000

// ArrivalRate returns the events per second that keep arriving on a route. It takes the
// middle one of the rates in three parts of the window, or the last if that is lower, so
// that one burst does not pass for a flow.
func ArrivalRate(tx *bounded.Tx, route string) (float64, error) {
	return bounded.Value[float64](tx, `
		WITH newest AS MATERIALIZED (
			SELECT route, available_at, greatest(extract(epoch FROM now() - created_at)::float8, 0) AS age
			FROM @schema@.outbox ORDER BY position DESC LIMIT @most::integer
		), part AS MATERIALIZED (
			SELECT greatest(least(@seconds::float8, CASE WHEN count(*) = @most::integer THEN max(age) END), 0.01) / 3 AS seconds FROM newest
		), rates AS (
			SELECT i, (SELECT count(*) FROM newest WHERE route = @route AND (available_at > now()) IS NOT TRUE AND floor(age / seconds) = i) / seconds AS rate
			FROM part, generate_series(0, 2) i)
		SELECT least(percentile_disc(0.5) WITHIN GROUP (ORDER BY rate), min(rate) FILTER (WHERE i = 0)) FROM rates`,
		bounded.Args{"route": route, "most": arrivalSample, "seconds": stall.RateWindow.Seconds()})
}

// DueRetries counts a route's FAILED events whose time has come, and says when the first's did.
func DueRetries(tx *bounded.Tx, route string) (n int64, since *time.Time, err error) {
	err = tx.Row(`SELECT count(*), min(next_attempt_at) FROM (
			SELECT status, next_attempt_at FROM @schema@.outbox_parked WHERE route = @route AND next_attempt_at <= now() OFFSET 0) p
		WHERE status = 'FAILED'`, bounded.Args{"route": route}).Scan(&n, &since)
	return n, since, err
}

// HeldByFailures counts the events that wait behind a DEAD one, or behind a FAILED one that
// is not due. It gives up if they are many.
func HeldByFailures(tx *bounded.Tx, route string) (n int64, known bool, err error) {
	const most = 10_000
	var seen int64
	err = tx.Row(`SELECT count(*), count(*) FILTER (WHERE status = 'HELD') FROM (
			SELECT h.status FROM @schema@.outbox_parked p, LATERAL (
				SELECT status FROM @schema@.outbox_parked h
				WHERE h.route = p.route AND h.partition_key = p.partition_key AND h.line >= p.line OFFSET 0) h
			WHERE p.route = @route AND (p.status = 'DEAD' OR p.status = 'FAILED' AND p.next_attempt_at > now()) LIMIT @most) h`,
		bounded.Args{"route": route, "most": most}).Scan(&seen, &n)
	return n, seen < most, err
}
