package core

import (
	"strconv"
	"time"
)

// Attributes yields the event's CloudEvents attributes, without those that are
// empty. A transport sends each as a header under its protocol's prefix, such
// as "ce_" on Kafka, and sends ContentType in the protocol's own field.
//
//	for name, value := range e.Attributes { ... }
func (e *Event) Attributes(yield func(name, value string) bool) {
	var occurred, version, aggregateVersion string
	if !e.OccurredAt.IsZero() {
		occurred = e.OccurredAt.UTC().Format(time.RFC3339Nano)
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
