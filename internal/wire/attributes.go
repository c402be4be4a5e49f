// Package wire is the form that an event has outside PostgreSQL: CloudEvents, as
// docs/wire-format.md gives it. The writer, the transports, the inbox and the
// reports all take it from here.
package wire

import (
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"time"
)

// Event is core.Event, which this package cannot import. Each converts to the
// other, so the compiler keeps them alike.
type Event struct {
	ID, Source, Type                   string
	Version                            int
	Tenant, AggregateType, AggregateID string
	AggregateVersion                   int64
	Key                                string
	Unordered                          bool
	Payload                            []byte
	ContentType                        string
	Headers                            map[string]string
	CorrelationID, CausationID         string
	TraceParent, TraceState            string
	OccurredAt, AvailableAt, ExpiresAt time.Time
	AuxiliaryOnly                      bool
}

// The attributes that have rules beyond the table's.
const (
	SpecVersion      = "specversion"
	ID               = "id"
	Source           = "source"
	Time             = "time"
	DueTime          = "duetime"
	DataContentType  = "datacontenttype"
	PartitionKey     = "partitionkey"
	EventVersion     = "eventversion"
	TenantID         = "tenantid"
	AggregateType    = "aggregatetype"
	AggregateVersion = "aggregateversion"
	TraceParent      = "traceparent"
	TraceState       = "tracestate"
)

// Attributes are all that an event has a field for, in the order that they are sent.
// The SQL function enqueue repeats their names and rules; tests hold it to them.
var Attributes = withHeaders([]Attribute{
	{Name: SpecVersion, InEnvelope: Required, codec: constant("1.0")},
	{Name: ID, Column: "id", InEnvelope: Required, codec: verbatim(func(e *Event) *string { return &e.ID })},
	{Name: Source, Column: "source", InEnvelope: Required, codec: verbatim(func(e *Event) *string { return &e.Source })},
	{Name: "type", Column: "event_type", InEnvelope: Required, codec: verbatim(func(e *Event) *string { return &e.Type })},
	{Name: Time, Column: "occurred_at", codec: codec{encode: encodeTime, decode: decodeTime}},
	{Name: DueTime, Column: "created_at", codec: codec{encode: encodeDueTime, decode: decodeDueTime}},
	{Name: DataContentType, codec: codec{encode: omit, decode: decodeContentType}},
	{Name: PartitionKey, Column: "partition_key", InEnvelope: Optional, codec: verbatim(func(e *Event) *string { return &e.Key })},
	{Name: EventVersion, Column: "event_version", InEnvelope: Optional, codec: count(31, func(e *Event) *int { return &e.Version })},
	{Name: TenantID, Column: "tenant_id", InEnvelope: Optional, codec: verbatim(func(e *Event) *string { return &e.Tenant })},
	{Name: AggregateType, Column: "aggregate_type", InEnvelope: Optional, codec: verbatim(func(e *Event) *string { return &e.AggregateType })},
	{Name: "aggregateid", Column: "aggregate_id", InEnvelope: Optional, codec: verbatim(func(e *Event) *string { return &e.AggregateID })},
	{Name: AggregateVersion, Column: "aggregate_version", InEnvelope: Optional, codec: count(63, func(e *Event) *int64 { return &e.AggregateVersion })},
	{Name: "correlationid", Column: "correlation_id", InEnvelope: Optional, codec: verbatim(func(e *Event) *string { return &e.CorrelationID })},
	{Name: "causationid", Column: "causation_id", InEnvelope: Optional, codec: verbatim(func(e *Event) *string { return &e.CausationID })},
	{Name: TraceParent, Column: TraceParent, Unprefixed: true, codec: verbatim(func(e *Event) *string { return &e.TraceParent })},
	{Name: TraceState, Column: TraceState, Unprefixed: true, codec: verbatim(func(e *Event) *string { return &e.TraceState })},
})

// Attribute is a CloudEvents attribute, and the field of an [Event] that holds it.
type Attribute struct {
	Name string
	// Column is the outbox's column that Debezium sends it from, if any.
	Column string
	// Unprefixed says that it is also sent under its bare name, as W3C Trace Context asks.
	Unprefixed bool
	// InEnvelope is what the writer asks of a payload in structured mode.
	InEnvelope Rule

	codec
	headers [protocols]string
}

// Rule says whether an envelope must agree with the event that carries it. Without
// one it need not: the time and the trace are also those of the enqueue.
type Rule int

const (
	// Optional attributes agree if the envelope has them.
	Optional Rule = iota + 1
	// Required attributes name the event, so the envelope must have them.
	Required
)

// Header returns the name that a protocol sends the attribute under.
func (a *Attribute) Header(p Protocol) string { return a.headers[p] }

func withHeaders(table []Attribute) []Attribute {
	for i := range table {
		for p := range protocols {
			table[i].headers[p] = p.Prefix() + table[i].Name
		}
	}
	return table
}

// byLength spares Lookup most comparisons, and is quicker than hashing the name.
var byLength = func() (index [32][]*Attribute) {
	for i := range Attributes {
		n := len(Attributes[i].Name)
		index[n] = append(index[n], &Attributes[i])
	}
	return index
}()

// Lookup returns the attribute with a lower-case name, or nil.
func Lookup(name string) *Attribute {
	for _, a := range byLength[len(name)%len(byLength)] {
		if a.Name == name {
			return a
		}
	}
	return nil
}

// Encode yields the attributes that e has, but for its content type, which each
// protocol has a field for. The event counts as due no sooner than it was enqueued.
func Encode(e *Event, enqueued time.Time) iter.Seq2[*Attribute, string] {
	return func(yield func(*Attribute, string) bool) {
		for i := range Attributes {
			a := &Attributes[i]
			var value string
			if a.text != nil {
				value = *a.text(e)
			} else {
				value = a.encode(e, enqueued)
			}
			if value != "" && !yield(a, value) {
				return
			}
		}
	}
}

// codec turns a field into an attribute's value and back. An empty value is not sent.
type codec struct {
	// text is set for a field that is its own value, and the two functions for any other.
	text   func(*Event) *string
	encode func(e *Event, enqueued time.Time) string
	decode func(e *Event, value string) error
	// zero is what, beside the empty string, an unset field is written as in JSON.
	zero string
}

func (c *codec) set(e *Event, value string) error {
	if c.text != nil {
		*c.text(e) = value
		return nil
	}
	return c.decode(e, value)
}

func verbatim(field func(*Event) *string) codec { return codec{text: field} }

func constant(value string) codec {
	return codec{
		encode: func(*Event, time.Time) string { return value },
		decode: func(*Event, string) error { return nil },
	}
}

// count is a whole number of so many bits, where zero means none.
func count[N int | int64](bits int, field func(*Event) *N) codec {
	return codec{
		zero: "0",
		encode: func(e *Event, _ time.Time) string {
			if n := *field(e); n != 0 {
				return strconv.FormatInt(int64(n), 10)
			}
			return ""
		},
		decode: func(e *Event, value string) error {
			*field(e) = 0
			if value = strings.TrimSpace(value); value == "" {
				return nil
			}
			n, err := strconv.ParseUint(value, 10, bits)
			if err != nil {
				return fmt.Errorf("is not a whole number from 0 to %d", uint64(1)<<bits-1)
			}
			*field(e) = N(n)
			return nil
		},
	}
}

func omit(*Event, time.Time) string { return "" }

func decodeContentType(e *Event, value string) error {
	e.ContentType = value
	return nil
}

func encodeTime(e *Event, _ time.Time) string {
	if e.OccurredAt.IsZero() {
		return ""
	}
	return e.OccurredAt.UTC().Format(time.RFC3339Nano)
}

// errKeep has the decoder keep a value among the event's Headers.
var errKeep = errors.New("not a value of the field")

// decodeTime does not refuse a time that it cannot read, since an event may lack one.
func decodeTime(e *Event, value string) (err error) {
	if e.OccurredAt, err = parseTime(value); err != nil {
		return errKeep
	}
	return nil
}

// dueSlack is how long after its time an event may fall due without saying so.
const dueSlack = time.Second

// encodeDueTime keeps an inbox from taking a delayed or backdated event for one
// that it may have forgotten.
func encodeDueTime(e *Event, enqueued time.Time) string {
	due := e.AvailableAt
	if enqueued.After(due) {
		due = enqueued
	}
	if e.OccurredAt.IsZero() || !due.After(e.OccurredAt.Add(dueSlack)) {
		return ""
	}
	return due.UTC().Format(time.RFC3339Nano)
}

func decodeDueTime(e *Event, value string) error {
	e.AvailableAt, _ = parseTime(value)
	return nil
}

// parseTime reads RFC 3339, which allows lower case and a space for the T.
func parseTime(value string) (time.Time, error) {
	return time.Parse(time.RFC3339Nano, strings.Replace(strings.ToUpper(strings.TrimSpace(value)), " ", "T", 1))
}
