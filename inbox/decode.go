package inbox

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/core"
)

const (
	watermillID = "_watermill_message_uuid"
	debeziumID  = "id"
	httpPrefix  = "ce-"
)

var attributePrefixes = [...]string{"ce_", httpPrefix, "cloudevents_", "cloudevents:"}

// Decode reads a message as a CloudEvent, in binary mode under any protocol's
// prefix or in structured JSON mode. Letter case in header names does not
// matter, and the last of a repeated header counts.
//
// Without a CloudEvents id, the event's ID is Watermill's UUID, the protocol's
// own id or Debezium's "id" header, in that order, or else empty. Headers that
// fill no field are kept in the event's Headers.
//
// With an error, Decode also returns as much of the event as it could read.
func Decode(m Message) (core.Event, error) {
	var d decoder
	var uuid, debezium, contentType, traceParent, traceState, correlation string
	for _, h := range m.Headers {
		if name, value, ok := cutAttribute(h); ok && d.set(name, value) {
			continue
		}
		switch {
		case strings.EqualFold(h.Name, "content-type"):
			contentType = h.Value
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
	contentType = cmp.Or(m.ContentType, contentType)
	var err error
	// An event in binary mode may carry another event as its data.
	if e.ID == "" && hasPrefixFold(strings.TrimSpace(contentType), structuredType) {
		err = d.readStructured(contentType, m.Body)
	} else {
		e.ContentType = cmp.Or(contentType, e.ContentType)
	}
	// "id" comes last, since others use that name for an entity's id.
	e.ID = cmp.Or(e.ID, uuid, m.ID, unquote(debezium))
	e.Type = cmp.Or(e.Type, m.Type)
	e.Key = cmp.Or(e.Key, m.Key)
	e.CorrelationID = cmp.Or(e.CorrelationID, m.CorrelationID, correlation)
	if e.TraceParent == "" {
		e.TraceParent, e.TraceState = traceParent, traceState
	}
	err = errors.Join(err, d.readVersions())
	return d.event, err
}

// decoder gathers an event's attributes.
type decoder struct {
	event                     core.Event
	version, aggregateVersion string
}

// set takes an attribute by its lower-case name, and reports whether it is one
// that an event has a field for.
func (d *decoder) set(name, value string) bool {
	e := &d.event
	switch name {
	case "specversion":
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
		// Nothing depends on the time, so one that cannot be read stays a header.
		var ok bool
		e.OccurredAt, ok = parseTime(value)
		return ok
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

// cutAttribute reads a header as a CloudEvents attribute.
func cutAttribute(h Header) (name, value string, ok bool) {
	for _, prefix := range attributePrefixes {
		if !hasPrefixFold(h.Name, prefix) {
			continue
		}
		value = h.Value
		if prefix == httpPrefix {
			value = unquote(value)
			// Some senders do not encode, so a stray % stands for itself.
			if decoded, err := url.PathUnescape(value); err == nil {
				value = decoded
			}
		}
		return strings.ToLower(h.Name[len(prefix):]), value, true
	}
	return "", "", false
}

// unquote undoes the double quotes that HTTP allows around a value, and that
// Kafka Connect's JSON converter puts there.
func unquote(s string) string {
	if strings.HasPrefix(s, `"`) {
		if inner, err := strconv.Unquote(s); err == nil {
			return inner
		}
	}
	return s
}

func hasPrefixFold(s, prefix string) bool {
	return len(s) >= len(prefix) && strings.EqualFold(s[:len(prefix)], prefix)
}
