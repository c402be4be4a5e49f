package ops

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/postern/postern/internal/pg/bounded"
)

// erasedType is the content type of an event whose payload has been erased.
const erasedType = "application/vnd.postern.erased"

const outboxColumnsSQL = `'outbox' AS kind, e.id, e.route, e.status, e.event_type AS type, e.source, e.topic,
	coalesce(e.partition_key, '') AS key, coalesce(e.tenant_id, '') AS tenant,
	coalesce(e.aggregate_type, '') AS aggregate_type, coalesce(e.aggregate_id, '') AS aggregate_id,
	coalesce(e.aggregate_version, 0) AS aggregate_version, coalesce(e.correlation_id, '') AS correlation_id,
	coalesce(e.causation_id, '') AS causation_id, coalesce(e.trace_id, '') AS trace_id, e.created_at,
	CASE WHEN e.status = 'DISCARDED' THEN (SELECT d.settled_at FROM @schema@.outbox_outcome d WHERE d.position = e.position)
	     ELSE e.published_at END AS settled_at,
	(SELECT p.updated_at FROM @schema@.outbox_parked p WHERE p.position = e.position) AS updated_at,
	coalesce(e.next_attempt_at, CASE WHEN e.status = 'SCHEDULED' THEN e.available_at END) AS next_attempt_at,
	e.attempt_count AS attempts, coalesce(e.last_error_code, '') AS error_code,
	coalesce(e.last_error_message, '') AS error_message, coalesce(e.blocked_by, '') AS blocked_by,
	e.content_type = '` + erasedType + `' AS erased, e.position`

// findOutbox finds candidates through an index, and asks the view about those
// alone. For a filter of the Workflow kind, it finds the commands' outbox rows.
func findOutbox(tx *bounded.Tx, f Filter, step walk) ([]Event, error) {
	c, err := readCursors(tx)
	if err != nil {
		return nil, err
	}
	if c, err = c.only(f.Route); err != nil {
		return nil, err
	}
	w := bounded.NewWhere()
	w.Equal("o.route", f.Route)
	w.Equal("o.event_type", f.Type)
	w.Equal("o.source", f.Source)
	w.Equal("o.tenant_id", f.Tenant)
	w.Equal("o.aggregate_type", f.AggregateType)
	w.Equal("o.aggregate_id", f.AggregateID)
	if f.NoTenant {
		w.And("o.tenant_id IS NULL")
	}
	if f.NoAggregateType {
		w.And("o.aggregate_type IS NULL")
	}
	w.Equal("o.correlation_id", f.CorrelationID)
	if !f.ByDelivery {
		w.Between("o.created_at", f.Since, f.Until)
	} else if err := narrowToSettledSince(tx, c, f.Since, w); err != nil {
		return nil, err
	}
	if f.Kind == Workflow {
		// A PUBLISHED command has succeeded if its record says so, and is else misrouted.
		if done := slices.Contains(f.Statuses, succeeded); done != slices.Contains(f.Statuses, misrouted) {
			w.And(`(EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position AND d.discarded_by IS NOT NULL OFFSET 0)
				OR (SELECT c.completed_at IS NOT NULL FROM @schema@.workflow_record c WHERE c.id = o.id) = ` + w.Arg(done) + `::boolean)`)
		}
		f.Statuses = asOutbox(f.Statuses)
	}
	if len(f.Statuses) > 0 && !slices.ContainsFunc(f.Statuses, func(s string) bool { return !slices.Contains(stuckStatuses, s) }) {
		w.And(`EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position OFFSET 0)`)
	}
	if f.Kind == Workflow {
		w.And(`EXISTS (SELECT FROM @schema@.workflow_record c WHERE c.id = o.id AND c.route = o.route
			AND ` + w.Arg(f.Topic) + ` IN ('', c.name) OFFSET 0)`)
	} else {
		w.Equal("o.topic", f.Topic)
	}
	if !step.parkedBy.IsZero() {
		w.And(`EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position
			AND p.parked_at <= ` + w.Arg(step.parkedBy) + `::timestamptz OFFSET 0)`)
	}
	events := []Event{}
	for _, source := range candidates(c, f, w) {
		found, err := takeFrom(tx, source, w, f, step)
		if err != nil {
			return nil, err
		}
		events = append(events, found...)
	}
	slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.Position, b.Position) })
	events = slices.CompactFunc(events, func(a, b Event) bool { return a.Position == b.Position })
	if !step.ascending {
		slices.Reverse(events)
	}
	return events[:min(len(events), step.limit)], nil
}

// takeFrom returns at least a step's worth of a source's events, if it has them.
// The view is dear, so it is asked about a bounded stretch at a time.
func takeFrom(tx *bounded.Tx, source string, w *bounded.Where, f Filter, step walk) (events []Event, err error) {
	direction, after := bounded.Order(step.ascending)
	for stretch := step.limit; len(events) < step.limit; stretch = max(stretch, min(4*stretch, maxPage)) {
		condition := w.String()
		if step.after != nil {
			condition += " AND o.position" + after + w.Arg(step.after.Position) + "::bigint"
		}
		found, err := bounded.Structs[Event](tx, `
			SELECT `+outboxColumnsSQL+`
			FROM (SELECT o.position FROM (`+source+`) o WHERE `+condition+` ORDER BY 1`+direction+` LIMIT `+strconv.Itoa(stretch)+`) o
			CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox_event e WHERE e.position = o.position OFFSET 0) e
			ORDER BY o.position`+direction, w.Args)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			if (len(f.Statuses) == 0 || slices.Contains(f.Statuses, e.Status)) && cmp.Or(f.ErrorCode, e.ErrorCode) == e.ErrorCode && f.admitsDelivery(e) {
				events = append(events, e)
			}
		}
		if len(found) < stretch {
			break
		}
		step.after = placeOf(found[stretch-1])
	}
	return events, nil
}

// candidates returns queries that together give every outbox row that the filter
// can match. OFFSET 0 keeps the planner from walking the log for its order.
func candidates(c *cursors, f Filter, w *bounded.Where) []string {
	const log = `SELECT * FROM @schema@.outbox `
	switch {
	case len(f.IDs) > 0:
		return []string{log + `WHERE route = ANY(` + w.Arg(c.names()) + `::text[]) AND id = ANY(` + w.Arg(f.IDs) + `::text[]) OFFSET 0`}
	case f.AggregateID != "":
		return []string{log + `WHERE aggregate_id = ` + w.Arg(f.AggregateID) + ` OFFSET 0`}
	case f.CorrelationID != "":
		return []string{log + `WHERE correlation_id = ` + w.Arg(f.CorrelationID) + ` OFFSET 0`}
	}
	// The position comes from the small table, so that its index gives the order.
	through := func(table, condition string) string {
		return `SELECT p.position, o.route, o.id, o.source, o.topic, o.event_type, o.tenant_id, o.aggregate_type,
			       o.aggregate_id, o.correlation_id, o.created_at
			FROM @schema@.` + table + ` p CROSS JOIN LATERAL (` + log + `o WHERE o.position = p.position OFFSET 0) o WHERE ` + condition
	}
	if len(f.Statuses) == 0 && f.ErrorCode == "" {
		return []string{log}
	}
	statuses := f.Statuses
	if len(statuses) == 0 {
		statuses = Outbox.Statuses()
	}
	var queries []string
	var unsettled bool
	for _, status := range statuses {
		unsettled = unsettled || f.ErrorCode == "" && (status == pending || status == publishing || status == scheduled)
		switch status {
		case pending:
		case published:
			if f.ErrorCode != "" {
				queries = append(queries, through("outbox_outcome", "p.last_error_code IS NOT NULL"))
				break
			}
			var mark int64
			for _, r := range c.routes {
				mark = max(mark, r.HighWater)
			}
			queries = append(queries, log+"WHERE position <= "+w.Arg(mark)+"::bigint")
		case publishing:
			queries = append(queries, through("outbox_parked", `p.position = ANY(ARRAY(
				SELECT generate_series(lower(span), upper(span) - 1) FROM @schema@.outbox_route r, unnest(r.in_flight) span))`))
		case discarded:
			queries = append(queries, through("outbox_outcome", "p.discarded_by IS NOT NULL"))
		default:
			condition := "p.status = " + w.Arg(status)
			if f.Route != "" {
				condition += " AND p.route = " + w.Arg(f.Route)
			}
			if f.ErrorCode != "" {
				condition += " AND left(coalesce(p.last_error_code, ''), 255) = " + w.Arg(f.ErrorCode)
			}
			queries = append(queries, through("outbox_parked", condition))
		}
	}
	if unsettled {
		queries = append(queries, c.unsettled(w)...)
	}
	return queries
}
