package cache

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/core"
)

// Transport unlinks the keys in each message's payload, a JSON array of strings.
type Transport struct {
	client redis.UniversalClient
	owned  bool
}

// NewTransport returns a Transport on a client that stays the caller's to close.
func NewTransport(client redis.UniversalClient) *Transport {
	return &Transport{client: client}
}

// Close closes the client if [Open] made it.
func (t *Transport) Close() error {
	if !t.owned {
		return nil
	}
	return t.client.Close()
}

// Traits asks for batches large enough to fill a pipeline.
func (*Transport) Traits() core.Traits { return core.Traits{BatchSize: 1000, Check: checkKeys} }

func checkKeys(m *core.Message) error {
	if _, ok := decodeKeys(nil, m.Payload); !ok {
		return errNotKeys
	}
	return nil
}

var (
	errNotKeys = &core.Failure{
		Kind: core.KindPermanent, Code: "not_keys",
		Err: errors.New("the payload is not a JSON array of Redis keys"),
	}
	errUnanswered = errors.New("no reply")
)

// Publish unlinks the keys of the whole batch in one pipeline.
func (t *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := make([]error, len(batch))
	pipe := t.client.Pipeline()
	owners := make([]int, 0, len(batch)) // for each command, its message
	var keys []string
	for i, m := range batch {
		var ok bool
		if keys, ok = decodeKeys(keys, m.Payload); !ok {
			outcomes[i] = errNotKeys
			continue
		}
		// One key each, because a cluster refuses a command that spans slots.
		// No reply is negative, so a command that was never answered shows.
		for _, key := range keys {
			pipe.Unlink(ctx, key).SetVal(-1)
			owners = append(owners, i)
		}
	}

	commands, err := await(ctx, func() ([]redis.Cmder, error) { return pipe.Exec(ctx) })
	for n, i := range owners {
		switch {
		case outcomes[i] != nil:
		case n < len(commands) && commands[n].Err() != nil:
			outcomes[i] = classify(commands[n].Err())
		case n < len(commands) && commands[n].(*redis.IntCmd).Val() >= 0:
		case err != nil:
			outcomes[i] = classify(err)
		default:
			outcomes[i] = classify(errUnanswered)
		}
	}
	return outcomes
}

// classify never blames the message: only the server or its ACL can make UNLINK fail.
func classify(err error) error {
	classified := &core.Failure{Kind: core.KindUnavailable, Code: "redis_unreachable", Err: errors.New("unlink: " + describe(err))}
	if word := refusal(err); word != "" {
		classified.Code = "redis_" + strings.ToLower(word)
	}
	return classified
}
