package inbox

import "context"

// Source feeds a [Consumer] from a broker.
type Source interface {
	// Consume passes messages to deliver until ctx ends. Then it sends the
	// acknowledgements that it still holds, and returns nil. The consumer ends
	// ctx only after its last call of an ack function.
	//
	// Consume rides out broker outages by itself. An error stops the consumer.
	//
	// A consumer that has been without its database for 10 to 20 s ends ctx, so that
	// the broker gives the messages to another instance, and calls Consume again once
	// the database is back. [Custody.Stay] prevents that.
	Consume(ctx context.Context, deliver Deliver) error
}

// Deliver queues a message and returns without waiting for its handler. It
// blocks while the consumer's buffer is full, which may last as long as an
// outage does, and returns an error only when ctx has ended. It may be called
// concurrently; messages with one key are handled in the order of the calls.
// The consumer keeps m's headers and body, so the source must not reuse them.
//
// The consumer calls ack at most once, when the message's effect is committed
// or the message is stored. Calls come from any goroutine and in any order, and
// must not block. There is no negative acknowledgement.
//
// ctx stands for the source's right to the message: use one for all the
// messages of a partition's assignment or of an AMQP channel, and end it when
// that is lost. Its messages that have not begun are then dropped without an
// ack, for the broker to deliver again. One that has begun may still be acked.
type Deliver func(ctx context.Context, m Message, ack func()) error

// SourceFunc makes a [Source] of a function.
type SourceFunc func(ctx context.Context, deliver Deliver) error

// Consume calls f.
func (f SourceFunc) Consume(ctx context.Context, deliver Deliver) error { return f(ctx, deliver) }
