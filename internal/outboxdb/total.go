package outboxdb

import (
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// countedStatusSQL is the status under which [Tallies] counts a row e of outbox_event.
// Whatever is due is PENDING or PUBLISHING, a replay too.
const countedStatusSQL = `coalesce(
	CASE WHEN e.status IN ('CANCELLED', 'EXPIRED') THEN e.status END,
	(SELECT CASE WHEN p.status <> 'SCHEDULED' OR e.next_attempt_at > now() THEN p.status
	             WHEN e.status = 'PUBLISHING' THEN e.status ELSE 'PENDING' END
	 FROM @schema@.outbox_parked p WHERE p.position = e.position),
	(SELECT CASE WHEN q.due_at > now() THEN 'SCHEDULED' ELSE 'PENDING' END
	 FROM @schema@.outbox_request q WHERE q.position = e.position AND q.action = 'replay'),
	e.status)`

// CountUndelivered counts the events of a filter that is AsCounted, without the view. It
// reports false for one that can match others, or that has ids.
func CountUndelivered(tx *bounded.Tx, c Cursors, f Filter) (n int64, counted bool, err error) {
	has := func(s Status) bool { return slices.Contains(f.Statuses, s) }
	if len(f.Statuses) == 0 || slices.ContainsFunc(f.Statuses, Status.settled) || has(pending) != has(publishing) || len(f.IDs) > 0 || f.ByDelivery {
		return 0, false, nil
	}
	w := f.where()
	var counts []string
	statuses := f.Statuses
	if dimension, label, ok := f.tallied(); ok {
		stuck := slices.DeleteFunc(slices.Clone(statuses), func(s Status) bool { return !s.stuck() })
		statuses = slices.DeleteFunc(slices.Clone(statuses), Status.stuck)
		t := w.Another()
		t.Equal("route", f.Route)
		t.Equal("dimension", string(dimension))
		t.Equal("label", label)
		counts = append(counts, `(SELECT coalesce(sum(events), 0)::bigint FROM @schema@.outbox_tally
			WHERE status = ANY(`+w.Arg(names(stuck))+`::text[]) AND `+t.String()+`)`)
	}
	for _, rows := range f.undelivered(c, statuses, w) {
		counts = append(counts, `(SELECT count(*) FROM (`+rows+`) o WHERE `+w.String()+`)`)
	}
	n, err = bounded.Value[int64](tx, `SELECT `+strings.Join(counts, " + "), w.Args)
	return n, true, err
}

// tallied returns the rows of outbox_tally that count the filter's parked events, if any do.
// An empty label stands for all.
func (f Filter) tallied() (_ Dimension, label string, ok bool) {
	if f.Type+f.Source+f.Topic+f.AggregateType+f.AggregateID+f.CorrelationID+f.Cause != "" || f.NoTenant || f.NoAggregateType || !f.Since.IsZero() || !f.Until.IsZero() {
		return "", "", false
	} else if f.Tenant != "" {
		return ByTenant, f.Tenant, f.ErrorCode == ""
	}
	return ByError, f.ErrorCode, true
}

// FloorAt returns a position at or below which no event was enqueued since a time: the
// log's start, or what a route had read a minute before. That row's own time must agree,
// in case the clock has been set back.
func FloorAt(tx *bounded.Tx, c Cursors, since time.Time) (int64, error) {
	return bounded.Value[int64](tx, `
		SELECT greatest(max(k.high_water), (SELECT min(position) - 1 FROM @schema@.outbox), 0)
		FROM unnest(@routes::text[]) r (name) CROSS JOIN LATERAL (
			SELECT k.high_water FROM @schema@.outbox_checkpoint k
			WHERE @bounded::boolean AND k.route = r.name AND k.created_at < @since::timestamptz - interval '1 minute' ORDER BY k.n DESC LIMIT 1) k
		WHERE (SELECT o.created_at FROM @schema@.outbox o WHERE o.position <= k.high_water ORDER BY o.position DESC LIMIT 1) < @since::timestamptz`,
		bounded.Args{"routes": c.Names(), "since": since, "bounded": !since.IsZero()})
}

// Behind counts the events that wait behind one in its key's line.
func Behind(tx *bounded.Tx, position int64) (int64, error) {
	return bounded.Value[int64](tx, `
		SELECT count(*) FROM @schema@.outbox_parked p
		JOIN @schema@.outbox_parked b ON b.route = p.route AND b.partition_key = p.partition_key AND b.line > p.line
		WHERE p.position = @position::bigint`, bounded.Args{"position": position})
}

// ErrorCodes returns those of the parked events, and of the latest that were parked once.
func ErrorCodes(tx *bounded.Tx) ([]string, error) {
	return bounded.Values[string](tx, `
		SELECT label COLLATE "default" FROM @schema@.outbox_tally WHERE dimension = 'error'
		UNION SELECT coalesce(last_error_code, '') FROM (SELECT last_error_code FROM @schema@.outbox_outcome ORDER BY position DESC LIMIT 10000) d`, nil)
}

// Scans reports whether the filter has to go through the log, as far as its Floor.
func (f Filter) Scans() bool {
	return len(f.IDs) == 0 && f.AggregateID+f.CorrelationID+f.ErrorCode+f.Cause == "" && (len(f.Statuses) == 0 || slices.Contains(f.Statuses, published))
}
