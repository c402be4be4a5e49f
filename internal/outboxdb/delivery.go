package outboxdb

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// An event's recorded delivery is later than its sending: by the wait for an answer, by
// up to a minute once checkpoints are thinned, and by any time at all where a relay only
// learns what Debezium has sent. So a span of delivery takes in every event that was
// recorded after its start, and may have been sent before its end.

// deliverySpan is a filter's times, as they apply to one route.
type deliverySpan struct {
	Route string
	// Mark is how far the route had read before the start.
	Mark int64
	// What was sent before the end was recorded before RecordedBy, if that is set, or
	// was still Sending at the first checkpoint after the end.
	RecordedBy *time.Time
	Sending    []int64
}

const deliverySpansSQL = `
	SELECT r.name AS route, coalesce((
	           SELECT k.high_water FROM @schema@.outbox_checkpoint k
	           WHERE k.route = r.name AND k.created_at < @since::timestamptz ORDER BY k.n DESC LIMIT 1), 0) AS mark,
	       CASE WHEN NOT EXISTS (SELECT FROM @schema@.outbox_cdc WHERE route = r.name) AND NOT EXISTS (
	           SELECT FROM @schema@.operation
	           WHERE action = '` + StartAction + `' AND detail -> 'filter' ->> 'route' = r.name AND created_at < @until::timestamptz
	       ) THEN (SELECT k.created_at FROM @schema@.outbox_checkpoint k WHERE k.route = r.name AND k.n > after.n ORDER BY k.n LIMIT 1)
	       END AS recorded_by,
	       ARRAY(SELECT generate_series(lower(span), upper(span) - 1) FROM unnest(after.in_flight) span ORDER BY 1) AS sending
	FROM unnest(@routes::text[]) WITH ORDINALITY r (name, i) LEFT JOIN LATERAL (
		SELECT k.n, k.in_flight FROM @schema@.outbox_checkpoint k
		WHERE @until::timestamptz IS NOT NULL AND k.route = r.name AND k.created_at >= @until::timestamptz ORDER BY k.n LIMIT 1
	) after ON true ORDER BY i`

// narrowToDelivery spares the view the rows o that cannot be within the filter's span
// of delivery, and returns the test for those that it is asked about.
func (f Filter) narrowToDelivery(tx *bounded.Tx, c Cursors, w *bounded.Where) (within func(Event) bool, err error) {
	list, err := bounded.Structs[deliverySpan](tx, deliverySpansSQL, bounded.Args{"routes": c.Names(), "since": f.Since, "until": pg.Null(f.Until)})
	marks, spans := make([]int64, len(list)), map[string]deliverySpan{}
	for i, span := range list {
		marks[i], spans[span.Route] = span.Mark, span
	}
	w.Between("o.created_at", time.Time{}, f.Until)
	w.And(`(o.position > (` + w.Arg(marks) + `::bigint[])[array_position(` + w.Arg(c.Names()) + `::text[], o.route)]
		OR o.position IN (SELECT position FROM @schema@.outbox_outcome WHERE settled_at >= ` + w.Arg(f.Since) + `::timestamptz))`)
	return func(e Event) bool {
		span := spans[e.Route]
		_, sending := slices.BinarySearch(span.Sending, e.Position)
		return e.SettledAt != nil && !e.SettledAt.Before(f.Since) && (span.RecordedBy == nil || e.SettledAt.Before(*span.RecordedBy) || sending)
	}, err
}
