package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

// localSystem is the [Receipt.System] of a local route's messages.
const localSystem = "local"

// Local returns a transport that delivers to the consumer of that name in the relay's own
// database and schema, with no broker. Run the consumer in any process; it needs no source.
// Its handler gets the events that it would get through Kafka.
//
// An event is published once its effect is committed or it is stored in the inbox. A handler's
// failures are the consumer's to retry, and use none of the route's attempts. Until a consumer
// of that name has run once, the route has an outage and its events wait in the outbox.
func Local(consumer string) core.Transport { return local(consumer) }

// local is the consumer's name.
type local string

// Traits give each key a call of its own, so that a slow handler holds back no other, and
// allow enough of them to fill the batches of all of a consumer's workers. Together they
// hold at most minBuffer messages, so that none waits for room, or for long.
func (local) Traits() core.Traits {
	return core.Traits{BatchSize: 256, Concurrency: 2048, Ordered: true, OneKey: true}
}

// CheckSettings makes a bad name an error of core.NewRelay.
func (l local) CheckSettings() error {
	if l == "" {
		return errors.New("inbox.Local: the consumer's name is empty")
	}
	return text.CheckName("inbox.Local: the consumer's name", string(l), maxNameBytes)
}

var errNoRelay = errors.New("inbox.Local works only in a relay, and needs the context that the relay gave to Publish")

func (l local) Publish(ctx context.Context, batch []*core.Message) []error {
	rest, err := l.deliver(ctx, batch)
	outcomes := make([]error, len(batch))
	if err != nil {
		err = fmt.Errorf("the local consumer %q: %w", string(l), err)
		failure := &core.Failure{Kind: core.KindUnavailable, Code: "local_consumer", Err: err}
		copy(outcomes[len(batch)-rest:], slices.Repeat([]error{failure}, rest))
	}
	return outcomes
}

// deliver hands messages to the consumer if it runs in this process, and stores those that it
// does not finish. An error is that of the last rest messages.
func (l local) deliver(ctx context.Context, batch []*core.Message) (rest int, err error) {
	host := relay.HostOf(ctx)
	if host == nil {
		return len(batch), errNoRelay
	}
	link := linkTo(host, l)
	to, err := link.recipient(ctx)
	if err != nil {
		return len(batch), err
	}
	messages := make([]Message, len(batch))
	for i, m := range batch {
		messages[i] = localMessage(m)
	}
	if r := residents.at(to.Address); r != nil {
		if messages, err = r.offer(ctx, batch, messages, to.Instances > 1); err != nil {
			return len(messages), err
		}
	}
	if len(messages) == 0 {
		return 0, nil
	}
	return len(messages), link.store(ctx, to, messages)
}

// localMessage returns what a Kafka source would make of m's record.
func localMessage(m *core.Message) Message {
	e, headers := (*wire.Event)(&m.Event), make([]Header, 0, len(wire.Attributes)+len(m.Headers))
	wire.KafkaHeaders(e, m.CreatedAt, func(name, value string) { headers = append(headers, Header{name, value}) })
	return Message{
		Key: m.Key, Headers: headers, Body: wire.KafkaValue(e),
		Receipt: Receipt{System: localSystem, Topic: m.Topic, Offset: m.Position, HasOffset: true},
	}
}
