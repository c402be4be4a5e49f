package watermill

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/wire"
)

const (
	attributePrefix = wire.Prefix
	// contentTypeAttribute travels as the metadata "content-type".
	contentTypeAttribute = "datacontenttype"
	// cqrsName is where Watermill's cqrs marshalers put an event's name.
	cqrsName = "name"
	// amqpRedelivered is set by watermill-amqp's subscriber.
	amqpRedelivered = "_watermill_amqp_redelivered"
)

// toMessage makes a CloudEvent in binary mode, with only the given attributes
// unless those are nil.
func toMessage(e *core.Message, only []string) *message.Message {
	msg := message.NewMessage(e.ID, e.Payload)
	if e.Payload == nil {
		msg.Payload = []byte{} // nil would be a Kafka tombstone.
	}
	msg.Metadata = make(message.Metadata, len(e.Headers)+14)
	for name, value := range e.Headers {
		msg.Metadata[wire.Rename(name, attributePrefix)] = value
	}
	for name, value := range e.Attributes {
		// A time must not travel without the due time that corrects it.
		if only != nil && !slices.Contains(only, name) && (name != "duetime" || !slices.Contains(only, "time")) {
			continue
		}
		msg.Metadata[metadataKeys[name]] = value
		if name == "traceparent" || name == "tracestate" {
			msg.Metadata[name] = value
		}
	}
	if only == nil || slices.Contains(only, contentTypeAttribute) || wire.Structured(e.ContentType) {
		msg.Metadata["content-type"] = e.ContentType
	}
	return msg
}

// metadataKeys holds the prefixed name of each attribute that an event can have.
var metadataKeys = func() map[string]string {
	full := core.Event{
		ID: "x", Source: "x", Type: "x", Version: 1, Key: "x", Tenant: "x", AggregateType: "x", AggregateID: "x",
		AggregateVersion: 1, CorrelationID: "x", CausationID: "x", TraceParent: "x", TraceState: "x", OccurredAt: time.Unix(0, 0),
		AvailableAt: time.Unix(60, 0),
	}
	keys := map[string]string{}
	for name := range full.Attributes {
		keys[name] = attributePrefix + name
	}
	return keys
}()

func isAttribute(name string) bool { return metadataKeys[name] != "" || name == contentTypeAttribute }

// toEvent reads a message that is being published.
func toEvent(topic string, msg *message.Message) (core.Event, error) {
	// Given no content type, the decoder leaves the payload alone, even a batch.
	headers := slices.DeleteFunc(headersOf(msg), func(h inbox.Header) bool { return strings.EqualFold(h.Name, "content-type") })
	e, err := inbox.Decode(inbox.Message{Headers: headers, Body: msg.Payload})
	e.ContentType = cmp.Or(contentTypeOf(msg.Metadata), e.ContentType)
	if wire.IsEnvelope(e.ContentType) {
		outer := e
		e, err = inbox.Decode(inbox.Message{ContentType: outer.ContentType, Headers: headers, Body: msg.Payload})
		e.Payload, e.ContentType, e.Headers = msg.Payload, outer.ContentType, outer.Headers
	} else {
		// The UUID outranks an id in the metadata, which may be copied from another message.
		e.ID = cmp.Or(msg.UUID, core.NewID())
	}
	e.Type = cmp.Or(e.Type, msg.Metadata[cqrsName], topic)
	e.AvailableAt = time.Time{} // A duetime says when another sender had it, and asks for no delay.
	if e.ContentType == "" && !json.Valid(e.Payload) {
		e.ContentType = "application/octet-stream"
	}
	return e, err
}

// contentTypeOf returns, of several, the one that the inbox would read.
func contentTypeOf(metadata message.Metadata) (contentType string) {
	var last string
	for name, value := range metadata {
		if strings.EqualFold(name, "content-type") && name > last {
			last, contentType = name, value
		}
	}
	return contentType
}

// toInbox reads a message that a subscriber has delivered.
func toInbox(topic string, msg *message.Message) inbox.Message {
	m := inbox.Message{
		ID: msg.UUID, Type: msg.Metadata[cqrsName], Headers: headersOf(msg), Body: msg.Payload,
		Receipt: inbox.Receipt{System: "watermill", Topic: topic, Redelivered: msg.Metadata[amqpRedelivered] == "true"},
	}
	readRecord(msg.Context(), &m)
	return m
}

// fromInbox undoes toInbox, also for a message that was parked since.
func fromInbox(m inbox.Message) *message.Message {
	msg := message.NewMessage(m.ID, slices.Clone(m.Body)) // Watermill's handlers may change it.
	for _, h := range m.Headers {
		msg.Metadata[h.Name] = h.Value
	}
	return msg
}

// headersOf sorts the metadata, so that a message always decodes the same way.
func headersOf(msg *message.Message) []inbox.Header {
	headers := make([]inbox.Header, 0, len(msg.Metadata)+1)
	for name, value := range msg.Metadata {
		headers = append(headers, inbox.Header{Name: name, Value: value})
	}
	slices.SortFunc(headers, func(a, b inbox.Header) int { return cmp.Compare(a.Name, b.Name) })
	return headers
}
