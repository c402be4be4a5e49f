// Package customtransport is a complete transport for a destination that Postern
// does not know: a Redis stream.
package customtransport

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/core"
)

// Streams adds each message to the Redis stream that its topic names.
type Streams struct {
	// Client needs ContextTimeoutEnabled, so that a call ends with its context.
	Client *redis.Client
}

// Publish implements [core.Transport].
func (s Streams) Publish(ctx context.Context, batch []*core.Message) []error {
	pipeline := s.Client.Pipeline()
	replies := make([]*redis.StringCmd, len(batch))
	for i, m := range batch {
		fields := []any{"data", m.Payload, "content-type", m.ContentType}
		for name, value := range m.Attributes {
			fields = append(fields, "ce_"+name, value)
		}
		for name, value := range m.Headers {
			fields = append(fields, "header_"+name, value)
		}
		replies[i] = pipeline.XAdd(ctx, &redis.XAddArgs{Stream: m.Topic, Values: fields})
	}
	_, failed := pipeline.Exec(ctx)

	outcomes := make([]error, len(batch))
	for i, reply := range replies {
		// An entry with no id was not added, and its content is never the reason.
		if reply.Val() == "" {
			outcomes[i] = core.Unavailable(cmp.Or(reply.Err(), failed))
		}
	}
	return outcomes
}
