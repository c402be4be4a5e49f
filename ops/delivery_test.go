package ops_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

func clock(t *testing.T, r *opstest.Rig) time.Time {
	t.Helper()
	return testenv.Value[time.Time](t, r.URL, "SELECT clock_timestamp()")
}

func TestReplayUntilTakesWhatDebeziumMayHaveSentByThen(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`INSERT INTO postern.operation (action, actor, reason, detail) VALUES ('debezium start', 'dba', 'why', '{"filter": {"route": "cdc"}}')`)
	since := clock(t, r)
	r.Put("cdc", "a1")
	r.Put("q", "b1")
	until := clock(t, r)
	r.Put("cdc", "c1")
	// Only now does a relay learn what the connector has sent.
	r.Serve("cdc", "q")
	r.WaitCounts("cdc", ops.Counts{})
	r.WaitCounts("q", ops.Counts{})

	result := changes(t, 1, r.Client.Replay, byFilter(ops.Filter{Since: since, Until: until, ByDelivery: true}))
	assert.Equal(t, []string{"a1"}, result.Samples)
	assert.Contains(t, strings.Join(result.Notes, " "), "recorded later")
}

func TestReplayUntilTakesWhatWasBeingSentThen(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	acknowledge := make(chan struct{})
	r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "q", Transport: core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		select {
		case <-acknowledge:
		case <-ctx.Done():
		}
		return make([]error, len(batch))
	})}}})
	r.Put("q", "a1")
	r.WaitStatus("a1", "PUBLISHING")
	until := clock(t, r)
	r.Put("q", "b1")
	r.WaitStatus("b1", "PUBLISHING")
	close(acknowledge)
	r.WaitCounts("q", ops.Counts{})
	assert.Equal(t, []string{"a1"}, listed(t, r.Client, ops.Filter{Until: until, ByDelivery: true}))
}

func TestReplayUntilTakesWhatAThinnedCheckpointDates(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	until := clock(t, r)
	stop()
	r.Inbox.Exec(`DELETE FROM postern.outbox_checkpoint WHERE created_at < $1`, until)
	assert.Equal(t, []string{"a1"}, listed(t, r.Client, ops.Filter{Until: until, ByDelivery: true}))
}
