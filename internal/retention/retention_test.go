package retention_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/retention"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/ops"
)

const day = 24 * time.Hour

func remaining(r *opstest.Rig) []string {
	return r.Inbox.Strings(`SELECT id FROM postern.outbox ORDER BY position`)
}

func retain(t *testing.T, r *opstest.Rig, cleanup ops.Cleanup) ops.Deleted {
	t.Helper()
	deleted, err := r.Client.Retain(t.Context(), cleanup)
	require.NoError(t, err)
	return deleted
}

// age moves the outbox's past further back. No relay may be running.
func age(r *opstest.Rig, by time.Duration) {
	for table, column := range map[string]string{"outbox": "created_at", "outbox_checkpoint": "created_at", "outbox_outcome": "settled_at"} {
		r.Inbox.Exec(fmt.Sprintf(`UPDATE postern.%s SET %s = %[2]s - $1::interval`, table, column), by)
	}
}

func TestOnlyWhatItsOwnRouteHasSettledIsDeleted(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	late, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer late.Rollback(t.Context())
	_, err = late.Exec(t.Context(), `SELECT postern.enqueue('q', 'q', 'Changed', '', id => 'late')`)
	require.NoError(t, err)

	r.Fail(opstest.ErrRefused, "dead", "given-up")
	r.Fail(opstest.ErrFlaky, "failed")
	delayed := opstest.Event("scheduled")
	delayed.AvailableAt = time.Now().Add(time.Hour)
	r.Enqueue(r.Routes("q"), delayed)
	r.Put("unserved", "unserved")
	r.Put("q", "published", "dead", "d-held", "failed", "given-up", "replayed")
	r.Command("q", "misrouted", "order-1", "")
	stop := r.Serve("q")
	r.WaitStatus("given-up", "DEAD")
	r.Request("discard", "given-up")
	r.WaitCounts("q", ops.Counts{Dead: 1, Held: 1, Failed: 1, Scheduled: 1})
	stop()
	require.NoError(t, late.Commit(t.Context()))
	r.Request("replay", "replayed")
	r.Put("q", "waiting", "highest")
	age(r, 31*day)

	assert.Equal(t, ops.Deleted{Outbox: 2}, retain(t, r, ops.Cleanup{Stored: true}))
	assert.Equal(t, []string{"late", "scheduled", "unserved", "dead", "d-held", "failed", "replayed", "misrouted", "waiting", "highest"}, remaining(r))
	assert.Zero(t, r.Inbox.Count("postern.outbox_outcome d WHERE NOT EXISTS (SELECT FROM postern.outbox o WHERE o.position = d.position)"))
}

func TestAgeCountsFromDelivery(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "b-parked")
	r.Put("q", "a-old", "b-parked")
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 1})
	stop()
	r.Put("q", "c-waited", "highest")
	age(r, 29*day)
	assert.Zero(t, retain(t, r, ops.Cleanup{Stored: true}))

	age(r, 2*day)
	r.Fail(nil, "b-parked")
	r.Request("retry", "b-parked")
	stop = r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	stop()
	retain(t, r, ops.Cleanup{Stored: true})
	assert.Equal(t, []string{"b-parked", "c-waited", "highest"}, remaining(r))

	age(r, 31*day)
	retain(t, r, ops.Cleanup{Stored: true})
	assert.Equal(t, []string{"highest"}, remaining(r), "relays need the highest row")
}

func delivered(t *testing.T, ids ...string) *opstest.Rig {
	t.Helper()
	r := opstest.New(t)
	r.Put("q", ids...)
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	stop()
	return r
}

func TestReplayBeingRequestedKeepsItsRow(t *testing.T) {
	t.Parallel()
	r := delivered(t, "a", "b", "highest")
	tx, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer tx.Rollback(t.Context())
	_, err = tx.Exec(t.Context(), `WITH op AS (INSERT INTO postern.operation (action, actor, reason) VALUES ('replay', '', '') RETURNING id)
		INSERT INTO postern.outbox_request (route, position, action, operation_id) SELECT 'q', 1, 'replay', id FROM op`)
	require.NoError(t, err)

	retain(t, r, ops.Cleanup{Outbox: time.Microsecond})
	require.NoError(t, tx.Commit(t.Context()))
	assert.Equal(t, []string{"a", "highest"}, remaining(r))
}

func TestSequenceBehindTheCursorStopsRetention(t *testing.T) {
	t.Parallel()
	r := delivered(t, "a", "b", "highest")
	r.Inbox.Exec(`SELECT setval('postern.outbox_position', 1)`)
	_, err := r.Client.Retain(t.Context(), ops.Cleanup{Outbox: time.Microsecond})
	require.ErrorContains(t, err, "setval")
	assert.Len(t, remaining(r), 3)
}

func TestArchiveMustSucceedBeforeADelete(t *testing.T) {
	t.Parallel()
	r := delivered(t, "a", "b", "highest")
	for _, archive := range []func(context.Context, string, []json.RawMessage) error{
		func(context.Context, string, []json.RawMessage) error { return errors.New("the bucket is full") },
		func(context.Context, string, []json.RawMessage) error { panic("secret") },
	} {
		_, err := r.Client.Retain(t.Context(), ops.Cleanup{Outbox: time.Microsecond, Archive: archive})
		require.ErrorContains(t, err, "the archive failed")
		assert.NotContains(t, err.Error(), "secret")
		assert.Len(t, remaining(r), 3)
	}

	var archived []string
	retain(t, r, ops.Cleanup{Outbox: time.Microsecond, Archive: func(_ context.Context, table string, rows []json.RawMessage) error {
		for _, raw := range rows {
			var row struct{ ID, Payload string }
			require.NoError(t, json.Unmarshal(raw, &row))
			archived = append(archived, table+" "+row.ID+" "+row.Payload)
		}
		return nil
	}})
	assert.Equal(t, []string{fmt.Sprintf(`outbox a \x%x`, "payload of a"), fmt.Sprintf(`outbox b \x%x`, "payload of b")}, archived)
	assert.Equal(t, []string{"highest"}, remaining(r))
}

func TestBatchesAreBoundedInBytes(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`SELECT count(postern.enqueue('q', 'q', 'Big', convert_to(repeat('x', 5 << 20), 'UTF8'))) FROM generate_series(1, 6)`)
	stop := r.Serve("q")
	r.WaitCounts("q", ops.Counts{})
	stop()
	var totals []int64
	retain(t, r, ops.Cleanup{Outbox: time.Microsecond, Progress: func(d ops.Deleted) { totals = append(totals, d.Outbox) }})
	assert.Equal(t, []int64{2, 4, 5}, totals)
}

func TestRelayCleansItsOwnAndRetiredRoutesByDefault(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Put("mine", "mine")
	r.Put("theirs", "theirs")
	r.Put("retired", "retired")
	r.Put("mine", "highest")
	stop := r.StartRelay(core.RelayConfig{Routes: r.Routes("mine", "theirs", "retired")})
	for _, id := range []string{"highest", "theirs", "retired"} {
		r.WaitStatus(id, "PUBLISHED")
	}
	stop()
	_, err := r.Client.RetireRoute(t.Context(), "retired", opstest.Audit, nil)
	require.NoError(t, err)
	age(r, 31*day)

	r.StartRelay(core.RelayConfig{Routes: r.Routes("mine")})
	testenv.Eventually(t, "old events to go", func() bool { return len(remaining(r)) <= 2 })
	assert.Equal(t, []string{"theirs", "highest"}, remaining(r))
}

func TestConsumerAloneCleansItsInboxByDefault(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "dead")
	for _, name := range []string{"mine", "theirs"} {
		c, stop := r.Consume(inbox.Config{Name: name, Retention: core.Retention{Disabled: true}})
		r.Receive(c, "old", "young", "dead", "reused")
		other := inboxtest.Message("reused", "r")
		other.Body = []byte("another payload")
		r.Handle(c, other)
		stop()
	}
	r.Inbox.Exec(`UPDATE postern.inbox_event SET received_at = received_at - interval '100 days',
		processed_at = processed_at - CASE event_id WHEN 'young' THEN interval '59 days' ELSE '61 days' END`)
	r.Inbox.Exec(`INSERT INTO postern.idempotency_record (expires_at, tenant_id, idempotency_key, command_type, request_hash, status)
		SELECT now() + g * interval '1 hour', '', g, '', '', 'COMPLETED' FROM unnest('{-1,1}'::integer[]) g`)

	db, err := sql.Open("postgres", r.URL)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	inboxtest.Start(t, inbox.SQL(db), inbox.Config{Name: "mine"}, func(context.Context, *sql.Tx, core.Event) error { return nil })
	testenv.Eventually(t, "the expired record and the old message to go", func() bool {
		return r.Inbox.Count("postern.idempotency_record") < 2 && r.Inbox.Count("postern.inbox_event WHERE consumer = 'mine'") < 4
	})
	assert.Equal(t, []string{"1"}, r.Inbox.Strings(`SELECT idempotency_key FROM postern.idempotency_record`))
	assert.Equal(t, []string{"dead", "reused", "young"}, r.Inbox.Strings(`SELECT event_id FROM postern.inbox_event WHERE consumer = 'mine' ORDER BY 1`))
	assert.Equal(t, 4, r.Inbox.Count("postern.inbox_event WHERE consumer = 'theirs'"))
}

// A crash leaves its note behind if another instance finishes the message.
func TestCrashNoteDoesNotOutliveTheInbox(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Inbox.Exec(`INSERT INTO postern.inbox_attempt (consumer, source_service, event_id, began_at)
		VALUES ('mine', 's', 'old', now() - interval '25 hours'), ('mine', 's', 'young', now() - interval '23 hours')`)
	r.Consume(inbox.Config{Name: "mine", Retention: core.Retention{Inbox: day}})
	testenv.Eventually(t, "the old note to go", func() bool { return r.Inbox.Count("postern.inbox_attempt") < 2 })
	assert.Equal(t, []string{"young"}, r.Inbox.Strings(`SELECT event_id FROM postern.inbox_attempt`))
}

func TestCommandOutlivesItsEvent(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Command("flow", "done", "order-1", "")
	r.Command("stuck", "unfinished", "order-2", "")
	r.Put("flow", "highest")
	r.Complete("done", "instance-1")
	stop := r.Serve("flow")
	r.WaitCounts("flow", ops.Counts{})
	stop()

	assert.Zero(t, retain(t, r, ops.Cleanup{Workflow: time.Microsecond}), "it can still be replayed")
	assert.Equal(t, ops.Deleted{Outbox: 1}, retain(t, r, ops.Cleanup{Outbox: time.Microsecond, Workflow: day}))
	assert.Equal(t, ops.Deleted{Workflow: 1}, retain(t, r, ops.Cleanup{Workflow: time.Microsecond}))
	assert.Equal(t, []string{"unfinished"}, r.Inbox.Strings(`SELECT id FROM postern.workflow_command`))
}

func TestTwoInstancesOverALargeTableUnderLoad(t *testing.T) {
	t.Parallel()
	const old = 8000
	r := opstest.New(t)
	r.Fail(opstest.ErrRefused, "old1", "old6000", "old7999")
	r.PutMany("q", "old", old)
	r.PutMany("unserved", "kept", 100)
	r.Serve("q")
	r.WaitCounts("q", ops.Counts{Dead: 3})

	var group sync.WaitGroup
	var deleted atomic.Int64
	for _, url := range []string{r.URL, testenv.ViaPgBouncer(t, r.URL)} {
		c := opstest.Client(t, url, ops.Config{})
		group.Go(func() {
			var before int64
			d, err := c.Retain(t.Context(), ops.Cleanup{Outbox: time.Microsecond, Progress: func(d ops.Deleted) {
				assert.LessOrEqual(t, d.Outbox-before, int64(2000), "batches are short")
				before = d.Outbox
			}})
			assert.NoError(t, err)
			deleted.Add(d.Outbox)
		})
	}
	const fresh = 200
	for i := range fresh {
		r.Put("q", fmt.Sprint("new", i))
	}
	group.Wait()

	r.WaitCounts("q", ops.Counts{Dead: 3})
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(r.Sent()))), old-3+fresh, "every event arrived")
	assert.Equal(t, []string{"old1", "old6000", "old7999"}, r.Inbox.Strings(`SELECT id FROM postern.outbox WHERE id LIKE 'old%' ORDER BY position`))
	assert.Equal(t, 100, r.Inbox.Count("postern.outbox WHERE route = 'unserved'"))
	assert.EqualValues(t, old+100+fresh-r.Inbox.Count("postern.outbox"), deleted.Load())
}

func TestPolicy(t *testing.T) {
	t.Parallel()
	assert.Equal(t, retention.Policy{Outbox: 30 * day, Inbox: 60 * day, Workflow: 60 * day}, retention.Policy{}.WithDefaults())
	assert.Equal(t, 180*day, retention.Policy{Outbox: 90 * day}.WithDefaults().Workflow)
	_, err := core.NewRelay("postgres://127.0.0.1/none", core.RelayConfig{
		Routes: []core.Route{{Name: "q", Transport: &opstest.Rig{}}}, Retention: core.Retention{Outbox: -1},
	})
	require.ErrorContains(t, err, "Retention.Outbox")
	require.ErrorContains(t, retention.Policy{Inbox: 60}.Validate(), "give it a unit")
}
