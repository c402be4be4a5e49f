package rabbitmq_test

import (
	"context"
	"math"
	"slices"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/rabbitmq"
)

type delivered struct {
	inbox.Message
	ctx context.Context
	ack func()
}

// tap stands in for a consumer whose buffer is full until the test takes a message.
type tap struct {
	t        *testing.T
	messages chan delivered
	stop     func()
}

func newSource(t *testing.T, cfg rabbitmq.SourceConfig) *rabbitmq.Source {
	cfg.Logger = testenv.Logger(t)
	source, err := rabbitmq.NewSource(cfg)
	require.NoError(t, err)
	return source
}

func newTap(t *testing.T, cfg rabbitmq.SourceConfig) *tap {
	source, messages := newSource(t, cfg), make(chan delivered)
	return &tap{t, messages, testenv.Background(t, func(ctx context.Context) error {
		return source.Consume(ctx, func(ctx context.Context, m inbox.Message, ack func()) error {
			select {
			case messages <- delivered{m, ctx, ack}:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	})}
}

func (tp *tap) next() delivered {
	select {
	case m := <-tp.messages:
		return m
	case <-time.After(testenv.Patience):
		require.FailNow(tp.t, "no message was delivered")
		return delivered{}
	}
}

// put publishes as a bare client does.
func (p *place) put(messages ...amqp.Publishing) {
	require.NoError(p.t, p.channel().Confirm(false))
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		confirms[i], err = p.channel().PublishWithDeferredConfirm(p.name, "bare", false, false, m)
		require.NoError(p.t, err)
	}
	for _, confirm := range confirms {
		require.True(p.t, confirm.Wait())
	}
}

func (p *place) putIDs(ids ...string) {
	for _, id := range ids {
		p.put(amqp.Publishing{MessageId: id})
	}
}

func TestStopSendsItsAcksAndLeavesTheRest(t *testing.T) {
	t.Parallel()
	for name, args := range queueTypes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlace(t, testenv.AMQPURL(t)).withQueue(args)
			p.putIDs("1", "2", "3", "4")
			tp := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name})
			first, _, third := tp.next(), tp.next(), tp.next()
			third.ack()
			first.ack()
			tp.stop()
			testenv.Eventually(t, "two messages to return", func() bool { return len(p.ids()) >= 2 })
			assert.ElementsMatch(t, []string{"2", "4"}, p.ids())
		})
	}
}

func TestSlowMessageDoesNotUseUpThePrefetch(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	p.putIDs("slow", "1", "2", "3")
	tp := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name, Prefetch: 2})
	tp.next()
	for _, id := range []string{"1", "2", "3"} {
		m := tp.next()
		assert.Equal(t, id, m.ID)
		m.ack()
	}
}

func TestLostConnectionRedeliversInOrder(t *testing.T) {
	t.Parallel()
	for name, q := range map[string]rabbitmq.Queue{"classic": {Classic: true}, "quorum": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newPlace(t, testenv.AMQPURL(t))
			network, proxied := proxy.ForURL(t, p.url)
			batch := p.messages(3)
			publish(t, newTransport(t, rabbitmq.TransportConfig{URL: p.url, Topology: p.topology(q)}), batch)
			tp := newTap(t, rabbitmq.SourceConfig{URL: proxied, Queue: p.name, Prefetch: 2})

			lost := tp.next()
			network.Cut()
			<-lost.ctx.Done()
			network.Restore()
			again := tp.next()
			lost.ack() // Its tag must mean nothing on the new channel.
			assert.Equal(t, batch[0].ID, again.ID)
			assert.True(t, again.Receipt.Redelivered)
			again.ack()
			assert.Equal(t, batch[1].ID, tp.next().ID)
			assert.Equal(t, batch[2].ID, tp.next().ID)
			assert.NoError(t, again.ctx.Err())
		})
	}
}

func TestSourceWaitsForItsQueueAndOutlivesIt(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t))
	tp := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name})
	for _, id := range []string{"before", "after"} {
		p.withQueue(nil).putIDs(id)
		assert.Equal(t, id, tp.next().ID)
		_, err := p.channel().QueueDelete(p.name, false, false, false)
		require.NoError(t, err)
	}
}

func TestSourceStopsWhileTheBrokerIsSilent(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	network, proxied := proxy.ForURL(t, p.url)
	p.putIDs("1")
	tp := newTap(t, rabbitmq.SourceConfig{URL: proxied + "?heartbeat=600", Queue: p.name})
	m := tp.next()
	network.BlackHole()
	m.ack()
	tp.stop()
	network.Restore()
	testenv.Eventually(t, "the message to return", func() bool { return len(p.ids()) == 1 })
}

func TestSourceResumesAfterItsBufferWasFull(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	large := amqp.Publishing{Body: make([]byte, 8<<20)}
	tp := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name})
	p.put(slices.Repeat([]amqp.Publishing{large}, 7)...)
	for range 7 {
		m := tp.next()
		assert.Len(t, m.Body, len(large.Body))
		assert.False(t, m.Receipt.Redelivered)
	}
}

func TestHeadersOfEveryTypeArriveAsText(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	p.put(amqp.Publishing{MessageId: "7", CorrelationId: "chain", ContentType: "text/plain", ContentEncoding: "gzip", Headers: amqp.Table{
		"array": []any{int32(1), "a"}, "bool": true, "bytes": []byte("\x00\xff"), "decimal": amqp.Decimal{Scale: 2, Value: 1205},
		"float": 1.5, "int": int64(math.MaxInt64), "null": nil, "table": amqp.Table{"a": int16(1)}, "time": time.Unix(0, 0),
	}})
	m := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name}).next()
	headers := map[string]string{}
	for _, h := range m.Headers {
		headers[h.Name] = h.Value
	}
	assert.Equal(t, map[string]string{
		"array": `[1,"a"]`, "bool": "true", "bytes": "\x00\xff", "decimal": "12.05", "float": "1.5", "int": "9223372036854775807",
		"null": "", "table": `{"a":1}`, "time": "1970-01-01T00:00:00Z", "content-encoding": "gzip",
	}, headers)
	assert.Equal(t, []string{"7", "", "text/plain", "chain", ""}, []string{m.ID, m.Type, m.ContentType, m.CorrelationID, m.Key})
	assert.Equal(t, inbox.Receipt{System: "rabbitmq", Topic: p.name}, m.Receipt)
}

func TestRoutingKeyIsTheTypeOnlyIfAskedFor(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	p.put(amqp.Publishing{MessageId: "1"}, amqp.Publishing{MessageId: "2", Type: "Placed"})
	tp := newTap(t, rabbitmq.SourceConfig{URL: p.url, Queue: p.name, RoutingKeyAsType: true})
	assert.Equal(t, []string{"bare", "Placed"}, []string{tp.next().Type, tp.next().Type})
}

func TestBadSourceConfigIsRefused(t *testing.T) {
	t.Parallel()
	for want, cfg := range map[string]rabbitmq.SourceConfig{
		"URL is empty":   {Queue: "q"},
		"Queue is empty": {URL: "amqp://127.0.0.1"},
		"Prefetch":       {URL: "amqp://127.0.0.1", Queue: "q", Prefetch: 1 << 16},
	} {
		_, err := rabbitmq.NewSource(cfg)
		assert.ErrorContains(t, err, want)
	}
}
