package ops

import (
	"cmp"
	"strings"
)

// TraceQuery says what to trace: exactly one of Text, EventID, AggregateID and CorrelationID.
type TraceQuery struct {
	// Text is read as an event id, an aggregate or a correlation id: the first that matches.
	Text          string
	EventID       string
	CorrelationID string
	// AggregateID is also read as TYPE/id, unless AggregateType narrows it.
	AggregateID   string
	AggregateType string
	// Tenant, or NoTenant, narrows the events that the trace starts from.
	Tenant   string
	NoTenant bool
}

func (q TraceQuery) subject() string {
	return cmp.Or(q.Text, q.EventID, q.AggregateID, q.CorrelationID)
}

// String returns what is traced, as Text would give it.
func (q TraceQuery) String() string {
	if q.AggregateType != "" && q.AggregateID != "" {
		return q.AggregateType + "/" + q.AggregateID
	}
	return q.subject()
}

// filter takes Text for an aggregate. [Client.Near] tries it in the other fields too.
func (q TraceQuery) filter() Filter {
	f := Filter{
		AggregateID: cmp.Or(q.Text, q.AggregateID), AggregateType: q.AggregateType, CorrelationID: q.CorrelationID,
		Tenant: q.Tenant, NoTenant: q.NoTenant,
	}
	if q.EventID != "" {
		f.IDs = []string{q.EventID}
	}
	return f
}

func traceQueryOf(f Filter) TraceQuery {
	return TraceQuery{
		EventID: strings.Join(f.IDs, ""), AggregateID: f.AggregateID, AggregateType: f.AggregateType, CorrelationID: f.CorrelationID,
		Tenant: f.Tenant, NoTenant: f.NoTenant,
	}
}

// readings returns what the query may mean, in the order to try. Each is the filters
// whose events together are the start of a trace.
func (q TraceQuery) readings() ([][]Filter, error) {
	if s := q.subject(); s == "" || s != q.Text+q.EventID+q.AggregateID+q.CorrelationID {
		return nil, errorf(ErrInvalid, "give one of an event id, an aggregate and a correlation id")
	} else if q.AggregateType != "" && q.AggregateID == "" {
		return nil, errorf(ErrInvalid, "an aggregate's type narrows its id; give that too")
	}
	base, err := Filter{Tenant: q.Tenant, NoTenant: q.NoTenant}.clean()
	if err = cmp.Or(err, storable(q.subject(), q.AggregateType)); err != nil {
		return nil, err
	}
	// The inbox has no index on aggregates. The outbox's ids lead there instead, and
	// it is searched last, for when the producer's database is not among ours.
	var indexed, searched [][]Filter
	if id := cmp.Or(q.Text, q.EventID); id != "" {
		f := base
		f.IDs = []string{id}
		indexed = append(indexed, []Filter{f, f.in(Inbox), f.in(Workflow)})
	}
	if id := cmp.Or(q.Text, q.AggregateID); id != "" {
		aggregates := [][2]string{{q.AggregateType, id}}
		if parts := printedAggregate.FindStringSubmatch(id); parts != nil && q.AggregateType == "" {
			aggregates = append(aggregates, [2]string{parts[1], parts[2]})
		}
		for _, a := range aggregates {
			f := base
			f.AggregateType, f.AggregateID = a[0], a[1]
			indexed, searched = append(indexed, []Filter{f}), append(searched, []Filter{f.in(Inbox)})
		}
	}
	if id := cmp.Or(q.Text, q.CorrelationID); id != "" {
		f := base
		f.CorrelationID = id
		indexed = append(indexed, []Filter{f, f.in(Inbox), f.in(Workflow)})
	}
	return append(indexed, searched...), nil
}

// in returns an outbox filter for another kind, which knows no aggregate's type.
func (f Filter) in(kind Kind) Filter {
	f.Kind, f.AggregateType = kind, ""
	return f
}
