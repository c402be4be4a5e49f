package debezium_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// relayWithRetention starts a relay that deletes rows as soon as it may, and
// checks each against Kafka first. awaitDeleted waits until n have gone.
func (f *fixture) relayWithRetention() (awaitDeleted func(n int)) {
	var deleted atomic.Int64
	inKafka := map[string]bool{}
	next, stop := f.topic.Tail()
	f.t.Cleanup(stop)
	check := func(_ context.Context, _ string, rows []json.RawMessage) error {
		for _, id := range kafkatest.IDs(next()) {
			inKafka[id] = true
		}
		for _, row := range rows {
			var event struct{ ID string }
			assert.NoError(f.t, json.Unmarshal(row, &event))
			assert.True(f.t, inKafka[event.ID], "retention deletes %s, which Kafka does not have", event.ID)
		}
		deleted.Add(int64(len(rows)))
		return nil
	}
	f.StartRelay(core.RelayConfig{Routes: f.routes, Retention: core.Retention{Outbox: time.Millisecond, Archive: check}})
	return func(n int) {
		testenv.Eventually(f.t, "retention to catch up", func() bool { return deleted.Load() >= int64(n) })
	}
}
