package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

const (
	watermillID = "_watermill_message_uuid"
	debeziumID  = "id"
)

// Decode reads a message as a CloudEvent. The content type picks the mode: in
// structured JSON mode the body names the event, and headers only fill what it
// lacks. Attributes in headers may have any protocol's prefix. Letter case in
// header names does not matter, and the last of a repeated header counts.
//
// Without a CloudEvents id, the event's ID is Watermill's UUID, the protocol's
// own id or Debezium's "id" header, in that order, or else empty. Headers that
// fill no field are kept in the event's Headers. An attribute among them is
// decoded and named as on Kafka, such as "ce_subject", however it came.
//
// With an error, Decode also returns as much of the event as it could read.
func Decode(m Message) (core.Event, error) {
	var d decoder
	err := d.read(&m)
	return d.event, err
}

func (d *decoder) read(m *Message) error {
	var uuid, debezium, traceParent, traceState, correlation string
	for _, h := range m.Headers {
		if name, value, ok := wire.ReadHeader(h.Name, h.Value); ok {
			d.attribute(name, value)
			continue
		}
		switch {
		case strings.EqualFold(h.Name, "content-type"):
		case strings.EqualFold(h.Name, "traceparent"):
			traceParent = h.Value
		case strings.EqualFold(h.Name, "tracestate"):
			traceState = h.Value
		case strings.EqualFold(h.Name, watermillID):
			uuid = h.Value
		case strings.EqualFold(h.Name, debeziumID):
			debezium = h.Value
			d.keep(h.Name, h.Value)
		case strings.EqualFold(h.Name, "correlation_id"): // Watermill's
			correlation = h.Value
			d.keep(h.Name, h.Value)
		default:
			d.keep(h.Name, h.Value)
		}
	}
	e := &d.event
	e.Payload = m.Body
	var err error
	named := namedByFormat1(m)
	// Such a webhook has a ContentType of its own once its envelope is unwrapped.
	if contentType := m.contentType(); wire.Structured(contentType) && (!d.format1 || e.ID == "") && (!named || m.ContentType == "") {
		source, id := e.Source, e.ID
		if err = d.readStructured(contentType, m.Body); named {
			e.Source, e.ID = source, id
		}
	} else {
		e.ContentType = cmp.Or(contentType, e.ContentType)
	}
	if err == nil && d.specVersion == "0.3" && !d.format1 {
		err = d.decodeData()
	}
	// "id" comes last, since others use that name for an entity's id.
	e.ID = cmp.Or(e.ID, uuid, m.ID, wire.Unquote(debezium))
	if e.AvailableAt.Sub(e.OccurredAt) <= time.Second {
		e.AvailableAt = time.Time{} // Debezium sends a due time even where it says nothing.
	}
	e.Type = cmp.Or(e.Type, m.Type)
	e.Key = cmp.Or(e.Key, m.Key)
	e.CorrelationID = cmp.Or(e.CorrelationID, m.CorrelationID, correlation)
	if e.TraceParent == "" {
		e.TraceParent, e.TraceState = traceParent, traceState
	}
	return errors.Join(err, d.readVersions())
}

func (d *decoder) readStructured(contentType string, body []byte) error {
	if !wire.IsEnvelope(contentType) {
		return errors.New("of the structured CloudEvents formats, only a single event in JSON is supported")
	}
	e := &d.event
	// Postern's headers say when it had the event, however old its envelope is.
	var due time.Time
	if d.version != "" {
		due = cmp.Or(e.AvailableAt, e.OccurredAt)
	}
	envelope, err := wire.ReadEnvelope(wire.TrimBOM(body))
	e.Payload, e.ContentType = envelope.Data, ""
	for name, value := range envelope.Attributes {
		d.attribute(name, value)
	}
	if due.After(e.AvailableAt) {
		e.AvailableAt = due
	}
	return err
}

// decodeData also drops the attribute, which is then no longer true.
func (d *decoder) decodeData() (err error) {
	const header = wire.Prefix + wire.DataEncoding
	e := &d.event
	if e.Payload, err = wire.DecodeData(e.Headers[header], e.Payload); err == nil {
		delete(e.Headers, header)
	}
	return err
}

// decoder gathers an event's attributes.
type decoder struct {
	event                     core.Event
	specVersion               string
	version, aggregateVersion string
	// format1 reads as format 1 did, to find the rows that it stored.
	format1 bool
}

func (d *decoder) attribute(name, value string) {
	if !d.set(name, value) {
		d.keep(wire.Prefix+name, value)
	}
}

// set takes an attribute by its lower-case name, and reports whether it is one
// that an event has a field for.
func (d *decoder) set(name, value string) bool {
	e := &d.event
	switch name {
	case "specversion":
		d.specVersion = strings.TrimSpace(value)
	case "id":
		e.ID = value
	case "source":
		e.Source = value
	case "type":
		e.Type = value
	case "datacontenttype":
		e.ContentType = value
	case "partitionkey":
		e.Key = value
	case "eventversion":
		d.version = value
	case "tenantid":
		e.Tenant = value
	case "aggregatetype":
		e.AggregateType = value
	case "aggregateid":
		e.AggregateID = value
	case "aggregateversion":
		d.aggregateVersion = value
	case "correlationid":
		e.CorrelationID = value
	case "causationid":
		e.CausationID = value
	case "traceparent":
		e.TraceParent = value
	case "tracestate":
		e.TraceState = value
	case "time":
		// An event may lack a time, so one that cannot be read stays a header.
		var ok bool
		e.OccurredAt, ok = parseTime(value)
		return ok
	case "duetime":
		e.AvailableAt, _ = parseTime(value)
	default:
		return false
	}
	return true
}

func (d *decoder) keep(name, value string) {
	if d.event.Headers == nil {
		d.event.Headers = map[string]string{}
	}
	d.event.Headers[name] = value
}

func (d *decoder) readVersions() error {
	version, err := parseCount("eventversion", d.version, 31)
	d.event.Version = max(int(version), 1)
	var aggregateErr error
	d.event.AggregateVersion, aggregateErr = parseCount("aggregateversion", d.aggregateVersion, 63)
	return errors.Join(err, aggregateErr)
}

func parseCount(name, value string, bits int) (int64, error) {
	if value = strings.TrimSpace(value); value == "" {
		return 0, nil
	}
	n, err := strconv.ParseUint(value, 10, bits)
	if err != nil {
		return 0, fmt.Errorf("the attribute %s is not a whole number from 0 to %d", name, uint64(1)<<bits-1)
	}
	return int64(n), nil
}

// parseTime reads RFC 3339, which allows lower case and a space for the T.
func parseTime(value string) (time.Time, bool) {
	t, err := time.Parse(time.RFC3339Nano, strings.Replace(strings.ToUpper(strings.TrimSpace(value)), " ", "T", 1))
	return t, err == nil
}
