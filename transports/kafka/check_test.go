package kafka_test

import (
	"sort"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestEnqueueRefusesWhatKafkaWould(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	o, routes := outboxtest.New(t), routeTo(t, topic)
	try := func(route core.Route, e core.Event) error {
		writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{route}})
		require.NoError(t, err)
		tx, err := o.Pool.Begin(t.Context())
		require.NoError(t, err)
		defer tx.Rollback(t.Context())
		e.Type = "Tested"
		return writer.Enqueue(t.Context(), core.Pgx(tx), e)
	}
	route := routes[0]
	require.ErrorIs(t, try(route, core.Event{Payload: make([]byte, 2<<20)}), core.ErrInvalid)
	assert.ErrorContains(t, try(route, core.Event{Payload: make([]byte, 990_000), Headers: map[string]string{"h": strings.Repeat("x", 20_000)}}), "ProducerBatchMaxBytes")
	for _, name := range []string{"order events", "bestellungen-für-dich", "..", strings.Repeat("t", 250), "__consumer_offsets"} {
		assert.ErrorContains(t, try(core.Route{Name: name, Transport: route.Transport}, core.Event{}), "topic", name)
	}
	roomy := core.Route{Name: "roomy", Transport: newProducer(t, topic.Brokers, kgo.ProducerBatchMaxBytes(3<<20))}
	assert.NoError(t, try(roomy, core.Event{Payload: make([]byte, 2<<20)}))

	// The largest event that is taken is close to the limit, and is delivered.
	payload, key := noise(1_000_012), strings.Repeat("k", 1000)
	largest := 996_000 + sort.Search(4012, func(n int) bool { return try(route, core.Event{Key: key, Payload: payload[:996_000+n]}) != nil }) - 1
	assert.Greater(t, largest, 997_000)
	ids := o.Enqueue(routes, core.Event{Type: "Tested", Key: key, Payload: payload[:largest-10]}) // The time's length varies.
	o.StartRelay(core.RelayConfig{Routes: routes})
	o.WaitStatus(ids[0], "PUBLISHED")
}
