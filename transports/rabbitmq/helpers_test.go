package rabbitmq_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/rabbitmq"
)

// place is an exchange and a queue of the same name, seen by a client that is
// not ours.
type place struct {
	t         *testing.T
	url, name string
	conn      *amqp.Connection
	ch        *amqp.Channel
	seen      []amqp.Delivery
}

// newPlace declares nothing, but removes both when the test ends.
func newPlace(t *testing.T, url string) *place {
	p := &place{t: t, url: url, name: testenv.Name("rabbitmq")}
	t.Cleanup(func() {
		_, _ = p.channel().QueueDelete(p.name, false, false, false)
		_ = p.channel().ExchangeDelete(p.name, false, false)
		_ = p.conn.Close()
	})
	return p
}

func (p *place) channel() *amqp.Channel {
	if p.ch == nil || p.ch.IsClosed() {
		if p.conn != nil {
			_ = p.conn.Close()
		}
		var err error
		p.conn, err = amqp.Dial(p.url)
		require.NoError(p.t, err)
		p.ch, err = p.conn.Channel()
		require.NoError(p.t, err)
	}
	return p.ch
}

func (p *place) withExchange() *place {
	require.NoError(p.t, p.channel().ExchangeDeclare(p.name, "topic", true, false, false, false, nil))
	return p
}

// withQueue binds routing keys of one word.
func (p *place) withQueue(args amqp.Table) *place {
	_, err := p.withExchange().channel().QueueDeclare(p.name, true, false, false, false, args)
	require.NoError(p.t, err)
	require.NoError(p.t, p.channel().QueueBind(p.name, "*", p.name, false, nil))
	return p
}

func (p *place) topology(q rabbitmq.Queue) rabbitmq.Topology {
	q.Name, q.Bindings = p.name, []rabbitmq.Binding{{Exchange: p.name}}
	return rabbitmq.Topology{Exchanges: []rabbitmq.Exchange{{Name: p.name}}, Queues: []rabbitmq.Queue{q}}
}

// received empties the queue, and returns all that it has ever held.
func (p *place) received() []amqp.Delivery {
	for {
		d, ok, err := p.channel().Get(p.name, true)
		require.NoError(p.t, err)
		if !ok {
			return p.seen
		}
		p.seen = append(p.seen, d)
	}
}

// ids returns the ids in order of first arrival.
func (p *place) ids() []string {
	var ids []string
	known := map[string]bool{}
	for _, d := range p.received() {
		if !known[d.MessageId] {
			known[d.MessageId] = true
			ids = append(ids, d.MessageId)
		}
	}
	return ids
}

func (p *place) messages(n int) []*core.Message {
	batch := make([]*core.Message, n)
	for i := range batch {
		batch[i] = &core.Message{Route: p.name, Topic: p.name, Event: core.Event{
			ID: core.NewID(), Source: "shop", Type: "Placed", Key: fmt.Sprint(i), ContentType: "application/json", Payload: []byte("{}"),
		}}
	}
	return batch
}

var queueTypes = map[string]amqp.Table{"classic": nil, "quorum": {"x-queue-type": "quorum"}}

func newTransport(t *testing.T, cfg rabbitmq.TransportConfig) *rabbitmq.Transport {
	transport, err := rabbitmq.NewTransport(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, transport.Close()) })
	return transport
}

// publish returns each outcome as "kind code", or "" for an acknowledgement.
func publish(t *testing.T, transport core.Transport, batch []*core.Message) []string {
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	outcomes := make([]string, len(batch))
	for i, err := range transport.Publish(ctx, batch) {
		if err != nil {
			f := core.Classify(err)
			outcomes[i] = string(f.Kind) + " " + f.Code
		}
	}
	return outcomes
}

// watched is a transport that reports each call's outcomes.
type watched struct {
	*rabbitmq.Transport
	report func(outcomes []error)
}

func (w watched) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := w.Transport.Publish(ctx, batch)
	w.report(outcomes)
	return outcomes
}

// failures counts the calls that end with a certain code.
type failures struct {
	watched
	calls atomic.Int32
}

func watchFailures(transport *rabbitmq.Transport, code string) *failures {
	f := &failures{}
	f.watched = watched{transport, func(outcomes []error) {
		if outcomes[0] != nil && core.Classify(outcomes[0]).Code == code {
			f.calls.Add(1)
		}
	}}
	return f
}

func (f *failures) wait(t *testing.T, calls int32) {
	testenv.Eventually(t, "calls to fail", func() bool { return f.calls.Load() >= calls })
}
