package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
)

const (
	batchSize              = 256
	defaultConcurrency     = 8
	defaultMaxMessageBytes = 16 << 20
)

// TransportConfig configures a [Transport]. Only URL is required.
type TransportConfig struct {
	// URL is the broker's amqp:// or amqps:// address. Beside RabbitMQ's own
	// query parameters it takes "exchange", which stands for [ToExchange].
	URL string
	// TLS configures an amqps:// connection. The default trusts the system's
	// roots, or the URL's cacertfile.
	TLS *tls.Config
	// Address says where each message goes. By default its topic is the
	// exchange and its type the routing key.
	Address Address
	// Topology is declared on each new connection. The default declares nothing.
	Topology Topology
	// MaxMessageBytes refuses a larger payload at enqueue, or else unsent. The
	// default is 16 MiB. If the broker's max_message_size is lower, set it here too:
	// otherwise an oversized message makes those sent with it arrive twice.
	MaxMessageBytes int
	// Concurrency is the most batches, and so connections, that one route uses
	// at once. The default is 8.
	Concurrency int
}

// Transport is a [core.Transport] that publishes to RabbitMQ. Several routes can
// share one, and still fail and recover apart.
type Transport struct {
	address         Address
	maxMessageBytes int
	concurrency     int
	pool            pool
}

// NewTransport returns a transport. It does not connect, so the broker may be down.
func NewTransport(cfg TransportConfig) (*Transport, error) {
	b, err := newBroker(cfg.URL, cfg.TLS, cfg.Topology)
	if err == nil {
		err = cfg.complete(b)
	}
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return &Transport{
		address:         cfg.Address,
		maxMessageBytes: cmp.Or(cfg.MaxMessageBytes, defaultMaxMessageBytes),
		concurrency:     cmp.Or(cfg.Concurrency, defaultConcurrency),
		pool:            pool{broker: b, open: map[*publisher]struct{}{}},
	}, nil
}

func (cfg *TransportConfig) complete(b *broker) error {
	switch query := b.url.Query(); {
	case cfg.MaxMessageBytes < 0:
		return fmt.Errorf("TransportConfig.MaxMessageBytes is %d; it must not be negative", cfg.MaxMessageBytes)
	case cfg.Concurrency < 0:
		return fmt.Errorf("TransportConfig.Concurrency is %d; it must not be negative", cfg.Concurrency)
	case query.Has("exchange") && cfg.Address != nil:
		return errors.New("URL names an exchange and Address is set; choose one")
	case query.Has("exchange"):
		cfg.Address = ToExchange(query.Get("exchange"))
		return cmp.Or(checkShort("URL's exchange", query.Get("exchange")), text.CheckEnds("URL's exchange", query.Get("exchange")))
	case cfg.Address == nil:
		cfg.Address = toTopic
	}
	return nil
}

// Traits does not declare Ordered: a full queue can reject one message and take
// the next.
func (t *Transport) Traits() core.Traits {
	return core.Traits{BatchSize: batchSize, Concurrency: t.concurrency, Check: t.check, Lane: t.lane}
}

// lane tells a topic's types apart, unless the topic is the routing key: each may lead
// to another queue. The empty name leaves a message in its topic's lane.
func (t *Transport) lane(m *core.Message) string {
	if _, routingKey := t.address(m); routingKey == m.Topic {
		return ""
	}
	if m.Tenant == "" {
		return m.Topic + ":" + m.Type
	}
	return m.Topic + ":" + m.Type + "/" + m.Tenant
}

// Publish sends the whole batch, and then waits for the broker's confirms.
func (t *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := make([]error, len(batch))
	valid := make([]*outgoing, 0, len(batch))
	for i, m := range batch {
		var out *outgoing
		if out, outcomes[i] = t.encode(m); out != nil {
			out.outcome = &outcomes[i]
			valid = append(valid, out)
		}
	}
	for part := range slices.Chunk(valid, batchSize) {
		t.deliver(ctx, part)
	}
	for _, out := range valid {
		out.recycle()
	}
	return outcomes
}

// Close closes the connections. Call it after the relay has stopped.
func (t *Transport) Close() error {
	t.pool.close()
	return nil
}

// deliver gives each message an outcome. When the broker refuses one without
// saying which, it sends the unconfirmed ones again apart.
func (t *Transport) deliver(ctx context.Context, batch []*outgoing) {
	unknown, err := t.send(ctx, batch)
	if err == nil {
		return
	}
	about, kind, code := diagnose(err)
	if parts := split(unknown, about); len(parts) > 1 {
		for _, part := range parts {
			t.deliver(ctx, part)
		}
		return
	}
	for _, m := range unknown {
		*m.outcome = failure(kind, code, err)
	}
}

func (t *Transport) send(ctx context.Context, batch []*outgoing) (unknown []*outgoing, err error) {
	pub, err := t.pool.take(ctx)
	if err != nil {
		return batch, err
	}
	defer t.pool.giveBack(ctx, pub)
	unknown, err = pub.send(ctx, batch)
	if !t.pool.broker.topology.empty() && slices.ContainsFunc(batch, (*outgoing).unroutable) {
		pub.discard = true // The next connection declares the missing queue again.
	}
	return unknown, err
}

// split groups the messages that an error of a scope concerns alike.
func split(batch []*outgoing, about scope) [][]*outgoing {
	switch about {
	case ofMessage:
		return slices.Collect(slices.Chunk(batch, 1))
	case ofExchange:
		var parts [][]*outgoing
		for _, m := range batch {
			i := slices.IndexFunc(parts, func(part []*outgoing) bool { return part[0].exchange == m.exchange })
			if i < 0 {
				i, parts = len(parts), append(parts, nil)
			}
			parts[i] = append(parts[i], m)
		}
		return parts
	default:
		return [][]*outgoing{batch}
	}
}
