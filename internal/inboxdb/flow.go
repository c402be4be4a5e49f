package inboxdb

import (
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
)

// Rates are a consumer's recent ones, in messages per second.
type Rates struct {
	// Unparked is the part of Finished that had been waiting. Parked counts those that wait still.
	Finished, Unparked, Parked float64
}

// ReadRates measures from the first of a consumer's last 1,000 messages in [stall.RateWindow].
func ReadRates(tx *bounded.Tx, consumer string) (r Rates, err error) {
	err = tx.Row(`
		WITH latest AS MATERIALIZED (
			SELECT processed_at, received_at FROM @schema@.inbox_event
			WHERE consumer = @consumer AND processed_at > now() - @window::interval ORDER BY processed_at DESC LIMIT @most::integer
		), span AS MATERIALIZED (
			SELECT start, greatest(extract(epoch FROM now() - start)::float8, least_seconds) AS seconds FROM (
				SELECT CASE WHEN min(processed_at) < max(processed_at) THEN min(processed_at) ELSE now() - @window::interval END AS start,
				       CASE WHEN count(*) = @most::integer THEN 0.01 ELSE 1 END AS least_seconds FROM latest) s)
		SELECT (SELECT count(*) FROM latest WHERE processed_at > start) / seconds,
		       (SELECT count(*) FROM latest WHERE processed_at > start AND received_at < start) / seconds,
		       (SELECT count(*) FROM @schema@.inbox_parked WHERE parked_at > start AND (consumer = @consumer AND status = 'HELD') IS TRUE) / seconds
		FROM span`, bounded.Args{"consumer": consumer, "window": stall.RateWindow, "most": 1000}).Scan(&r.Finished, &r.Unparked, &r.Parked)
	return r, err
}
