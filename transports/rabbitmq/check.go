package rabbitmq

import (
	"cmp"
	"fmt"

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
)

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
