package interop

import (
	"bytes"
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/wire"
	"github.com/postern/postern/transports/kafka"
)

func TestLocalRouteAndKafkaGiveTheSameEventsOnce(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	o, topic := outboxtest.At(t, db.URL), kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	var mu sync.Mutex
	seen := map[string]map[string]core.Event{}
	start := func(name string, fromKafka bool) (stop func()) {
		var sources []inbox.Source
		if fromKafka {
			source, err := kafka.NewSource(kafka.SourceConfig{Brokers: topic.Brokers, Group: testenv.Name(name), Topics: []string{topic.Name}})
			require.NoError(t, err)
			sources = append(sources, source)
		}
		c, stop := db.Start(inbox.Config{Name: name}, func(_ context.Context, _ pgx.Tx, e core.Event) error {
			mu.Lock()
			defer mu.Unlock()
			if seen[name] == nil {
				seen[name] = map[string]core.Event{}
			}
			assert.NotContains(t, seen[name], e.ID)
			seen[name][e.ID] = e
			return nil
		}, sources...)
		testenv.Eventually(t, name+" to be ready", func() bool { return c.Ready() == nil })
		return stop
	}
	routes := []core.Route{
		{Name: "kafka", Topic: topic.Name, Transport: newProducer(t, kafka.TransportConfig{Brokers: topic.Brokers})},
		{Name: "direct", Topic: topic.Name, Transport: inbox.Local("direct")},
		{Name: "stored", Topic: topic.Name, Transport: inbox.Local("stored")},
	}
	events := []core.Event{
		quote(),
		{Type: "Empty", Unordered: true},
		{Type: "Deleted", Key: "k", ContentType: wire.Tombstone},
		{Type: "Odd", Key: "é 100%", Payload: []byte{0, 0xff}, ContentType: "application/octet-stream",
			Headers: map[string]string{"CE-Subject": "a%20b", "id": "7", "correlation_id": "c", "Empty": "", "note": "\u2028<\"\\>"}},
		{Type: "Delayed", AvailableAt: time.Now().Add(200 * time.Millisecond), OccurredAt: time.Now().Add(-time.Hour)},
		{Type: "Large", Payload: bytes.Repeat([]byte("large "), 100_000)},
		{ID: "ready", Source: "shop", Type: "Ready", ContentType: "application/cloudevents+json", Payload: []byte(strings.ReplaceAll(
			`{'specversion':'1.0','id':'ready','source':'shop','type':'Ready','time':'2001-02-03T04:05:06Z','subject':'s','data':{'a':1}}`, "'", `"`))},
	}
	o.Enqueue(routes, events...)
	// A backdated event is due when its row was written, and a route that is moved has only one.
	db.Exec(`UPDATE postern.outbox o SET (created_at, available_at) = (SELECT created_at, available_at FROM postern.outbox WHERE route = 'kafka' AND id = o.id)`)
	stopDirect := start("direct", false)
	start("stored", false)()
	start("kafka", true)
	o.StartRelay(core.RelayConfig{Routes: routes})
	db.WaitCount(3*len(events), `postern.outbox_event WHERE status = 'PUBLISHED'`)

	stopDirect()
	start("direct", true)
	start("stored", true)
	db.WaitCount(3*len(events), `postern.inbox_event WHERE status = 'PROCESSED' AND (duplicate_count = 1 OR consumer = 'kafka')`)
	assert.Zero(t, db.Count("postern.inbox_conflict"))
	mu.Lock()
	defer mu.Unlock()
	assert.Equal(t, seen["kafka"], seen["direct"])
	assert.Equal(t, seen["kafka"], seen["stored"])
}
