package outboxdb

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// Filter selects the events that match all of its fields that are set, as ops.Filter does.
type Filter struct {
	IDs                                []string
	Statuses                           []Status
	Route, Type, Source, Topic         string
	Tenant, AggregateType, AggregateID string
	CorrelationID, ErrorCode, Cause    string
	NoTenant, NoAggregateType          bool
	Since, Until                       time.Time
	ByDelivery                         bool

	// Commands selects the rows that commands travel as. Statuses and Topic are then a command's.
	Commands bool
	// Positions, if any, are the only candidates, and stand in for IDs.
	Positions []int64
	// Copies adds to IDs the rows under which those events are stored for further topics.
	Copies bool
	// ParkedBy, if set, leaves out the events that were not parked by then.
	ParkedBy time.Time
	// AsCounted selects and reports events by the statuses that [Tallies] counts them under.
	AsCounted bool
	// Floor keeps a search that no index serves to the positions above it.
	Floor int64
}

// Walk is one step through the events of a filter.
type Walk struct {
	// After is the last event of the step before. It needs only what gives its order:
	// its position, or a command's time and id.
	After     *Event
	Ascending bool
	Limit     int
}

// maxStretch is the most candidates that the view is asked about at once, unless a step is longer.
const maxStretch = 10_000

// FindEvents returns a step's events, in the order of the log. It finds candidates
// through an index, and asks the view about those alone.
func FindEvents(tx *bounded.Tx, c Cursors, f Filter, step Walk) ([]Event, error) {
	if f.Route != "" {
		c = c.Only(f.Route)
	}
	w := f.where()
	if f.Commands {
		f.Statuses = rowStatuses(f.Statuses)
	}
	inTime := func(Event) bool { return true }
	if f.ByDelivery {
		var err error
		if inTime, err = f.narrowToDelivery(tx, c, w); err != nil {
			return nil, err
		}
	}
	matches := func(e Event) bool {
		return (len(f.Statuses) == 0 || slices.Contains(f.Statuses, e.Status)) && cmp.Or(f.ErrorCode, e.ErrorCode) == e.ErrorCode && inTime(e)
	}
	status := "e.status"
	if f.AsCounted {
		status = countedStatusSQL
	}
	var events []Event
	for _, source := range candidates(c, f, w) {
		found, err := takeFrom(tx, source, status, w, matches, step)
		if err != nil {
			return nil, err
		}
		events = append(events, found...)
	}
	slices.SortFunc(events, func(a, b Event) int { return cmp.Compare(a.Position, b.Position) })
	events = slices.CompactFunc(events, func(a, b Event) bool { return a.Position == b.Position })
	if !step.Ascending {
		slices.Reverse(events)
	}
	return events[:min(len(events), step.Limit)], nil
}

// where returns the part of the filter that a row o of the log can answer without the view.
func (f Filter) where() *bounded.Where {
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
	}
	const parked = `EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position`
	if !f.ParkedBy.IsZero() {
		w.And(parked + ` AND p.parked_at <= ` + w.Arg(f.ParkedBy) + `::timestamptz OFFSET 0)`)
	} else if len(f.Statuses) > 0 && !slices.ContainsFunc(f.Statuses, func(s Status) bool { return !s.stuck() }) {
		w.And(parked + ` OFFSET 0)`)
	}
	if f.Cause != "" {
		w.And(parked + ` AND ` + pg.CauseSQL("p.last_error_message") + ` = ` + w.Arg(f.Cause) + ` OFFSET 0)`)
	}
	if f.Commands {
		f.narrowToCommands(w)
	} else {
		w.Equal("o.topic", f.Topic)
	}
	return w
}

// takeFrom returns at least a step's worth of a source's events, if it has them.
// The view is dear, so it is asked about a bounded stretch at a time.
func takeFrom(tx *bounded.Tx, source, status string, w *bounded.Where, matches func(Event) bool, step Walk) (events []Event, err error) {
	type row struct {
		Event
		Reported Status
	}
	direction, after := bounded.Order(step.Ascending)
	for stretch := step.Limit; len(events) < step.Limit; stretch = max(stretch, min(4*stretch, maxStretch)) {
		condition := w.String()
		if step.After != nil {
			condition += " AND o.position" + after + w.Arg(step.After.Position) + "::bigint"
		}
		found, err := bounded.Structs[row](tx, `
			SELECT `+eventColumnsSQL+`, `+status+` AS reported
			FROM (SELECT o.position FROM (`+source+`) o WHERE `+condition+` ORDER BY 1`+direction+` LIMIT `+strconv.Itoa(stretch)+`) o
			CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox_event e WHERE e.position = o.position OFFSET 0) e
			ORDER BY o.position`+direction, w.Args)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			if e.Status = e.Reported; matches(e.Event) {
				events = append(events, e.Event)
			}
		}
		if len(found) < stretch {
			break
		}
		step.After = &found[stretch-1].Event
	}
	return events, nil
}

// candidates returns queries that together give every outbox row that the filter
// can match. OFFSET 0 keeps the planner from walking the log for its order.
func candidates(c Cursors, f Filter, w *bounded.Where) []string {
	const log = `SELECT * FROM @schema@.outbox `
	switch {
	case len(f.Positions) > 0:
		return []string{log + `WHERE position = ANY(` + w.Arg(f.Positions) + `::bigint[]) OFFSET 0`}
	case len(f.IDs) > 0:
		byID := log + `WHERE route = ANY(` + w.Arg(c.Names()) + `::text[]) AND `
		queries := []string{byID + `id = ANY(` + w.Arg(f.IDs) + `::text[]) OFFSET 0`}
		for i := 0; f.Copies && i < len(f.IDs); i++ {
			prefix := wire.CopyPrefix(f.IDs[i])
			queries = append(queries, byID+`id > `+w.Arg(prefix)+` AND id < `+w.Arg(prefix+"g")+` OFFSET 0`)
		}
		return queries
	case f.AggregateID != "":
		return []string{`SELECT * FROM @schema@.outbox_by_aggregate(` + w.Arg(f.AggregateID) + `::text)`}
	case f.CorrelationID != "":
		return []string{`SELECT * FROM @schema@.outbox_by_correlation(` + w.Arg(f.CorrelationID) + `::text)`}
	}
	above := log + "WHERE position > " + w.Arg(f.Floor) + "::bigint"
	statuses := f.Statuses
	switch {
	case len(statuses) > 0:
	case f.Cause != "":
		statuses = []Status{Failed, Dead, Held, Scheduled, pending}
	case f.ErrorCode != "":
		statuses = []Status{published, discarded, expired, publishing, Failed, Dead, Held, Scheduled, pending}
	default:
		return []string{above}
	}
	queries := f.undelivered(c, statuses, w)
	if slices.Contains(statuses, published) && f.ErrorCode != "" {
		queries = append(queries, through("outbox_outcome", "p.last_error_code IS NOT NULL"))
	} else if slices.Contains(statuses, published) {
		queries = append(queries, above+" AND position <= "+w.Arg(c.Mark())+"::bigint")
	}
	if slices.Contains(statuses, publishing) {
		queries = append(queries, through("outbox_parked", `p.position = ANY(ARRAY(
			SELECT generate_series(lower(span), upper(span) - 1) FROM @schema@.outbox_route r, unnest(r.in_flight) span))`))
	}
	if slices.Contains(statuses, discarded) {
		queries = append(queries, through("outbox_outcome", "p.discarded_by IS NOT NULL"))
	}
	if slices.Contains(statuses, expired) {
		queries = append(queries, through("outbox_outcome", "p.expired"))
	}
	if slices.Contains(statuses, cancelled) {
		queries = append(queries, through("outbox_timer", "p.cancelled_at IS NOT NULL"))
	}
	return queries
}

// through returns the log's rows for some rows p of a small table. The position comes
// from that table, so that its index gives the order.
func through(table, condition string) string {
	return `SELECT p.position, o.route, o.id, o.source, o.topic, o.event_type, o.tenant_id, o.aggregate_type,
		       o.aggregate_id, o.correlation_id, o.created_at
		FROM @schema@.` + table + ` p CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = p.position OFFSET 0) o
		WHERE ` + condition
}

// undelivered returns the candidates for those of the statuses that an event has until
// it is delivered or discarded. If the filter is AsCounted, each is a match, and in one query only.
func (f Filter) undelivered(c Cursors, statuses []Status, w *bounded.Where) (queries []string) {
	ofRoute := w.Another()
	ofRoute.Equal("p.route", f.Route)
	parked := func(status Status, condition string) {
		if f.ErrorCode != "" {
			condition += " AND left(coalesce(p.last_error_code, ''), 255) = " + w.Arg(f.ErrorCode)
			if f.Route == "" { // The index on the code begins with the route.
				condition += " AND p.route = ANY(" + w.Arg(c.Names()) + "::text[])"
			}
		}
		queries = append(queries, through("outbox_parked", ofRoute.String()+" AND p.status = "+w.Arg(string(status))+" AND "+condition))
	}
	for _, status := range statuses {
		if status.stuck() || status == Scheduled && !f.AsCounted {
			parked(status, "true")
		}
	}
	due, later := slices.Contains(statuses, pending) || slices.Contains(statuses, publishing), slices.Contains(statuses, Scheduled)
	if !due && !later {
		return queries
	}
	when := func(column string) string {
		switch {
		case !due:
			return column + " > now()"
		case !later:
			return "(" + column + " <= now() OR " + column + " IS NULL)"
		}
		return "true"
	}
	if f.AsCounted {
		parked(Scheduled, "p.next_attempt_at IS NOT NULL AND "+when("p.next_attempt_at")+" AND NOT "+changedSQL)
		parked(Scheduled, "p.position = ANY(ARRAY(SELECT position FROM @schema@.outbox_timer_change)) AND "+changedSQL+
			" AND "+when("o.available_at")+" AND NOT "+cancelledSQL)
	}
	if f.ErrorCode != "" || f.Cause != "" {
		return queries
	}
	if f.AsCounted {
		queries = append(queries, through("outbox_request", ofRoute.String()+" AND p.action = 'replay' AND "+when("p.due_at")+`
			AND NOT EXISTS (SELECT FROM @schema@.outbox_parked k WHERE k.position = p.position OFFSET 0)`))
	}
	for _, rows := range c.unsettled(w) {
		queries = append(queries, `SELECT * FROM (`+rows+`) o WHERE `+when("o.available_at")+` AND NOT `+cancelledSQL)
	}
	return queries
}

// Mark returns the furthest that any of the routes has read.
func (c Cursors) Mark() (mark int64) {
	for _, r := range c.Routes {
		mark = max(mark, r.HighWater)
	}
	return mark
}

// stuck reports whether only a parked event has the status.
func (s Status) stuck() bool { return s == Failed || s == Dead || s == Held }

// settled reports whether an event with the status has ended.
func (s Status) settled() bool {
	return s == published || s == discarded || s == cancelled || s == expired
}
