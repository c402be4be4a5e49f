package inbox

import (
	"context"

	"github.com/postern/postern/internal/cause"
)

// Message is a message as it arrived, before decoding. Its strings may hold any
// bytes, and any field may be empty.
type Message struct {
	// Key is the broker's unit of order, such as a Kafka record's key. A
	// CloudEvents partitionkey takes its place.
	Key string
	// Headers keep their names as sent, prefixes included.
	Headers []Header
	// Body is nil for a Kafka tombstone.
	Body []byte

	// ID, Type, ContentType and CorrelationID are the protocol's own fields,
	// where it has them: an AMQP message's properties, or a Watermill message's
	// UUID. CloudEvents attributes take their place.
	ID            string
	Type          string
	ContentType   string
	CorrelationID string

	// Receipt says where the message came from.
	Receipt Receipt
}

// Header is one header of a [Message]. A value that is not a string on the
// wire is given as text: a number in decimal, a table or an array as JSON.
type Header struct{ Name, Value string }

// Receipt is a message's place at its broker. It is stored in inbox_event.
type Receipt struct {
	// System is the kind of broker, such as "kafka", "rabbitmq" or "webhook".
	System string
	// Topic is the topic or queue.
	Topic string
	// Partition and Offset count only with HasOffset, which promises that they
	// name this message alone within Topic.
	Partition int32
	Offset    int64
	HasOffset bool
	// Redelivered is set if the broker says that it has delivered the message
	// before.
	Redelivered bool
}

func (m *Message) size() int {
	n := len(m.Key) + len(m.Body) + len(m.ID) + len(m.Type) + len(m.ContentType) + len(m.CorrelationID)
	for _, h := range m.Headers {
		n += len(h.Name) + len(h.Value)
	}
	return n
}

type messageKey struct{}

// MessageFrom returns, in a handler, the message that the event was decoded
// from. The handler must not change its headers or body. A [BatchHandler] first
// names the event, with core.CausedBy.
func MessageFrom(ctx context.Context) (Message, bool) {
	if call, ok := cause.BatchOf(ctx).(*batchCall); ok {
		if m := call.find(cause.From(ctx)); m != nil {
			return m.message, true
		}
	}
	m, ok := ctx.Value(messageKey{}).(*Message)
	if !ok {
		return Message{}, false
	}
	return *m, true
}
