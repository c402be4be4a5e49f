package rabbitmq

import (
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/inbox"
)

// A quorum queue drops a message that has come back too often, and counts each
// stop, lost connection and consumer timeout for every unacknowledged message. A
// policy's limit overrides a higher argument, and AMQP cannot read it. So a
// message that keeps coming back is moved into the consumer's database.
const (
	// maxReturns is how many returns put a message at risk. One is every deploy's
	// share, and handling messages from the database is slower.
	maxReturns = 2
	// maxKept is the most messages that are stored before their acks are sent.
	maxKept = 100
	// keepTimeout is how long a source that is stopping goes on storing them, and
	// lingerTime how long it waits for the next.
	keepTimeout = 5 * time.Second
	lingerTime  = 100 * time.Millisecond
)

func atRisk(d *amqp.Delivery) bool {
	switch returns := d.Headers["x-delivery-count"].(type) {
	case int64:
		return d.Redelivered && returns >= maxReturns
	case int32:
		return d.Redelivered && returns >= maxReturns
	}
	return false
}

// keep stores messages and acknowledges them. Those that have come back most often
// are the first that a queue delivers, so they pass no other.
func (s *subscription) keep(ctx context.Context, batch []tagged) {
	if len(batch) == 0 {
		return
	}
	messages := make([]inbox.Message, len(batch))
	for i, m := range batch {
		messages[i] = m.Message
	}
	kept := s.custody.Keep(ctx, messages...) == nil
	for _, m := range batch {
		if kept {
			s.finished <- m.tag
		}
		s.room.Release(m.weight())
	}
}

// outlast returns a context that ends a while after ctx does.
func outlast(ctx context.Context, by time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(by, cancel) })
	return longer, func() { stop(); cancel() }
}
