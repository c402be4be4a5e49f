package inboxdb

import (
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Count counts a filter's messages. It stops at most, unless all of them are parked.
func Count(tx *bounded.Tx, f Filter, most int64) (n int64, stopped bool, err error) {
	w := f.where()
	if !f.wants(false) && len(f.IDs) == 0 && f.Type+f.Source+f.Topic+f.Tenant+f.AggregateID+f.CorrelationID+f.Cause == "" && f.Since.IsZero() && f.Until.IsZero() {
		parked := w.Another()
		parked.Among("status", f.Statuses)
		parked.Equal("consumer", f.Consumer)
		parked.Equal("last_error_code", f.ErrorCode)
		n, err = bounded.Value[int64](tx, `SELECT count(*) FROM @schema@.inbox_parked WHERE `+parked.String(), w.Args)
		return n, false, err
	}
	sources, err := candidates(tx, f, w, false)
	if len(sources) == 0 {
		return 0, false, err
	}
	for i, source := range sources {
		sources[i] = `(SELECT FROM (` + source + `) e WHERE ` + w.String() + `)`
	}
	rows := strings.Join(sources, " UNION ALL ")
	if f.wants(false) {
		rows = `SELECT FROM (` + rows + `) e LIMIT ` + strconv.FormatInt(most, 10)
	}
	n, err = bounded.Value[int64](tx, `SELECT count(*) FROM (`+rows+`) e`, w.Args)
	return n, f.wants(false) && n == most, err
}

// Horizon returns a [Filter.Horizon] that leaves a search about this many finished messages
// to go through, or zero if it has no more anyway.
func Horizon(tx *bounded.Tx, f Filter, messages int) (time.Time, error) {
	if !f.scans() {
		return time.Time{}, nil
	}
	consumers, err := f.consumers(tx)
	if len(consumers) == 0 {
		return time.Time{}, err
	}
	return bounded.Value[time.Time](tx, `
		SELECT coalesce(max(e.processed_at), '0001-01-01Z') FROM unnest(@consumers::text[]) c (name) CROSS JOIN LATERAL (
			SELECT e.processed_at FROM @schema@.inbox_event e WHERE e.consumer = c.name AND e.processed_at >= @since::timestamptz
			ORDER BY e.processed_at DESC OFFSET @each::integer LIMIT 1) e`,
		bounded.Args{"consumers": consumers, "since": f.Since, "each": messages / len(consumers)})
}

// Behind counts the messages that wait behind one in its key's line.
func Behind(tx *bounded.Tx, ref Ref) (int64, error) {
	return bounded.Value[int64](tx, `
		SELECT count(*) FROM (SELECT * FROM @schema@.inbox_parked p WHERE `+amongRefsSQL+`) p JOIN @schema@.inbox_parked b
		  ON @schema@.inbox_key(b.source_service, b.partition_key) = @schema@.inbox_key(p.source_service, p.partition_key)
		 AND b.consumer = p.consumer AND b.line >= p.line
		WHERE (b.line, b.aggregate_version IS NULL, coalesce(b.aggregate_version, 0), b.id)
		    > (p.line, p.aggregate_version IS NULL, coalesce(p.aggregate_version, 0), p.id)`, refArgs(ref))
}

// ErrorCodes returns those of the FAILED and DEAD messages.
func ErrorCodes(tx *bounded.Tx) ([]string, error) {
	return bounded.Values[string](tx, `SELECT DISTINCT coalesce(last_error_code, '') FROM @schema@.inbox_parked WHERE status IN ('FAILED', 'DEAD')`, nil)
}
