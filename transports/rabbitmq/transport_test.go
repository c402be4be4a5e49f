package rabbitmq_test

import (
	"crypto/tls"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, args := range queueTypes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			transporttest.Run(t, func(t *testing.T) transporttest.Destination {
				p := newPlace(t, testenv.AMQPURL(t)).withQueue(args)
				network, proxied := proxy.ForURL(t, p.url)
				return transporttest.Destination{
					Transport:       newTransport(t, rabbitmq.TransportConfig{URL: proxied}),
					Topic:           p.name,
					AttributePrefix: "cloudEvents_",
					Received:        func() []transporttest.Delivery { return deliveries(p.received()) },
					Refuse: map[core.FailureKind]func(*core.Message){
						core.KindPlain:     func(m *core.Message) { m.Type = "not.bound" },
						core.KindPermanent: func(m *core.Message) { m.Headers = map[string]string{"CC": "other"} },
					},
					Interrupt: func() func() { network.Cut(); return network.Restore },
					Stall:     func() func() { network.BlackHole(); return network.Restore },
				}
			})
		})
	}
}

func deliveries(received []amqp.Delivery) (all []transporttest.Delivery) {
	for _, d := range received {
		headers := map[string]string{}
		for name, value := range d.Headers {
			headers[name] = fmt.Sprint(value)
		}
		all = append(all, transporttest.Delivery{ID: d.MessageId, Payload: d.Body, ContentType: d.ContentType, Headers: headers})
	}
	return all
}

func TestNativePropertiesAreSet(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	batch := p.messages(1)
	m := batch[0]
	m.CorrelationID, m.TraceParent, m.OccurredAt = "chain", "00-trace", time.Unix(1_800_000_000, 0)
	require.Equal(t, []string{""}, publish(t, newTransport(t, rabbitmq.TransportConfig{URL: p.url}), batch))

	d := p.received()[0]
	assert.Equal(t, amqp.Persistent, d.DeliveryMode)
	assert.Equal(t, []string{m.ID, "Placed", "Placed", "chain"}, []string{d.MessageId, d.Type, d.RoutingKey, d.CorrelationId})
	assert.True(t, m.OccurredAt.Equal(d.Timestamp))
	assert.Subset(t, d.Headers, amqp.Table{"_watermill_message_uuid": m.ID, "traceparent": "00-trace", "cloudEvents_traceparent": "00-trace"})
}

func TestEveryReturnIsSeen(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	batch, want := p.messages(700), make([]string, 700)
	for i, m := range batch {
		if i < 300 || i%3 == 0 {
			m.Type, want[i] = "not.bound", "error amqp_unroutable"
		}
	}
	assert.Equal(t, want, publish(t, newTransport(t, rabbitmq.TransportConfig{URL: p.url}), batch))
}

func TestFullQueueRejectsInsteadOfDropping(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t))
	transport := newTransport(t, rabbitmq.TransportConfig{
		URL: p.url, Topology: p.topology(rabbitmq.Queue{Classic: true, Args: amqp.Table{"x-max-length": 1}}),
	})
	batch := p.messages(2)
	assert.Equal(t, []string{"", "unavailable amqp_nack"}, publish(t, transport, batch))
	assert.Equal(t, []string{batch[0].ID}, p.ids())
}

func TestMessageThatAMQPCannotCarryFailsAlone(t *testing.T) {
	t.Parallel()
	long, many := strings.Repeat("x", 256), map[string]string{}
	for i := range 8001 {
		many[fmt.Sprintf("%04x", i)] = ""
	}
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url, MaxMessageBytes: 255})
	for name, test := range map[string]struct {
		spoil func(*core.Message)
		code  string
	}{
		"exchange":       {func(m *core.Message) { m.Topic = long }, "amqp_invalid_message"},
		"type":           {func(m *core.Message) { m.Type = long }, "amqp_invalid_message"},
		"id":             {func(m *core.Message) { m.ID = long }, "amqp_invalid_message"},
		"correlation id": {func(m *core.Message) { m.CorrelationID = long }, "amqp_invalid_message"},
		"content type":   {func(m *core.Message) { m.ContentType = long }, "amqp_invalid_message"},
		"header name":    {func(m *core.Message) { m.Headers = map[string]string{long: ""} }, "amqp_invalid_message"},
		"BCC":            {func(m *core.Message) { m.Headers = map[string]string{"BCC": "a"} }, "amqp_invalid_message"},
		"many headers":   {func(m *core.Message) { m.Headers = many }, "amqp_too_large"},
		"long headers":   {func(m *core.Message) { m.Headers = map[string]string{"a": strings.Repeat(long, 512)} }, "amqp_too_large"},
		"payload":        {func(m *core.Message) { m.Payload = []byte(long) }, "amqp_too_large"},
	} {
		batch := p.messages(3)
		test.spoil(batch[1])
		assert.Equal(t, []string{"", "permanent " + test.code, ""}, publish(t, transport, batch), name)
	}
}

func TestOneMissingExchangeOfSeveralFailsOnlyItsMessages(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url})
	batch := p.messages(3)
	batch[1].Topic += "_missing"
	assert.Equal(t, []string{"unavailable amqp_no_exchange", ""}, publish(t, transport, batch[1:]))
}

func TestAddresses(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	for _, test := range []struct {
		cfg                  rabbitmq.TransportConfig
		exchange, routingKey string
	}{
		{rabbitmq.TransportConfig{URL: p.url + "?exchange="}, "", p.name},
		{rabbitmq.TransportConfig{URL: p.url + "?exchange=" + p.name}, p.name, p.name},
		{rabbitmq.TransportConfig{URL: p.url, Address: func(m *core.Message) (string, string) { return m.Topic, m.Source }}, p.name, "shop"},
	} {
		require.Equal(t, []string{""}, publish(t, newTransport(t, test.cfg), p.messages(1)))
		all := p.received()
		last := all[len(all)-1]
		assert.Equal(t, []string{test.exchange, test.routingKey}, []string{last.Exchange, last.RoutingKey})
	}
}

func TestTopologyIsDeclaredAgainAfterDeletion(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t))
	transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url, Topology: p.topology(rabbitmq.Queue{Competing: true})})
	require.Equal(t, []string{""}, publish(t, transport, p.messages(1)))

	_, err := p.channel().QueueDelete(p.name, false, false, false)
	require.NoError(t, err)
	batch := p.messages(1)
	assert.Equal(t, []string{"error amqp_unroutable"}, publish(t, transport, batch))
	assert.Equal(t, []string{""}, publish(t, transport, batch))
	assert.Equal(t, []string{batch[0].ID}, p.ids())
}

func TestConflictingTopologyIsAnOutageThatNamesTheQueue(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url, Topology: p.topology(rabbitmq.Queue{})})
	err := transport.Publish(t.Context(), p.messages(1))[0]
	require.ErrorContains(t, err, `declare queue "`+p.name)
	assert.Equal(t, core.KindUnavailable, core.Classify(err).Kind)
}

func TestWrongPasswordIsAnOutageAndIsNotQuoted(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t))
	u, err := url.Parse(p.url)
	require.NoError(t, err)
	u.User = url.UserPassword("guest", "s3cret")
	err = newTransport(t, rabbitmq.TransportConfig{URL: u.String()}).Publish(t.Context(), p.messages(1))[0]
	require.ErrorContains(t, err, "username or password")
	assert.NotContains(t, err.Error(), "s3cret")
	assert.Equal(t, core.KindUnavailable, core.Classify(err).Kind)
}

func TestClosedTransportIsUnavailable(t *testing.T) {
	t.Parallel()
	p := newPlace(t, testenv.AMQPURL(t)).withQueue(nil)
	transport := newTransport(t, rabbitmq.TransportConfig{URL: p.url})
	require.Equal(t, []string{""}, publish(t, transport, p.messages(1)))
	require.NoError(t, transport.Close())
	assert.Equal(t, slices.Repeat([]string{"unavailable amqp_unreachable"}, 2), publish(t, transport, p.messages(2)))
}

func TestBadConfigIsRefused(t *testing.T) {
	t.Parallel()
	const good = "amqp://app:s3cret@127.0.0.1/"
	for want, cfg := range map[string]rabbitmq.TransportConfig{
		"URL is empty":        {},
		"amqp:// or amqps://": {URL: "http://app:s3cret@127.0.0.1/"},
		"malformed":           {URL: "amqp://app:s3cret%@127.0.0.1/"},
		"heartbeat":           {URL: good + "?heartbeat=s3cret"},
		"unknown query":       {URL: good + "?s3cret=1"},
		"TLS is configured":   {URL: good, TLS: &tls.Config{}},
		"choose one":          {URL: good + "?exchange=a", Address: rabbitmq.ToExchange("b")},
		"Concurrency":         {URL: good, Concurrency: -1},
		"MaxMessageBytes":     {URL: good, MaxMessageBytes: -1},
		"Queues[0]: Name":     {URL: good, Topology: rabbitmq.Topology{Queues: []rabbitmq.Queue{{}}}},
	} {
		_, err := rabbitmq.NewTransport(cfg)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
