package retention_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"strings"
	"sync/atomic"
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

func nowhere(context.Context, string, []json.RawMessage) error { return nil }

// agedInbox has a consumer with the policy finish one event 100 days ago, and stop.
func agedInbox(r *opstest.Rig, name string, policy core.Retention) {
	policy.Outbox = 0
	c, stop := r.Consume(inbox.Config{Name: name, Retention: policy})
	r.Receive(c, name)
	stop()
	r.Inbox.Exec(`UPDATE postern.inbox_event SET processed_at = now() - interval '100 days'`)
}

func consumers(r *opstest.Rig) []string {
	return r.Inbox.Strings(`SELECT consumer FROM postern.inbox_event ORDER BY 1`)
}

// agedRoutes has each route deliver an event under its policy, 100 days ago.
func agedRoutes(r *opstest.Rig, policies map[string]core.Retention) {
	for name, policy := range policies {
		policy.Inbox = 0
		r.Put(name, name)
		stop := r.StartRelay(core.RelayConfig{Routes: r.Routes(name), Retention: policy})
		r.WaitStatus(name, "PUBLISHED")
		stop()
	}
	r.Put("unserved", "highest")
	age(r, 100*day)
}

func expiredRecord(r *opstest.Rig) {
	r.Inbox.Exec(`INSERT INTO postern.idempotency_record (expires_at, tenant_id, idempotency_key, command_type, request_hash, status)
		VALUES (now(), '', '1', '', '', 'COMPLETED')`)
}

func TestCronObeysStoredPolicies(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	policies := map[string]core.Retention{
		"year": {Inbox: 365 * day, Outbox: 365 * day}, "archive": {Archive: nowhere}, "cron": {Disabled: true}, "default": {}, "format1": {},
	}
	agedRoutes(r, policies)
	for name, policy := range policies {
		policy.Disabled = true // The rows must last until the test cleans.
		agedInbox(r, name, policy)
	}
	r.Inbox.Exec(`DELETE FROM postern.retention_policy WHERE owner = 'format1'`)
	expiredRecord(r)

	_, err := r.Client.Retain(t.Context(), ops.Cleanup{Inbox: 60 * day})
	require.ErrorIs(t, err, ops.ErrUnconfirmed)
	require.ErrorContains(t, err, `the consumer "year" keeps rows for 365d0h, not 60d0h`)
	assert.Len(t, consumers(r), len(policies))

	var skipped []string
	cleanup := ops.Cleanup{Stored: true}
	cleanup.Skipped = func(note string) { skipped = append(skipped, note) }
	assert.Equal(t, ops.Deleted{Outbox: 2, Inbox: 2}, retain(t, r, cleanup))
	assert.Equal(t, []string{"archive", "format1", "year"}, consumers(r))
	assert.ElementsMatch(t, []string{"archive", "format1", "year", "highest"}, remaining(r))
	assert.Contains(t, skipped, `Left the events of the route "archive" to an instance that archives.`)

	cleanup.Archive = nowhere
	assert.Equal(t, ops.Deleted{Outbox: 1, Inbox: 1, Idempotency: 1}, retain(t, r, cleanup))
	assert.Equal(t, ops.Deleted{Inbox: 2}, retain(t, r, ops.Cleanup{Inbox: 60 * day, Confirm: func([]string) bool { return true }}))
	assert.Equal(t, []string{"2"}, r.Inbox.Strings(`SELECT detail ->> 'changed' FROM postern.operation
		WHERE action = 'retention' AND actor = session_user AND reason LIKE '%"year" keeps rows for 365d%'`), "going below is recorded")
}

func TestRelayObeysOtherInstancesAndRetiredRoutes(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	agedRoutes(r, map[string]core.Retention{
		"year": {Outbox: 365 * day}, "archive": {Archive: nowhere}, "default": {},
		"old-year": {Outbox: 365 * day}, "old-archive": {Archive: nowhere}, "old-cron": {Disabled: true}, "old-default": {},
	})
	for _, name := range []string{"old-year", "old-archive", "old-cron", "old-default"} {
		_, err := r.Client.RetireRoute(t.Context(), name, opstest.Audit, nil)
		require.NoError(t, err)
	}
	expiredRecord(r)

	// Idempotency records come first, and routes with one period go in one statement.
	stop := r.StartRelay(core.RelayConfig{Routes: r.Routes("year", "archive", "default")})
	testenv.Eventually(t, "old events to go", func() bool { return len(remaining(r)) < 8 })
	stop()
	assert.ElementsMatch(t, []string{"year", "archive", "old-year", "old-archive", "old-cron", "highest"}, remaining(r))
	assert.Equal(t, 1, r.Inbox.Count("postern.idempotency_record"))

	var archived atomic.Int32
	r.StartRelay(core.RelayConfig{Routes: r.Routes("year", "archive", "default"), Retention: core.Retention{
		Archive: func(_ context.Context, _ string, rows []json.RawMessage) error {
			archived.Add(int32(len(rows)))
			return nil
		},
	}})
	testenv.Eventually(t, "the archive", func() bool { return len(remaining(r)) == 4 })
	assert.EqualValues(t, 3, archived.Load())
}

func TestOnlyAChoiceLowersAChosenPeriod(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	run := func(name string, keep time.Duration) (stop func()) {
		before := r.Inbox.Strings(`SELECT instance::text FROM postern.retention_policy`)
		_, stop = r.Consume(inbox.Config{Name: name, Retention: core.Retention{Inbox: keep, Disabled: true}})
		r.Inbox.WaitCount(1, `postern.retention_policy WHERE instance::text <> ALL ($1)`, before)
		return stop
	}
	for _, name := range []string{"lowered", "reset", "running", "unset"} {
		agedInbox(r, name, core.Retention{Inbox: 365 * day})
	}
	run("lowered", 90*day)
	run("unset", 0)
	run("reset", 0)
	run("running", 365*day)
	run("running", 90*day)
	result, err := r.Client.ResetRetention(t.Context(), ops.Target{Consumer: "reset"}, opstest.Audit)
	require.NoError(t, err)
	assert.EqualValues(t, 1, result.Changed)

	retain(t, r, ops.Cleanup{Stored: true})
	assert.Equal(t, []string{"running", "unset"}, consumers(r))
}

func TestCleanerOfFormat1ObeysAChosenPolicy(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	policies := map[string]core.Retention{"year": {Inbox: 365 * day, Outbox: 365 * day}, "archive": {Archive: nowhere}, "default": {}}
	agedRoutes(r, policies)
	for name, policy := range policies {
		agedInbox(r, name, policy)
	}
	expiredRecord(r)
	r.Command("year", "command", "order-1", "")
	for _, table := range []string{"inbox_event", "outbox WHERE id <> 'highest'", "idempotency_record", "workflow_record"} {
		r.Inbox.Exec(`WITH args AS (SELECT 1) DELETE FROM postern.` + table)
	}
	assert.Equal(t, []string{"archive", "year"}, consumers(r))
	assert.ElementsMatch(t, []string{"archive", "year", "highest", "command"}, remaining(r))
	assert.Equal(t, 2, r.Inbox.Count("postern.idempotency_record")+r.Inbox.Count("postern.workflow_record"))
	assert.Equal(t, []string{"default"}, r.Inbox.Strings(`SELECT consumer FROM postern.inbox_cutoff`))
}

func TestSweepGetsPastRenewedRows(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Consume(inbox.Config{Retention: core.Retention{Disabled: true}})
	r.Inbox.Exec(`INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, payload_hash, processed_at, renewed_at)
		SELECT 'test', '', g, '', 'PROCESSED', '', now() - interval '100 days' + g / 2500 * interval '1 s', CASE WHEN g < 3000 THEN now() END
		FROM generate_series(1, 7500) g`)
	assert.Equal(t, ops.Deleted{Inbox: 4501}, retain(t, r, ops.Cleanup{Inbox: day}))
}

// lines passes on what a logger writes, while there is room.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	select {
	case l <- string(line):
	default:
	}
	return len(line), nil
}

func TestRecordsThatWaitForAStoppedArchiveAreReported(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	agedInbox(r, "gone", core.Retention{Archive: nowhere})
	log := make(lines, 100)
	r.Consume(inbox.Config{Name: "other", Logger: slog.New(slog.NewTextHandler(log, nil))})
	testenv.Eventually(t, "the warning", func() bool {
		return len(log) > 0 && strings.Contains(<-log, `rows="the idempotency records"`)
	})
}
