package interop

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/debezium"
	"github.com/postern/postern/transports/kafka"
	"github.com/postern/postern/transports/rabbitmq"
	"github.com/postern/postern/transports/webhook"
)

func TestEnqueueRefusesWhatTheTransportCouldNeverDeliver(t *testing.T) {
	t.Parallel()
	o := outboxtest.New(t)
	amqp, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{
		URL: "amqp://127.0.0.1", MaxMessageBytes: 1000,
		Address: func(m *core.Message) (string, string) { return m.Topic, m.Key },
	})
	require.NoError(t, err)
	http, err := webhook.NewTransport(webhook.TransportConfig{URL: "http://127.0.0.1"})
	require.NoError(t, err)
	cdc, err := debezium.NewTransport(o.URL, debezium.TransportConfig{Kafka: kafka.TransportConfig{Brokers: testenv.KafkaBrokers(t)}})
	require.NoError(t, err)
	defer cdc.Close()

	for want, test := range map[string]struct {
		transport core.Transport
		event     core.Event
	}{
		"MaxMessageBytes":       {amqp, core.Event{Payload: make([]byte, 1001)}},
		"the routing key":       {amqp, core.Event{Key: strings.Repeat("k", 256)}},
		"header BCC":            {amqp, core.Event{Headers: map[string]string{"BCC": "x"}}},
		"HTTP header name":      {http, core.Event{Headers: map[string]string{"two words": "x"}}},
		"the transport's":       {http, core.Event{Headers: map[string]string{"Host": "x"}}},
		"control character":     {http, core.Event{Headers: map[string]string{"Note": "two\nlines"}}},
		"ProducerBatchMaxBytes": {cdc, core.Event{Payload: make([]byte, 2<<20)}},
		"array of Redis keys":   {cache.NewTransport(nil), core.Event{Payload: []byte("{}")}},
	} {
		writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{
			{Name: "unserved", Transport: (*rabbitmq.Transport)(nil)}, {Name: "checked", Transport: test.transport},
		}})
		require.NoError(t, err)
		tx, err := o.Pool.Begin(t.Context())
		require.NoError(t, err)
		test.event.Type = "Tested"
		err = writer.Enqueue(t.Context(), core.Pgx(tx), test.event)
		assert.ErrorIs(t, err, core.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
		assert.NoError(t, writer.Enqueue(t.Context(), core.Pgx(tx), core.Event{Type: "Tested", Payload: []byte(`["key"]`)}), want)
		require.NoError(t, tx.Rollback(t.Context()))
	}
}
