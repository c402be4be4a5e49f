package inbox_test

import (
	"fmt"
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

// byHand is a consumer whose rows go only when a test says so.
var byHand = inbox.Config{Retention: core.Retention{Disabled: true}}

func stamp(offset time.Duration) string { return time.Now().Add(offset).Format(time.RFC3339Nano) }

// sent is a message as Postern sends it by default.
func sent(key string, more ...string) inbox.Message {
	return message(core.NewID(), key, append([]string{"time", stamp(0), "eventversion", "1"}, more...)...)
}

func expire(t *testing.T, r *opstest.Rig) {
	t.Helper()
	_, err := r.Client.Retain(t.Context(), ops.Cleanup{Inbox: time.Microsecond})
	require.NoError(t, err)
	require.Zero(t, r.Inbox.Count("postern.inbox_event WHERE processed_at IS NOT NULL"))
}

func inboxChange(f ops.Filter) ops.Change {
	f.Kind, f.Consumer = ops.Inbox, "test"
	return ops.Change{Filter: f, Audit: opstest.Audit, Confirm: opstest.Yes}
}

func TestRepeatRenewsItsRow(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	r.Receive(c, "again", "once")
	r.Handle(c, message("ahead", "", "time", stamp(time.Hour)))
	r.Inbox.Exec(`UPDATE postern.inbox_event SET processed_at = processed_at - interval '61 days'`)
	r.Receive(c, "again")
	_, err := r.Client.Retain(t.Context(), ops.Cleanup{Stored: true})
	require.NoError(t, err)
	assert.Equal(t, []string{"again", "ahead"}, r.Inbox.Strings(`SELECT event_id FROM postern.inbox_event ORDER BY 1`))
}

func TestForgottenEventsWaitForAnOperator(t *testing.T) {
	t.Parallel()
	for name, cfg := range map[string]inbox.Config{"single": {}, "batch": {BatchSize: 10}, "guarded": {BatchSize: 10, HoldEarly: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := opstest.New(t)
			cfg.Retention = byHand.Retention
			var log []inbox.Message
			next := func() inbox.Message {
				log = append(log, sent("k", "aggregateid", "k", "aggregateversion", fmt.Sprint(len(log)+1)))
				return log[len(log)-1]
			}
			c, stop := r.Consume(cfg)
			for range 3 {
				require.Equal(t, inbox.Processed, handle(t, c, next()))
			}
			stop()
			expire(t, r)
			next()

			resume := pause(r.Inbox)
			reset := listOf(log...)
			r.Inbox.Start(cfg, apply, reset)
			reset.waitDelivered(t)
			resume()
			reset.waitAcked(t)
			ids := []string{string(log[0].Body), string(log[1].Body), string(log[2].Body), string(log[3].Body)}
			require.Equal(t, ids, r.Inbox.Effects(), "nothing twice, and the key is not held")
			assert.Equal(t, 3, r.Inbox.Count(`postern.inbox_parked WHERE status = 'DEAD' AND last_error_code = 'forgotten'`))
			assert.Zero(t, r.Inbox.Count(`postern.inbox_tombstone`), "the cutoff is enough for these")

			_, err := r.Client.Discard(t.Context(), inboxChange(ops.Filter{IDs: ids[:1]}))
			require.NoError(t, err)
			result, err := r.Client.Retry(t.Context(), inboxChange(ops.Filter{}))
			require.NoError(t, err)
			assert.Zero(t, result.Matched, "they must be asked for")
			assert.Contains(t, fmt.Sprint(result.Notes), "--error-code forgotten")
			result, err = r.Client.Retry(t.Context(), inboxChange(ops.Filter{ErrorCode: "forgotten"}))
			require.NoError(t, err)
			assert.EqualValues(t, 2, result.Changed)
			r.Inbox.WaitCount(6, "effect")
			assert.Equal(t, ids[1:3], r.Inbox.Effects()[4:])
		})
	}
}

func TestForgottenEventDoesNotJoinALine(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	var codes []string
	cfg := byHand
	cfg.Hooks.Settled = func(_ inbox.Handling, _ inbox.Outcome, code string) { codes = append(codes, code) }
	c, _ := r.Consume(cfg)
	old := sent("d")
	r.Handle(c, old)
	expire(t, r)
	r.Fail(opstest.ErrRefused, "dead")
	r.Receive(c, "dead")
	assert.Equal(t, inbox.Dead, handle(t, c, old))
	assert.Equal(t, []string{"", "refused", "forgotten"}, codes)
}

func TestEventWithoutALastingTimeIsKnownForGood(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	foreign, followUp := core.NewID(), core.NewID()
	send := func() (outcomes []inbox.Outcome) {
		for _, m := range []inbox.Message{
			message("timeless", ""),
			message(foreign, "", "time", stamp(0)),
			message("enqueued-again", "", "time", stamp(0), "eventversion", "1"),
			message(followUp, "", "time", stamp(0), "eventversion", "1", "causationid", "c"),
		} {
			outcomes = append(outcomes, handle(t, c, m))
		}
		return outcomes
	}
	send()
	for range 2 {
		expire(t, r)
		assert.Equal(t, []inbox.Outcome{inbox.Duplicate, inbox.Duplicate, inbox.Duplicate, inbox.Duplicate}, send())
	}
	expire(t, r)
	assert.Equal(t, inbox.Dead, handle(t, c, message("timeless", "", "type", "Refunded")), "it may be another event")
	assert.Equal(t, inbox.Processed, handle(t, c, message("new", "")))
	assert.Len(t, r.Inbox.Effects(), 5)
}

func TestBackdatedOrDelayedFirstDeliveryIsHandled(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	r.Handle(c, sent(""))
	expire(t, r)
	longAgo := time.Now().AddDate(-1, 0, 0)
	for _, m := range []core.Message{
		{Event: core.Event{ID: "backdated", OccurredAt: longAgo}, CreatedAt: time.Now()},
		{Event: core.Event{ID: "delayed", OccurredAt: longAgo, AvailableAt: time.Now()}, CreatedAt: longAgo},
	} {
		var wire inbox.Message
		for name, value := range m.Attributes {
			wire.Headers = append(wire.Headers, inbox.Header{Name: "ce_" + name, Value: value})
		}
		assert.Equal(t, inbox.Processed, handle(t, c, wire), m.ID)
	}
	_, err := r.Pool.Exec(t.Context(), `SELECT postern.enqueue('r', 't', 'T', '', headers => '{"CE-duetime": "x"}')`)
	require.ErrorContains(t, err, "would replace a header")
}

func TestFutureTimeDoesNotMoveTheCutoff(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	ahead := sent("", "time", stamp(30*time.Second))
	r.Handle(c, ahead)
	r.Inbox.Exec(`DELETE FROM postern.inbox_event`)
	assert.Equal(t, inbox.Duplicate, handle(t, c, ahead))
	assert.Equal(t, inbox.Processed, handle(t, c, sent("")))
}

func TestAdmissionSeesTheDeleteThatItWaitedFor(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	m := sent("k")
	r.Handle(c, m)
	cleaner, err := r.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer cleaner.Rollback(t.Context())
	_, err = cleaner.Exec(t.Context(), `DELETE FROM postern.inbox_event`)
	require.NoError(t, err)
	outcome := make(chan inbox.Outcome, 1)
	go func() {
		o, _ := c.Handle(t.Context(), m)
		outcome <- o
	}()
	r.Inbox.WaitCount(1, `pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`)
	require.NoError(t, cleaner.Commit(t.Context()))
	assert.Equal(t, inbox.Dead, <-outcome)
}

func TestRepeatThatFormat1ParkedIsCheckedWhenItsTurnComes(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	at := stamp(0)
	r.Handle(c, sent("k"))
	expire(t, r)
	for _, m := range [][2]string{{"old", at}, {"new", stamp(0)}} {
		r.Inbox.Exec(`SELECT postern.inbox_park(ROW('test', '', $1::text, '', 'k', '', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
			jsonb_build_object('id', $1::text, 'headers', ARRAY[['ce_time', $2::text]]), convert_to($1, 'UTF8'), 'HELD', NULL, 0, NULL, NULL, false)`, m[0], m[1])
	}
	r.Inbox.WaitStatus("new", "PROCESSED")
	assert.Equal(t, []string{"old forgotten"}, r.Inbox.Strings(`SELECT event_id || ' ' || last_error_code FROM postern.inbox_parked`))
	r.Inbox.Operate("retry", "old")
	r.Inbox.WaitStatus("old", "PROCESSED")
}

func TestForgetLetsAnEventRunOnceMore(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	m, timeless := sent("k"), message("timeless", "")
	for _, each := range []inbox.Message{m, timeless, sent("k")} {
		r.Handle(c, each)
	}
	_, err := r.Client.Forget(t.Context(), inboxChange(ops.Filter{IDs: []string{string(m.Body), "timeless"}}))
	require.NoError(t, err)
	expire(t, r)
	assert.Equal(t, inbox.Processed, handle(t, c, m))
	assert.Equal(t, inbox.Processed, handle(t, c, timeless))
	expire(t, r)
	assert.Equal(t, inbox.Dead, handle(t, c, m))
	assert.Equal(t, inbox.Duplicate, handle(t, c, timeless))
}

func TestAnotherTypeOrTenantIsAConflict(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	r.Handle(c, message("1", "", "tenantid", "a"))
	for range 2 {
		for _, more := range [][]string{{"tenantid", "b"}, {"tenantid", "a", "type", "Refunded"}, nil} {
			assert.Equal(t, inbox.Conflict, handle(t, c, message("1", "", more...)), more)
		}
	}
	assert.Equal(t, []string{"Paid", "Paid b", "Refunded a"},
		r.Inbox.Strings(`SELECT concat_ws(' ', event_type, tenant_id) FROM postern.inbox_conflict ORDER BY 1`))
	bare := inbox.Message{Body: []byte("1"), Headers: []inbox.Header{{Name: "ce_id", Value: "1"}, {Name: "ce_source", Value: "shop"}}}
	assert.Equal(t, inbox.Duplicate, handle(t, c, bare), "the same event, sent without Postern")
}

func TestDiscardedMessagesCanBeRetriedUntilRetention(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	ids := make([]string, 105) // more than a repair's batch
	for i := range ids {
		ids[i] = fmt.Sprint("k", i)
	}
	r.Fail(opstest.ErrRefused, "k0", "other")
	r.Receive(c, append(ids, "other")...)
	_, err := r.Client.Discard(t.Context(), inboxChange(ops.Filter{Statuses: []string{"DEAD", "HELD"}}))
	require.NoError(t, err)
	r.Fail(nil, "k0")

	result, err := r.Client.Retry(t.Context(), inboxChange(ops.Filter{AggregateID: "k"}))
	require.NoError(t, err)
	assert.Zero(t, result.Matched, "they must be asked for")
	result, err = r.Client.Retry(t.Context(), inboxChange(ops.Filter{AggregateID: "k", Statuses: []string{"DISCARDED"}}))
	require.NoError(t, err)
	assert.EqualValues(t, len(ids), result.Changed)
	testenv.Eventually(t, "the retries", func() bool { return r.Inbox.Count("postern.inbox_parked") == 0 })
	assert.Equal(t, ids, r.Inbox.Effects())

	assert.Equal(t, []string{"other"}, r.Inbox.Strings(`SELECT convert_from(payload, 'UTF8') FROM postern.inbox_discarded`))
	expire(t, r)
	assert.Zero(t, r.Inbox.Count("postern.inbox_discarded"))
}

func TestTruncateIsRecordedLikeADelete(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	m, timeless := sent("k"), message("timeless", "")
	r.Handle(c, m)
	r.Handle(c, timeless)
	r.Inbox.Exec(`TRUNCATE postern.inbox_event CASCADE`)
	assert.Equal(t, inbox.Dead, handle(t, c, m))
	assert.Equal(t, inbox.Duplicate, handle(t, c, timeless))
	assert.Equal(t, inbox.Processed, handle(t, c, sent("k")))

	r.Inbox.Exec(`TRUNCATE postern.inbox_event, postern.inbox_cutoff, postern.inbox_tombstone CASCADE`)
	assert.Equal(t, inbox.Processed, handle(t, c, timeless), "a test can still start afresh")
}

// Format 1 stored no time, so the cutoff says nothing of a producer whose clock is ahead.
func TestTombstoneCountsForAnEventFromBeyondTheCutoff(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	millis := time.Now().Add(48 * time.Hour).UnixMilli()
	ahead := message(fmt.Sprintf("%08x-%04x-7000-8000-000000000001", millis>>16, millis&0xffff), "a",
		"time", stamp(48*time.Hour), "eventversion", "1")
	c, stop := r.Consume(byHand)
	r.Handle(c, ahead)
	r.Inbox.Exec(`UPDATE postern.inbox_event SET event_time = NULL, time_fixed = NULL; DELETE FROM postern.inbox_event`)
	assert.Equal(t, inbox.Duplicate, handle(t, c, ahead))
	stop()
	r.Inbox.Exec(`DELETE FROM postern.inbox_event`)

	resume, batch := pause(r.Inbox), listOf(ahead, sent("b"))
	r.Inbox.Start(inbox.Config{BatchSize: 10, Retention: byHand.Retention}, apply, batch)
	batch.waitDelivered(t)
	resume()
	batch.waitAcked(t)
	assert.Equal(t, []string{"PROCESSED", "SKIPPED"}, r.Inbox.Strings(`SELECT status FROM postern.inbox_event ORDER BY event_id`))
}

func TestDeletingOneRowDoesNotParkTheBacklog(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	first, picked, waiting := sent("k"), sent("k"), sent("k")
	r.Handle(c, first)
	r.Handle(c, picked)
	r.Inbox.Exec(`DELETE FROM postern.inbox_event WHERE event_id = $1`, string(picked.Body))
	assert.Equal(t, inbox.Processed, handle(t, c, waiting))
	assert.Equal(t, inbox.Duplicate, handle(t, c, picked))
}

func TestOnlyAnIDOrTheCodeRetriesAForgottenMessage(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	kept, given := sent(""), sent("")
	r.Handle(c, kept)
	r.Handle(c, given)
	expire(t, r)
	r.Handle(c, kept)
	r.Handle(c, given)
	r.Inbox.Operate("discard", string(given.Body))
	for _, tt := range []struct {
		filter  ops.Filter
		matched int64
		note    string
	}{
		{ops.Filter{Statuses: []string{"DEAD"}}, 0, "left out"},
		{ops.Filter{Statuses: []string{"DISCARDED"}}, 0, "left out"},
		{ops.Filter{Statuses: []string{"DEAD"}, ErrorCode: "forgotten"}, 1, "repeats their effect"},
		{ops.Filter{IDs: []string{string(given.Body)}}, 1, "repeats their effect"},
		{ops.Filter{Statuses: []string{"FAILED"}}, 0, ""},
	} {
		change := inboxChange(tt.filter)
		change.DryRun = true
		result, err := r.Client.Retry(t.Context(), change)
		require.NoError(t, err)
		assert.Equal(t, tt.matched, result.Matched, tt.filter)
		assert.Contains(t, fmt.Sprint(result.Notes), tt.note, tt.filter)
		assert.Equal(t, tt.note == "", len(result.Notes) == 0, tt.filter)
	}
}

func TestRowOfFormat1MatchesAfterARenameAndAfterRetention(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	c, _ := r.Consume(byHand)
	r.Handle(c, sent(""))
	m := withHeaders("e30=", "ce_specversion", "0.3", "ce_id", "b", "ce_datacontentencoding", "base64")
	r.Inbox.Exec(`INSERT INTO postern.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash)
		VALUES ('test', '', 'b', '', 'PROCESSED', now(), sha256('e30='))`)
	_, err := r.Client.RenameConsumer(t.Context(), "test", "renamed", opstest.Audit, opstest.Yes)
	require.NoError(t, err)
	assert.Equal(t, inbox.Duplicate, handle(t, c, m))
	expire(t, r)
	assert.Equal(t, inbox.Duplicate, handle(t, c, m))
}
