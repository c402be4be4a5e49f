package core

import (
	"strconv"
	"time"
)

// dueSlack is how long after its time an event may fall due without saying so.
const dueSlack = time.Second

// Attributes yields the event's attributes, and counts it as due no sooner than it
// was enqueued. So a backdated event's first delivery does not look old either.
func (m *Message) Attributes(yield func(name, value string) bool) {
	due := m.AvailableAt
	if m.CreatedAt.After(due) {
		due = m.CreatedAt
	}
	m.attributes(due, yield)
}

// Attributes yields the event's CloudEvents attributes, without those that are
// empty. A transport sends each as a header under its protocol's prefix, such
// as "ce_" on Kafka, and sends ContentType in the protocol's own field.
// "duetime" is AvailableAt, if that is well after OccurredAt; an inbox would
// otherwise take the event for one that it may have forgotten.
//
//	for name, value := range e.Attributes { ... }
func (e *Event) Attributes(yield func(name, value string) bool) { e.attributes(e.AvailableAt, yield) }

func (e *Event) attributes(dueAt time.Time, yield func(name, value string) bool) {
	var occurred, due, version, aggregateVersion string
	if !e.OccurredAt.IsZero() {
		occurred = e.OccurredAt.UTC().Format(time.RFC3339Nano)
		if dueAt.After(e.OccurredAt.Add(dueSlack)) {
			due = dueAt.UTC().Format(time.RFC3339Nano)
		}
	}
	if e.Version != 0 {
		version = strconv.Itoa(e.Version)
	}
	if e.AggregateVersion != 0 {
		aggregateVersion = strconv.FormatInt(e.AggregateVersion, 10)
	}
	for _, a := range [...]struct{ name, value string }{
		{"specversion", "1.0"},
		{"id", e.ID},
		{"source", e.Source},
		{"type", e.Type},
		{"time", occurred},
		{"duetime", due},
		{"partitionkey", e.Key},
		{"eventversion", version},
		{"tenantid", e.Tenant},
		{"aggregatetype", e.AggregateType},
		{"aggregateid", e.AggregateID},
		{"aggregateversion", aggregateVersion},
		{"correlationid", e.CorrelationID},
		{"causationid", e.CausationID},
		{"traceparent", e.TraceParent},
		{"tracestate", e.TraceState},
	} {
		if a.value != "" && !yield(a.name, a.value) {
			return
		}
	}
}
