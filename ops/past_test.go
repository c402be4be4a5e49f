package ops_test

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

var times = regexp.MustCompile(`\d{4}-\S+Z`)

// told returns an event's steps after its first, with T for each time.
func told(t *testing.T, c *ops.Client, id string) (lines []string) {
	t.Helper()
	timeline, err := ops.Trace(t.Context(), ops.TraceQuery{EventID: id}, c)
	require.NoError(t, err)
	for _, s := range timeline.Steps[1:] {
		if s.Operation != 0 {
			s.What = fmt.Sprint(s.Operation)
		}
		lines = append(lines, strings.TrimSuffix(s.What+": "+times.ReplaceAllString(s.Detail, "T"), ": "))
	}
	return lines
}

// tells waits for an event's steps to be these.
func tells(t *testing.T, c *ops.Client, id string, want ...string) {
	t.Helper()
	var got []string
	defer func() { require.Equal(t, want, got) }()
	testenv.Eventually(t, "the history of "+id, func() bool {
		got = told(t, c, id)
		return slices.Equal(want, got)
	})
}

var threeQuickTries = core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: 3}

func TestTraceTellsEachDeliveryFailureAndRepair(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, a1 := r.Client, byID(ops.Outbox, "a1")
	r.Put("q", "a1", "b1")
	serve := func() func() {
		return r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "q", Transport: r, Retry: threeQuickTries}}})
	}
	stop := serve()
	tells(t, c, "a1", "published")
	stop()
	first, err := c.Show(t.Context(), ops.Lookup{ID: "a1"})
	require.NoError(t, err)
	assert.Zero(t, r.Inbox.Count("postern.outbox_history"), "healthy events have none")

	changes(t, 1, c.Replay, a1)
	tells(t, c, "a1", "published", "1: replay by tester: a test; waits for a relay; no relay serves the route")
	waiting, err := c.Show(t.Context(), ops.Lookup{ID: "a1"})
	require.NoError(t, err)
	assert.Equal(t, 1, waiting[0].Attempts)
	require.Len(t, waiting[0].Requests, 1)
	assert.Equal(t, "replay", waiting[0].Requests[0].Action)

	r.Fail(opstest.ErrRefused, "a1")
	serve()
	want := []string{"published", "1: replay by tester: a test", "dead: refused: it was refused"}
	tells(t, c, "a1", want[0], want[1], want[2]+"; attempts: 2")

	r.Fail(opstest.ErrFlaky, "a1")
	changes(t, 1, c.Retry, byFilter(ops.Filter{Route: "q"}))
	r.Inbox.WaitCount(1, "postern.outbox_event WHERE status = 'DEAD' AND attempt_count = 4")
	changes(t, 1, c.Discard, a1)
	want = append(want, "2: retry by tester: a test", "failed: flaky: it may pass", "dead: flaky: it may pass", "3: discard by tester: a test", "discarded")
	r.WaitStatus("a1", "DISCARDED")

	r.Fail(nil, "a1")
	for i := range 2 {
		changes(t, 1, c.Replay, a1)
		want = append(want, fmt.Sprint(4+i, ": replay by tester: a test"))
		tells(t, c, "a1", append(want, fmt.Sprint("published: attempts: ", 5+i))...)
		want = append(want, "published")
	}
	timeline, err := ops.Trace(t.Context(), ops.TraceQuery{EventID: "a1"}, c)
	require.NoError(t, err)
	assert.WithinDuration(t, *first[0].SettledAt, timeline.Steps[1].At, 0, "the first delivery keeps its time")
	tells(t, c, "b1", "published")
}

func TestAReplayInAnOutageKeepsTheFirstDelivery(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	r.Serve("q")
	r.WaitStatus("a1", "PUBLISHED")
	r.Fail(&core.Failure{Kind: core.KindUnavailable, Err: errors.New("it is down")}, "a1")
	changes(t, 1, r.Client.Replay, byID(ops.Outbox, "a1"))
	testenv.Eventually(t, "the outage", func() bool { return strings.Contains(fmt.Sprint(told(t, r.Client, "a1")), "unavailable") })
	steps := told(t, r.Client, "a1")
	require.Len(t, steps, 3)
	assert.Equal(t, []string{"published", "1: replay by tester: a test"}, steps[:2])
	r.Fail(nil, "a1")
	tells(t, r.Client, "a1", "published", "1: replay by tester: a test", "published: attempts: 2")
}

func TestAnOutboxHistoryFollowsRenamesAndGoesWithErasureAndRetention(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c := r.Client
	r.Fail(opstest.ErrRefused, "a1")
	r.Put("old", "a1")
	stop := r.Serve("old")
	r.WaitStatus("a1", "DEAD")
	stop()
	r.Put("old", "z1")
	_, err := c.RenameRoute(t.Context(), "old", "new", opstest.Audit)
	require.NoError(t, err)
	r.Fail(nil, "a1")
	stop = r.Serve("new")
	const renamed = "1: rename by tester: a test; from route old to new"
	tells(t, c, "a1", "dead: refused: it was refused", renamed, "published: attempts: 2")
	assert.Zero(t, r.Inbox.Count("postern.outbox_history h JOIN postern.outbox o USING (position) WHERE o.id = 'z1'"), "a healthy one gets no history")
	stop()

	r.StartRelay(core.RelayConfig{Routes: []core.Route{{Name: "newer", Formerly: "new", Transport: r}}, Retention: core.Retention{Disabled: true}})
	changes(t, 1, c.Replay, byID(ops.Outbox, "a1"))
	tells(t, c, "a1", "dead: refused: it was refused", renamed, "published", "2: replay by tester: a test", "published: attempts: 3")

	changes(t, 1, c.Erase, byFilter(ops.Filter{AggregateID: "a"}))
	assert.Equal(t, "dead: refused", told(t, c, "a1")[0])

	r.Put("newer", "b1")
	r.WaitStatus("b1", "PUBLISHED")
	_, err = c.Retain(t.Context(), ops.Cleanup{Outbox: time.Microsecond, Confirm: func([]string) bool { return true }})
	require.NoError(t, err)
	assert.Zero(t, r.Inbox.Count("postern.outbox_history"))
	_, err = ops.Trace(t.Context(), ops.TraceQuery{Text: "a1"}, c)
	require.ErrorContains(t, err, "may have passed their retention")
}

func TestTraceTellsAnInboxMessagesHistory(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, a1 := r.Client, byFilter(ops.Filter{Consumer: "old", IDs: []string{"a1"}})
	consumer, _ := r.Consume(inbox.Config{Name: "old", Retry: threeQuickTries})
	r.Fail(opstest.ErrFlaky, "a1")
	r.Receive(consumer, "a1", "b1")
	want := []string{"failed: 2 times, until T; flaky: it may pass", "dead: flaky: it may pass"}
	tells(t, c, "a1", want[0], want[1]+"; attempts: 3")
	assert.Equal(t, 1, r.Inbox.Count("postern.inbox_event WHERE history IS NOT NULL"), "healthy messages have none")

	changes(t, 1, c.Discard, byFilter(ops.Filter{Consumer: "old"}))
	r.Fail(nil, "a1")
	changes(t, 1, c.Retry, a1)
	want = append(want, "1: discard by tester: a test", "discarded", "2: retry by tester: a test")
	tells(t, c, "a1", append(want, "processed: attempts: 4")...)

	_, err := c.RenameConsumer(t.Context(), "old", "new", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	tells(t, c, "a1", append(want, "processed: attempts: 4")...)

	changes(t, 1, c.Erase, byFilter(ops.Filter{AggregateID: "a"}))
	want[0], want[1] = "failed: 2 times, until T; flaky", "dead: flaky"
	tells(t, c, "a1", append(want, "processed: attempts: 4")...)

	changes(t, 2, c.Forget, byFilter(ops.Filter{Consumer: "new"}))
	r.Receive(consumer, "a1")
	tells(t, c, "a1", append(want, "processed", "5: forget by tester: a test", "received", "processed")...)

	_, err = c.Retain(t.Context(), ops.Cleanup{Inbox: time.Microsecond, Confirm: func([]string) bool { return true }})
	require.NoError(t, err)
	assert.Equal(t, []string{"b1"}, r.Inbox.Strings("SELECT coalesce(permitted_id, '') FROM postern.inbox_tombstone WHERE history IS NOT NULL"))
}

func TestAForgottenMessageStaysInItsEventsTrace(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	consumer, _ := r.Consume(inbox.Config{Name: "orders"})
	r.Receive(consumer, "a1")
	e := opstest.Event("a1")
	e.Source = r.Inbox.Strings("SELECT source_service FROM postern.inbox_event")[0]
	r.Enqueue(r.Routes("q"), e)
	changes(t, 1, r.Client.Forget, byFilter(ops.Filter{Consumer: "orders"}))
	const forgot, pending = "1: forget by tester: a test", "pending: no relay serves the route"
	tells(t, r.Client, "a1", "processed", "enqueued: for topic q; key acme:a", forgot+"; it takes effect again when it next arrives", pending)
	r.Receive(consumer, "a1")
	tells(t, r.Client, "a1", "processed", "enqueued: for topic q; key acme:a", forgot, "received", "processed", pending)
}

func TestAWaitingReplayIsNamedInARefusal(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("q", "a1")
	stop := r.Serve("q")
	r.WaitStatus("a1", "PUBLISHED")
	stop()
	changes(t, 1, r.Client.Replay, byID(ops.Outbox, "a1"))
	_, err := r.Client.Discard(t.Context(), byID(ops.Outbox, "a1"))
	require.ErrorContains(t, err, "its replay, by operation 1, waits for a relay")
}

func TestTraceTellsACommandsHistory(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, start := r.Client, byID(ops.Workflow, "start")
	r.Fail(opstest.ErrRefused, "start")
	r.Command("flow", "start", "order-1", "")
	stop := r.Serve("flow")
	tells(t, c, "start", "dead: refused: it was refused")
	stop()
	changes(t, 1, c.Retry, start)
	tells(t, c, "start", "dead: refused: it was refused; no relay serves the route", "1: retry by tester: a test; waits for a relay")

	r.Fail(nil, "start")
	r.Complete("start", "instance-1")
	r.Serve("flow")
	r.WaitStatus("start", "PUBLISHED")
	want := []string{"dead: refused: it was refused", "1: retry by tester: a test", "succeeded: process instance instance-1"}
	tells(t, c, "start", want...)
	changes(t, 1, c.Replay, start)
	tells(t, c, "start", append(want, "published", "2: replay by tester: a test", "published: attempts: 3")...)
}

func TestAHistoryStaysShort(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	consumer, stop := r.Consume(inbox.Config{})
	r.Fail(opstest.ErrRefused, "a1")
	r.Receive(consumer, "a1")
	stop()
	fail := func(status, message string, n int) {
		r.Inbox.Exec(`SELECT count(postern.inbox_set(id, $1, '1 h', 1, 'flaky', replace($2, '#', i::text)))
			FROM postern.inbox_parked, generate_series(1, $3::integer) i`, status, message, n)
	}
	fail("FAILED", "the same", 200)
	fail("FAILED", "number #", 200)
	assert.Equal(t, []string{
		"dead: refused: it was refused", "failed: 200 times, until T; flaky: the same", "failed: flaky: number 1", "failed: flaky: number 2",
		"failed: flaky: number 3", "failed: 197 times, until T; with several errors, the last being flaky: number 200; attempts: 401; due at T",
	}, told(t, r.Client, "a1"))

	fail("DEAD", "end #", 100)
	steps := told(t, r.Client, "a1")
	require.Len(t, steps, 40)
	assert.Equal(t, "omitted: 67 steps are not kept", steps[15])
	assert.Contains(t, steps[39], "end 100")
}
