package wire

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

// Header is inbox.Header.
type Header = struct{ Name, Value string }

// Message is what has arrived, apart from its headers: the body and the protocol's
// own fields, which attributes outrank.
type Message struct {
	ID, Type, Key, ContentType, CorrelationID string
	Body                                      []byte
}

// Reading is a set of rules to decode by.
type Reading int

const (
	// Current is how a message is read that has just arrived.
	Current Reading = iota
	// Format1 took an envelope beside an id header for the payload, and left the data
	// of CloudEvents 0.3 encoded. It serves to find the rows that it stored.
	Format1
	// Format1Webhook is for a webhook that format 1 parked under its handler's Sender.
	// Its headers' id and source outrank an envelope's, and with a content type of
	// its own it is unwrapped already.
	Format1Webhook
)

// ContentTypeOf returns the protocol's own content type, or else the last header's.
func ContentTypeOf[H ~Header](own string, headers []H) string {
	if own != "" {
		return own
	}
	for _, h := range slices.Backward(headers) {
		if h := Header(h); len(h.Name) == len(ContentType) && strings.EqualFold(h.Name, ContentType) {
			return h.Value
		}
	}
	return ""
}

// Decode reads a message as inbox.Decode describes. With an error, it also returns
// as much of the event as it could read.
func Decode[H ~Header](m Message, headers []H, reading Reading) (Event, error) {
	d := decoders.Get().(*decoder)
	d.crowded = len(headers) > MaxHeaders
	for _, h := range headers {
		d.header(Header(h))
	}
	err := d.body(&m, ContentTypeOf(m.ContentType, headers), reading)
	if d.crowded {
		err = ErrTooManyHeaders
	}
	d.fill(&m)
	if len(d.invalid) > 0 {
		for i := range Attributes {
			err = errors.Join(err, d.invalid[Attributes[i].Name])
		}
	}
	e := d.event
	*d = decoder{}
	decoders.Put(d)
	return e, err
}

// The table's functions make a decoder escape, which would cost each message an allocation.
var decoders = sync.Pool{New: func() any { return new(decoder) }}

type decoder struct {
	event       Event
	specVersion string
	// crowded says that the message is refused for its headers, and is read only to name it.
	crowded bool
	// invalid has the attributes whose last value could not be read.
	invalid map[string]error
	// These stand in for attributes that the message lacks.
	watermillID, debeziumID, watermillCorrelation, traceParent, traceState string
}

func (d *decoder) header(h Header) {
	switch name, value, isAttribute := ReadHeader(h.Name, h.Value); {
	case isAttribute:
		d.attribute(name, value)
	case strings.EqualFold(h.Name, ContentType), strings.EqualFold(h.Name, OwnUUID):
	case strings.EqualFold(h.Name, TraceParent):
		d.traceParent = h.Value
	case strings.EqualFold(h.Name, TraceState):
		d.traceState = h.Value
	case strings.EqualFold(h.Name, WatermillUUID):
		d.watermillID = h.Value
	case strings.EqualFold(h.Name, "id"):
		d.debeziumID = h.Value
		d.keep(h.Name, h.Value)
	case strings.EqualFold(h.Name, "correlation_id"):
		d.watermillCorrelation = h.Value
		d.keep(h.Name, h.Value)
	default:
		d.keep(h.Name, h.Value)
	}
}

func (d *decoder) attribute(name, value string) {
	a := Lookup(name)
	if a == nil {
		d.keep(Prefix+name, value)
		return
	}
	if name == SpecVersion {
		d.specVersion = strings.TrimSpace(value)
	}
	switch err := a.set(&d.event, value); {
	case err == nil:
		if d.invalid != nil {
			delete(d.invalid, name)
		}
	case errors.Is(err, errKeep):
		d.keep(Prefix+name, value)
	default:
		if d.invalid == nil {
			d.invalid = map[string]error{}
		}
		d.invalid[name] = fmt.Errorf("the attribute %s %w", name, err)
	}
}

func (d *decoder) keep(name, value string) {
	if d.crowded {
		return
	}
	if d.event.Headers == nil {
		d.event.Headers = map[string]string{}
	}
	d.event.Headers[name] = value
}

func (d *decoder) body(m *Message, contentType string, reading Reading) (err error) {
	e := &d.event
	e.Payload = m.Body
	if !Structured(contentType) || reading == Format1 && e.ID != "" || reading == Format1Webhook && m.ContentType != "" {
		e.ContentType = cmp.Or(contentType, e.ContentType)
	} else {
		source, id := e.Source, e.ID
		if err = d.envelope(contentType, m.Body); reading == Format1Webhook {
			e.Source, e.ID = source, id
		}
	}
	if err == nil && d.specVersion == "0.3" && reading != Format1 {
		const header = Prefix + dataEncoding
		if e.Payload, err = decodeData(e.Headers[header], e.Payload); err == nil {
			delete(e.Headers, header) // It is no longer true.
		}
	}
	return err
}

func (d *decoder) envelope(contentType string, body []byte) error {
	if !IsEnvelope(contentType) {
		return errors.New("of the structured CloudEvents formats, only a single event in JSON is supported")
	}
	e := &d.event
	// Postern's headers, which always have a version, say when it had the event,
	// however old its envelope is.
	var due time.Time
	if e.Version != 0 {
		due = cmp.Or(e.AvailableAt, e.OccurredAt)
	}
	envelope, err := ReadEnvelope(TrimBOM(body))
	e.Payload, e.ContentType = envelope.Data, ""
	for name, value := range envelope.Attributes {
		d.attribute(name, value)
	}
	if due.After(e.AvailableAt) {
		e.AvailableAt = due
	}
	return err
}

// fill gives the fields that no attribute has set.
func (d *decoder) fill(m *Message) {
	e := &d.event
	// Debezium's comes last, since others use that header for an entity's id.
	e.ID = cmp.Or(e.ID, d.watermillID, m.ID, unquote(d.debeziumID))
	e.Type = cmp.Or(e.Type, m.Type)
	e.Version = max(e.Version, 1)
	e.Key = cmp.Or(e.Key, m.Key)
	e.CorrelationID = cmp.Or(e.CorrelationID, m.CorrelationID, d.watermillCorrelation)
	if e.TraceParent == "" {
		e.TraceParent, e.TraceState = d.traceParent, d.traceState
	}
	if !e.AvailableAt.After(e.OccurredAt.Add(dueSlack)) {
		e.AvailableAt = time.Time{} // Debezium sends a due time even where it says nothing.
	}
}
