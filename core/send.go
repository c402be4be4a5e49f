package core

import "context"

// Send makes a [Transport] of a function that sends one message. It returns nil once the
// destination has the message, or an error as [Transport.Publish] does.
//
// Each message is a call of its own, so a slow one holds back only its key. A lane has up
// to 16 in flight, and a route 64; [Route.Limit] and [Route.LaneLimit] can lower those.
type Send func(ctx context.Context, m *Message) error

// Traits asks for one message in a call.
func (Send) Traits() Traits { return Traits{BatchSize: 1, Concurrency: 16, TotalConcurrency: 64} }

// Publish calls f for each message, in order, until ctx ends.
func (f Send) Publish(ctx context.Context, batch []*Message) []error {
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		if outcomes[i] = ctx.Err(); outcomes[i] == nil {
			outcomes[i] = f(ctx, m)
		}
	}
	return outcomes
}
