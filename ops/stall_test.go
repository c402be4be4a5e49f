package ops_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/reconcile"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const backdateSQL = `UPDATE postern.outbox SET created_at = created_at - interval '10 minutes'`

var errDown = core.Unavailable(errors.New("it is down"))

func awaitStatus(t *testing.T, r *opstest.Rig, what string, holds func(ops.Status) bool) (status ops.Status) {
	t.Helper()
	testenv.Eventually(t, what, func() bool {
		var err error
		status, err = r.Client.Status(t.Context())
		require.NoError(t, err)
		return holds(status)
	})
	return status
}

func stalledOn(t *testing.T, r *opstest.Rig) string {
	t.Helper()
	if stalled := awaitStatus(t, r, "a status", func(ops.Status) bool { return true }).Routes[0].Stalled; stalled != nil {
		return stalled.ID
	}
	return ""
}

func discardID(t *testing.T, r *opstest.Rig, id string) {
	t.Helper()
	result, err := r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{IDs: []string{id}}, Audit: opstest.Audit})
	require.NoError(t, err)
	require.Equal(t, [2]int64{1, 0}, [2]int64{result.Changed, result.Waiting}, result.Notes)
}

func putFor(r *opstest.Rig, tenant string, ids ...string) {
	for _, id := range ids {
		e := opstest.Event(id)
		e.Tenant = tenant
		r.Enqueue(r.Routes("main"), e)
	}
}

type logLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *logLines) await(t *testing.T, parts ...string) {
	t.Helper()
	testenv.Eventually(t, "a log line with "+strings.Join(parts, ", "), func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return slices.ContainsFunc(l.lines, func(line string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
		})
	})
}

func serveLogged(r *opstest.Rig, routes []core.Route) *logLines {
	log := &logLines{}
	r.StartRelay(core.RelayConfig{
		Routes: routes, Retention: core.Retention{Disabled: true}, StopTimeout: 200 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(log, nil)),
	})
	return log
}

func TestARouteWithNoRelayStallsAndItsEventsCanBeDiscarded(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("main", "a1", "a2", "a3", "a4", "a5")
	assert.Empty(t, stalledOn(t, r))
	r.Inbox.Exec(backdateSQL)
	assert.Equal(t, "a1", stalledOn(t, r))

	reconciler, err := reconcile.New(r.URL, reconcile.Config{})
	require.NoError(t, err)
	defer reconciler.Close()
	report, err := reconciler.Once(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "stalled", report.Findings[0].Check)
	assert.Equal(t, []string{"a1"}, report.Findings[0].Samples)

	for _, target := range []ops.Target{{Route: "main"}, {Route: "main", Tenant: "acme"}, {Route: "main", Lane: "main"}, {Route: "main", Lane: "main/acme"}} {
		_, err = r.Client.Pause(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
		assert.Empty(t, stalledOn(t, r), target)
		_, err = r.Client.Resume(t.Context(), target, opstest.Audit)
		require.NoError(t, err)
	}

	_, err = r.Client.Discard(t.Context(), ops.Change{Filter: ops.Filter{Statuses: []string{"pending"}}, Audit: opstest.Audit})
	require.ErrorContains(t, err, "only by its id")
	discardID(t, r, "a4")
	discardID(t, r, "a1")
	assert.Equal(t, "a2", stalledOn(t, r))
	r.Serve("main")
	r.WaitCounts("main", ops.Counts{})
	assert.Equal(t, []string{"a2", "a3", "a5"}, r.Sent())
	assert.Equal(t, 2, r.Inbox.Count("postern.outbox_event WHERE status = 'DISCARDED'"))
}

func TestAHangingEventStallsItsRouteUntilItIsDiscarded(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("main", "a1", "a2")
	r.Inbox.Exec(backdateSQL)
	log := serveLogged(r, []core.Route{{Name: "main", Timeout: time.Hour, Transport: core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		if batch[0].ID != "a1" {
			return r.Publish(ctx, batch)
		}
		<-ctx.Done()
		return slices.Repeat([]error{ctx.Err()}, len(batch))
	})}})
	log.await(t, "a route is stalled", "route=main", "event_id=a1")
	assert.Equal(t, "a1", stalledOn(t, r))
	discardID(t, r, "a1")
	r.WaitCounts("main", ops.Counts{})
	assert.Equal(t, []string{"a2"}, r.Sent())
	log.await(t, "a route is no longer stalled")
}

func TestAStalledLaneIsNamedWhileOthersFlow(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(errDown, "a1", "b1", "c1")
	r.Fail(opstest.ErrFlaky, "f1")
	putFor(r, "down", "a1", "b1", "c1")
	putFor(r, "parked", "f1")
	putFor(r, "well", "w1")
	r.Inbox.Exec(backdateSQL)
	log := serveLogged(r, r.Routes("main"))
	status := awaitStatus(t, r, "two stalled lanes", func(s ops.Status) bool { return s.Routes[0].Lanes.Stalled == 2 })
	assert.Nil(t, status.Routes[0].Stalled)
	oldest := map[string]string{}
	for _, l := range status.Lanes {
		oldest[l.Name] = l.Oldest.ID
	}
	assert.Equal(t, map[string]string{"main/down": "a1", "main/parked": "f1"}, oldest)
	log.await(t, "a lane is stalled", "lane=main/down", "event_id=a1")
}

func TestWhatIsMeantToWaitIsNoStall(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	putFor(r, "resting", "p1")
	putFor(r, "well", "w1", "x1")
	r.Inbox.Exec(`SELECT postern.enqueue('main', 'main', 'Changed', 'x', id => 'later', available_at => now() + interval '1 hour')`)
	r.Inbox.Exec(backdateSQL)
	target := ops.Target{Route: "main", Lane: "to-resting"}
	_, err := r.Client.Pause(t.Context(), target, opstest.Audit)
	require.NoError(t, err)
	routes := r.Routes("main")
	routes[0].Lane, routes[0].LaneLimit = func(m *core.Message) string { return "to-" + m.Tenant }, core.Limit{Rate: 0.001}
	serveLogged(r, routes)
	vouched := func() {
		t.Helper()
		testenv.Eventually(t, "a report", func() bool { return r.Inbox.Count("postern.outbox_report WHERE moved_at IS NOT NULL") == 1 })
		r.Inbox.Exec(`UPDATE postern.outbox_report SET moved_at = now() - interval '10 minutes'`)
		status := awaitStatus(t, r, "the holder's word", func(s ops.Status) bool { return s.Routes[0].Stalled == nil })
		assert.Equal(t, ops.StateOK, status.Routes[0].State())
		assert.Equal(t, ops.LaneCounts{Paused: 1}, status.Routes[0].Lanes)
	}
	vouched()
	discardID(t, r, "x1")
	vouched()
	assert.Equal(t, []string{"w1"}, r.Sent())
	assert.Equal(t, 1, r.Inbox.Count("postern.relay_survey('format-1', '{}', '5 s') WHERE paused"), "a relay of format 1 would ignore the pause")

	_, err = r.Client.Resume(t.Context(), target, opstest.Audit)
	require.NoError(t, err)
	testenv.Eventually(t, "the resumed lane", func() bool { return slices.Contains(r.Sent(), "p1") })
}

func TestASetAsideBacklogIsNotBlocked(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.PutMany("main", "m", 3)
	r.Inbox.Exec(backdateSQL)
	r.Inbox.Exec(`SELECT postern.outbox_amend('main', 3, '{1,2,3}', NULL)`)
	r.Inbox.Exec(`INSERT INTO postern.outbox_parked (position, route, partition_key, status, line)
		SELECT position, route, E'\x1f1 main/many', 'HELD', position FROM postern.outbox`)
	listing, err := r.Client.List(t.Context(), ops.Filter{Statuses: []string{ops.StatusHeld}}, ops.Page{})
	require.NoError(t, err)
	require.Len(t, listing.Events, 3)
	for _, e := range listing.Events {
		assert.Empty(t, e.Key+e.BlockedBy)
	}
	route := awaitStatus(t, r, "a status", func(ops.Status) bool { return true }).Routes[0]
	assert.Greater(t, route.OldestPending, ops.Age(9*time.Minute))
	assert.Equal(t, "m1", stalledOn(t, r))
}
