package rabbitmq

import (
	"cmp"
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

const (
	// maxShortString bounds names and properties. The client drops the whole
	// connection over a longer one.
	maxShortString = 255
	// maxHeaders leaves room for ours and the broker's below 8,192, past which
	// Go consumers cannot read the message and lose their connection.
	maxHeaders = 8000
	// fieldOverhead is what a string in a table costs beyond its name and value.
	fieldOverhead = 6
	// frameReserve covers a header frame's fixed fields, and the headers that
	// the broker adds on delivery.
	frameReserve = 512
)

// outgoing is a message ready to send, and what became of it.
type outgoing struct {
	exchange, routingKey string
	amqp.Publishing
	// frameBytes is the size of the properties, which must fit in one frame.
	frameBytes int
	outcome    *error
}

// check refuses a message that no broker would take from this transport.
func (t *Transport) check(m *core.Message) error {
	exchange, routingKey := t.address(m)
	return t.checkTo(exchange, routingKey, m)
}

func (t *Transport) checkTo(exchange, routingKey string, m *core.Message) error {
	if len(m.Payload) > t.maxMessageBytes {
		return failure(core.KindPermanent, codeTooLarge,
			fmt.Errorf("the payload is %d bytes; MaxMessageBytes is %d", len(m.Payload), t.maxMessageBytes))
	}
	if len(m.Headers) > maxHeaders {
		return failure(core.KindPermanent, codeTooLarge, fmt.Errorf("there are %d headers; the limit is %d", len(m.Headers), maxHeaders))
	}
	err := cmp.Or(
		checkShort("the exchange", exchange), checkShort("the routing key", routingKey),
		checkShort("the id", m.ID), checkShort("the type", m.Type),
		checkShort("the content type", m.ContentType), checkShort("the correlation id", m.CorrelationID))
	for name := range m.Headers {
		if name == "CC" || name == "BCC" {
			err = fmt.Errorf("header %s is refused: RabbitMQ reads it as more routing keys", name)
		}
		err = cmp.Or(err, checkShort("a header's name", wire.AMQP.Rename(name)))
	}
	if err != nil {
		return failure(core.KindPermanent, codeInvalid, err)
	}
	return nil
}

func (t *Transport) encode(m *core.Message) (*outgoing, error) {
	exchange, routingKey := t.address(m)
	if err := t.checkTo(exchange, routingKey, m); err != nil {
		return nil, err
	}
	out := &outgoing{exchange: exchange, routingKey: routingKey, Publishing: amqp.Publishing{
		DeliveryMode:  amqp.Persistent,
		MessageId:     m.ID,
		Type:          m.Type,
		ContentType:   m.ContentType,
		CorrelationId: m.CorrelationID,
		Headers:       make(amqp.Table, len(m.Headers)+18),
		Body:          m.Payload,
	}}
	out.frameBytes = frameReserve + len(m.ID) + len(m.Type) + len(m.ContentType) + len(m.CorrelationID)
	if m.OccurredAt.Unix() > 0 { // The property is unsigned.
		out.Timestamp = m.OccurredAt
	}

	for name, value := range m.Headers {
		out.setHeader(wire.AMQP.Rename(name), value)
	}
	for a, value := range wire.Encode((*wire.Event)(&m.Event), m.CreatedAt) {
		out.setHeader(a.Header(wire.AMQP), value)
		if a.Unprefixed {
			out.setHeader(a.Name, value)
		}
	}
	out.setHeader(wire.WatermillUUID, m.ID)
	return out, nil
}

func (o *outgoing) setHeader(name, value string) {
	o.Headers[name] = value
	o.frameBytes += fieldOverhead + len(name) + len(value)
}

func checkShort(what, value string) error {
	if len(value) > maxShortString {
		return fmt.Errorf("%s is %d bytes; AMQP's limit is %d", what, len(value), maxShortString)
	}
	return nil
}

func checkName(what, value string) error {
	if value == "" {
		return fmt.Errorf("%s is empty", what)
	}
	return cmp.Or(checkShort(what, value), text.CheckEnds(what, value))
}

func (o *outgoing) unroutable() bool {
	return *o.outcome != nil && core.Classify(*o.outcome).Code == codeUnroutable
}
