package rabbitmq

import (
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

const (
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

// spareOutgoing saves making each message's table, which costs more than filling it.
var spareOutgoing = sync.Pool{New: func() any { return &outgoing{Publishing: amqp.Publishing{Headers: amqp.Table{}}} }}

// recycle is safe once the message has its outcome: the client keeps nothing of what it has written.
func (o *outgoing) recycle() {
	clear(o.Headers)
	*o = outgoing{Publishing: amqp.Publishing{Headers: o.Headers}}
	spareOutgoing.Put(o)
}

func (t *Transport) encode(m *core.Message) (*outgoing, error) {
	exchange, routingKey := t.address(m)
	if err := t.checkTo(exchange, routingKey, m); err != nil {
		return nil, err
	}
	out := spareOutgoing.Get().(*outgoing)
	*out = outgoing{exchange: exchange, routingKey: routingKey, Publishing: amqp.Publishing{
		DeliveryMode:  amqp.Persistent,
		MessageId:     m.ID,
		Type:          m.Type,
		ContentType:   m.ContentType,
		CorrelationId: m.CorrelationID,
		Headers:       out.Headers,
		Body:          m.Payload,
	}}
	out.frameBytes = frameReserve + len(m.ID) + len(m.Type) + len(m.ContentType) + len(m.CorrelationID)
	if m.OccurredAt.Unix() > 0 { // The property is unsigned.
		out.Timestamp = m.OccurredAt
	}

	for name, value := range m.Headers {
		if name != wire.OwnUUID {
			out.setHeader(wire.AMQP.Rename(name), value)
		}
	}
	for a, value := range wire.Encode((*wire.Event)(&m.Event), m.CreatedAt) {
		out.setHeader(a.Header(wire.AMQP), value)
		if a.Unprefixed {
			out.setHeader(a.Name, value)
		}
	}
	out.setHeader(wire.WatermillUUID, wire.UUIDOf(m.ID, m.Headers))
	return out, nil
}

func (o *outgoing) setHeader(name, value string) {
	o.Headers[name] = value
	o.frameBytes += fieldOverhead + len(name) + len(value)
}

func (o *outgoing) unroutable() bool {
	return *o.outcome != nil && core.Classify(*o.outcome).Code == codeUnroutable
}
