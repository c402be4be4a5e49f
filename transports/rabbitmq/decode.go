package rabbitmq

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/inbox"
)

// decode sets no key. The routing key is usually an event's type, and as a key
// it would let one bad message hold back all of its kind.
func (s *Source) decode(d *amqp.Delivery) inbox.Message {
	headers := make([]inbox.Header, 0, len(d.Headers)+1)
	for name, value := range d.Headers {
		headers = append(headers, inbox.Header{Name: name, Value: headerText(value)})
	}
	// Names that differ only in case must be read alike on every delivery.
	slices.SortFunc(headers, func(a, b inbox.Header) int { return cmp.Compare(a.Name, b.Name) })
	if d.ContentEncoding != "" {
		headers = append(headers, inbox.Header{Name: "content-encoding", Value: d.ContentEncoding})
	}
	eventType := d.Type
	if eventType == "" && s.routingKeyAsType {
		eventType = d.RoutingKey
	}
	return inbox.Message{
		Headers:       headers,
		Body:          d.Body,
		ID:            d.MessageId,
		Type:          eventType,
		ContentType:   d.ContentType,
		CorrelationID: d.CorrelationId,
		Receipt:       inbox.Receipt{System: "rabbitmq", Topic: s.queue, Redelivered: d.Redelivered},
	}
}

func headerText(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		divisor := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), divisor).FloatString(int(v.Scale))
	}
	if text, err := json.Marshal(value); err == nil {
		return string(text)
	}
	return fmt.Sprint(value) // JSON has no NaN.
}
