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
	// cqrsName is where Watermill's cqrs marshalers put an event's name.
	cqrsName = "name"
	// amqpRedelivered is set by watermill-amqp's subscriber.
	amqpRedelivered = "_watermill_amqp_redelivered"
)

// toMessage makes a CloudEvent in binary mode, with only the given attributes
// unless those are nil.
func toMessage(e *core.Message, only []string) *message.Message {
	msg := message.NewMessage(wire.UUIDOf(e.ID, e.Headers), wire.KafkaValue((*wire.Event)(&e.Event)))
	msg.Metadata = make(message.Metadata, len(e.Headers)+14)
	for name, value := range e.Headers {
		if name != wire.OwnUUID {
			msg.Metadata[wire.Kafka.Rename(name)] = value
		}
	}
	wanted := func(name string) bool { return only == nil || slices.Contains(only, name) }
	for a, value := range wire.Encode((*wire.Event)(&e.Event), e.CreatedAt) {
		// A time must not travel without the due time that corrects it, nor a UUID
		// without the id that outranks it.
		if wanted(a.Name) || a.Name == wire.DueTime && wanted(wire.Time) || a.Name == wire.ID && msg.UUID != e.ID {
			msg.Metadata[a.Header(wire.Kafka)] = value
			if a.Unprefixed {
				msg.Metadata[a.Name] = value
			}
		}
	}
	if wanted(wire.DataContentType) || wire.Structured(e.ContentType) || e.ContentType == core.Tombstone {
		msg.Metadata[wire.ContentType] = e.ContentType
	}
	return msg
}

// toEvent reads a message that is being published.
func toEvent(topic string, msg *message.Message) (core.Event, error) {
	headers := headersOf(msg.Metadata)
	contentType := wire.ContentTypeOf("", headers)
	// Given no content type, the decoder leaves the payload alone, even a batch.
	headers = slices.DeleteFunc(headers, func(h inbox.Header) bool { return strings.EqualFold(h.Name, wire.ContentType) })
	e, err := inbox.Decode(inbox.Message{Headers: headers, Body: msg.Payload})
	e.ContentType = cmp.Or(contentType, e.ContentType)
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

// toInbox reads a message that a subscriber has delivered.
func toInbox(topic string, msg *message.Message) inbox.Message {
	m := inbox.Message{
		ID: msg.UUID, Type: msg.Metadata[cqrsName], Headers: headersOf(msg.Metadata), Body: msg.Payload,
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
func headersOf(metadata message.Metadata) []inbox.Header {
	headers := make([]inbox.Header, 0, len(metadata))
	for name, value := range metadata {
		headers = append(headers, inbox.Header{Name: name, Value: value})
	}
	slices.SortFunc(headers, func(a, b inbox.Header) int { return cmp.Compare(a.Name, b.Name) })
	return headers
}
