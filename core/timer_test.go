package core_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// delayed is named for events that are due after a time.
func delayed(after time.Duration, ids ...string) []core.Event {
	events := named(ids...)
	for i := range events {
		events[i].AvailableAt = time.Now().Add(after)
	}
	return events
}

func (r *rig) delay(after time.Duration, ids ...string) {
	r.Enqueue([]core.Route{r.route}, delayed(after, ids...)...)
}

// ask runs a query for a boolean, in a transaction or on the pool.
func (r *rig) ask(db interface {
	QueryRow(context.Context, string, ...any) pgx.Row
}, call string) (answer bool) {
	r.t.Helper()
	require.NoError(r.t, db.QueryRow(r.t.Context(), "SELECT postern."+call).Scan(&answer))
	return answer
}

func (r *rig) does(call string) bool {
	r.t.Helper()
	return r.ask(r.Pool, call)
}

func (r *rig) makeDue(within time.Duration) (moved int64) {
	require.NoError(r.t, pgx.BeginFunc(r.t.Context(), r.Pool, func(tx pgx.Tx) (err error) {
		moved, err = outboxdb.MakeTimersDue(r.t.Context(), pg.PgxTx{Tx: tx}, pg.DefaultSchema, within)
		return err
	}))
	return moved
}

func TestTimersOnEveryDriverWithTheWritersGrants(t *testing.T) {
	t.Parallel()
	const schema = "Odd 'one' $$"
	owner := writerDatabase(t, schema)
	role, url := testenv.Role(t, owner, "writer")
	grants, err := migrations.Grants(schema, migrations.Writer, role)
	require.NoError(t, err)
	testenv.Exec(t, owner, `REVOKE ALL ON ALL FUNCTIONS IN SCHEMA "Odd 'one' $$" FROM PUBLIC;`+grants)
	w, ctx, at := writerFor(t, schema, core.Route{Name: "a"}, core.Route{Name: "b"}), t.Context(), time.Date(2999, 1, 2, 3, 4, 5, 6000, time.UTC)
	for _, d := range writerDrivers() {
		via := url
		if d.pooled {
			via = testenv.ViaPgBouncer(t, url)
		}
		tx, commit := d.open(t, via)
		gone, moved := d.name+"/ü'gone", d.name+"/moved"
		timers := delayed(time.Hour, gone, moved)
		timers[1].ExpiresAt = at.Add(time.Hour)
		require.NoError(t, w.Enqueue(ctx, tx, timers...))
		for _, id := range []string{"", "a\x00", "\xff", strings.Repeat("x", 256)} {
			_, err := w.Cancel(ctx, tx, id)
			require.ErrorIs(t, err, core.ErrInvalid)
			require.ErrorContains(t, err, "the ID")
		}
		for _, bad := range []time.Time{{}, at.AddDate(8000, 0, 0), timers[1].ExpiresAt} {
			_, err := w.Reschedule(ctx, tx, moved, bad)
			require.ErrorIs(t, err, core.ErrInvalid)
			require.ErrorContains(t, err, "the time")
		}
		var answers []bool
		note := func(answer bool, err error) {
			require.NoError(t, err, d.name)
			answers = append(answers, answer)
		}
		note(w.Cancel(ctx, tx, gone))
		note(w.Cancel(ctx, tx, "unknown"))
		note(w.Reschedule(ctx, tx, moved, at))
		note(w.Reschedule(ctx, tx, gone, at))
		require.Equal(t, []bool{true, false, true, false}, answers, d.name)
		require.NoError(t, commit())
	}
	assert.Equal(t, 4*len(writerDrivers()), testenv.Value[int](t, owner, `SELECT count(*) FROM "Odd 'one' $$".outbox_event
		WHERE id LIKE '%gone' AND status = 'CANCELLED' OR id LIKE '%moved' AND status = 'SCHEDULED' AND available_at = $1`, at))
}

func TestOnlyAWriterCancelsAndOnlyARelayClaims(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	role, url := testenv.Role(t, r.URL, "reader")
	grants, err := migrations.Grants("", migrations.Reader, role)
	require.NoError(t, err)
	r.exec(grants)
	reader := testenv.Open(t, "pgx", url)
	for _, call := range []string{"cancel('a')", "reschedule('a', now())", "outbox_claim('main', '{1}')", "outbox_apply_timers('main')"} {
		_, err := reader.ExecContext(t.Context(), "SELECT postern."+call)
		assert.Equal(t, "42501", pg.SQLState(err), call)
	}
	_, err = r.Pool.Exec(t.Context(), "SELECT postern.reschedule('a', NULL)")
	assert.ErrorContains(t, err, "available_at must be", "a null time does not cancel")
}

func TestCancelAnswersForEachState(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.failWith(func(m *core.Message) error {
		return map[string]error{
			"failed": core.Retryable(errRefused), "dead": core.Permanent(errRefused), "put-off": core.Deferred(errRefused, time.Now().Add(time.Hour)),
		}[m.ID]
	})
	r.add("undelayed")
	r.delay(-time.Hour, "backdated")
	r.delay(time.Hour, "sent", "failed", "dead", "d-held", "put-off")
	require.EqualValues(t, 5, r.makeDue(0))
	r.delay(time.Hour, "unseen", "waiting", "thrown-away")
	require.True(t, r.does("cancel('unseen')"))
	require.Equal(t, "CANCELLED", r.Status("unseen"))
	r.start()
	r.Request("discard", "thrown-away")
	for id, status := range map[string]string{"sent": "PUBLISHED", "failed": "FAILED", "d-held": "HELD", "thrown-away": "DISCARDED"} {
		r.WaitStatus(id, status)
	}
	r.awaitCount(1, "outbox_event WHERE id = 'put-off' AND last_error_code IS NOT NULL")
	for _, id := range []string{"undelayed", "backdated", "sent", "failed", "dead", "d-held", "put-off", "unknown"} {
		assert.False(t, r.does("cancel('"+id+"')"), id)
		assert.False(t, r.does("reschedule('"+id+"', now())"), id)
	}
	assert.False(t, r.does("reschedule('thrown-away', now())"))
	for _, id := range []string{"unseen", "waiting", "thrown-away", "waiting"} {
		assert.True(t, r.does("cancel('"+id+"')"), id)
		assert.False(t, r.does("reschedule('"+id+"', now())"), id)
	}
	for _, id := range []string{"unseen", "waiting", "thrown-away"} {
		r.Request("retry", id)
		r.Request("replay", id)
	}
	r.awaitCount(0, "outbox_request")
	r.awaitCount(0, "outbox_timer_change")
	assert.Equal(t, 3, r.count("outbox_event WHERE status = 'CANCELLED'"))
	assert.Equal(t, 4, r.count("outbox_parked"), "nothing is left that could be sent")
	assert.ElementsMatch(t, []string{"undelayed", "backdated", "sent"}, r.ids())
	assert.ErrorIs(t, writerFor(t, "", r.route).Enqueue(t.Context(), core.Pgx(r.begin()), delayed(time.Hour, "waiting")...), core.ErrDuplicate)
}

func TestATimersCopiesAreCancelledAllOrNone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	atOnce := core.Route{Name: "cache", Reshape: func(m *core.Message) error { m.AvailableAt = time.Time{}; return nil }}
	r.Enqueue([]core.Route{r.route, {Name: "unserved"}, atOnce}, delayed(time.Hour, "a", "b")...)
	require.True(t, r.does("cancel('a')"))
	require.True(t, r.does("reschedule('b', '2001-01-01')"))
	r.start()
	require.Equal(t, []string{"b"}, r.await(t, 1))
	require.False(t, r.does("cancel('b')"))
	require.Equal(t, 2, r.count("outbox_event WHERE status = 'CANCELLED' AND id = 'a' AND route <> 'cache'"))
	require.Equal(t, 2, r.count("outbox_event WHERE status = 'CANCELLED'"))
}

func TestATimerMovesEitherWay(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.delay(time.Hour, "earlier", "later")
	stop := r.start()
	r.awaitCount(2, "outbox_parked")
	stop()
	r.exec("UPDATE postern.outbox_parked SET next_attempt_at = now() WHERE position = 2") // Its time has come.
	require.True(t, r.does("reschedule('later', '2999-01-01Z')"))
	r.start()
	r.awaitCount(1, "outbox_parked WHERE next_attempt_at = '2999-01-01Z'")
	at := time.Now().Add(300 * time.Millisecond).Truncate(time.Microsecond)
	require.True(t, r.does("reschedule('earlier', '"+at.Format(time.RFC3339Nano)+"')"))
	require.Equal(t, []string{"earlier"}, r.await(t, 1))
	require.False(t, time.Now().Before(at))
	require.False(t, r.messages()[0].AvailableAt.Before(at), "a receiver is told when it really fell due")
}

func TestAnOpenCancelDelaysItsTimerAlone(t *testing.T) {
	t.Parallel()
	for name, renamed := range map[string]bool{"plain": false, "under a former name": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.delay(time.Hour, "a-undone", "a-gone", "a-other", "a-saved")
			r.makeDue(0)
			undone, gone := r.begin(), r.begin()
			require.True(t, r.ask(undone, "cancel('a-undone')"))
			require.True(t, r.ask(gone, "cancel('a-gone')"))
			savepoint, err := gone.Begin(t.Context())
			require.NoError(t, err)
			require.True(t, r.ask(savepoint, "cancel('a-saved')"))
			require.NoError(t, savepoint.Rollback(t.Context()))
			if r.add("a1"); renamed {
				r = r.renamed()
			}
			r.start()
			r.WaitStatus("a-saved", "PUBLISHED")
			require.ElementsMatch(t, []string{"a1", "a-other", "a-saved"}, r.ids())

			require.NoError(t, gone.Commit(t.Context()))
			require.NoError(t, undone.Rollback(t.Context()))
			r.WaitStatus("a-undone", "PUBLISHED")
			r.awaitCount(0, "outbox_parked")
			require.Equal(t, "CANCELLED", r.Status("a-gone"))
			require.Zero(t, r.tried("a-gone"))
		})
	}
}

func TestAnOldSnapshotGetsNoStaleAnswer(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.start()
	w, ctx := writerFor(t, "", r.route), t.Context()
	for _, level := range []pgx.TxIsoLevel{pgx.RepeatableRead, pgx.Serializable} {
		sent, kept := "sent "+string(level), "kept "+string(level)
		r.delay(time.Hour, sent, kept)
		err := core.BeginTxFunc(ctx, r.Pool, pgx.TxOptions{IsoLevel: level}, func(tx pgx.Tx) error {
			require.False(t, r.ask(tx, "cancel('takes the snapshot')"))
			r.Request("retry", sent)
			r.WaitStatus(sent, "PUBLISHED")
			cancelled, err := w.Cancel(ctx, core.Pgx(tx), kept)
			require.NoError(t, err, "parking it is no conflict")
			require.True(t, cancelled)
			_, err = w.Cancel(ctx, core.Pgx(tx), sent)
			return err
		})
		require.Equal(t, "40001", pg.SQLState(err))
		require.False(t, r.does("cancel('"+sent+"')"))
		require.Equal(t, "SCHEDULED", r.Status(kept))
	}
}

func TestACancelOutlastsTheOrderCheckOfItsOwnTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	w, ctx := writerFor(t, "", r.route), t.Context()
	require.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		require.NoError(t, w.Enqueue(ctx, core.Pgx(tx), delayed(time.Hour, "a-gone", "a-moved")...))
		cancelled, err := w.Cancel(ctx, core.Pgx(tx), "a-gone")
		require.True(t, cancelled, err)
		// These overtake it, and the second then looks like one of its own rows.
		r.add("a1")
		r.delay(time.Hour, "a-theirs")
		require.True(t, r.ask(tx, "reschedule('a-moved', now())"))
		require.True(t, r.ask(tx, "reschedule('a-theirs', now())"))
		return nil
	}))
	r.start()
	require.Equal(t, []string{"a1", "a-moved", "a-theirs"}, r.await(t, 3))
	r.awaitCount(0, "outbox_parked")
	require.Equal(t, "CANCELLED", r.Status("a-gone"))
}

func TestACancelFindsACopyThatWasMadeWhileItWaited(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.delay(time.Hour, "a")
	copier := r.begin()
	_, err := copier.Exec(t.Context(), `UPDATE postern.outbox SET tracestate = tracestate;
		SELECT postern.enqueue('copy', 't', 'T', '', id => 'a', available_at => now() + '1 hour')`)
	require.NoError(t, err)
	answer := make(chan bool)
	go func() { answer <- testenv.Value[bool](t, r.URL, "SELECT postern.cancel('a')") }()
	testenv.Eventually(t, "the cancel to wait", func() bool {
		return testenv.Value[bool](t, r.URL, "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock')")
	})
	require.NoError(t, copier.Commit(t.Context()))
	require.True(t, <-answer)
	require.Equal(t, "CANCELLED", r.Status("a"))
}

func TestTimersThatAreMadeDueKeepTheirOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.delay(3*time.Hour, "a3")
	r.delay(2*time.Hour, "a2", "a-gone")
	r.delay(9*time.Hour, "a9")
	r.start()
	r.awaitCount(4, "outbox_parked")
	require.True(t, r.does("cancel('a-gone')"))
	r.delay(time.Hour, "a1")
	require.EqualValues(t, 3, r.makeDue(4*time.Hour))
	require.Equal(t, []string{"a1", "a2", "a3"}, r.await(t, 3))
	require.Equal(t, "SCHEDULED", r.Status("a9"))
}

func TestACancelReadsLittleAmongManyTimers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	conn := r.begin().Conn()
	r.delay(time.Hour, "first")
	require.True(t, r.ask(conn, "cancel('first')")) // Its plans are made while the tables are tiny.
	r.exec(`INSERT INTO postern.outbox (route, id, source, topic, event_type, event_version, content_type, occurred_at, available_at, payload)
		SELECT 'r' || i % 3, 't' || i, 's', 't', 'T', 1, 'c', now(), now() + '1 day', '' FROM generate_series(1, 10000) i`)
	for i, call := range []string{"cancel('t%d')", "reschedule('t%d', now())"} {
		require.True(t, r.ask(conn, fmt.Sprintf(call, 5000+i)))
	}
	var read int
	require.NoError(t, conn.QueryRow(t.Context(), `SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables`).Scan(&read))
	require.Less(t, read, 100)
}

func TestATimerIsNotMovedPastItsExpiry(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	w, ctx, timer := writerFor(t, "", r.route), t.Context(), delayed(time.Hour, "a")[0]
	timer.ExpiresAt = timer.AvailableAt.Add(time.Hour)
	require.NoError(t, core.BeginFunc(ctx, r.Pool, func(tx pgx.Tx) error {
		require.NoError(t, w.Enqueue(ctx, core.Pgx(tx), timer))
		_, err := w.Reschedule(ctx, core.Pgx(tx), "a", timer.ExpiresAt)
		require.ErrorIs(t, err, core.ErrInvalid)
		require.ErrorContains(t, err, "ExpiresAt")
		moved, err := w.Reschedule(ctx, core.Pgx(tx), "a", timer.ExpiresAt.Add(-time.Microsecond))
		require.True(t, moved)
		return err
	}))
	_, err := r.Pool.Exec(ctx, "SELECT postern.reschedule('a', now() + '1 day')")
	require.Equal(t, "22023", pg.SQLState(err))
	require.Equal(t, "00:00:00.000001", r.column("a", "expires_at - available_at"))

	r.exec("UPDATE postern.outbox SET expires_at = now()")
	require.False(t, r.does("reschedule('a', now())"), "it has expired, though no relay has said so")
	require.True(t, r.does("cancel('a')"))
}

func TestAnOpenCancelUnderAFormerNameLeavesTheRouteWithItsHolder(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.delay(time.Hour, "a")
	r.add("b")
	open := r.begin()
	require.True(t, r.ask(open, "cancel('a')"))
	r = r.renamed()
	r.start()
	r.WaitStatus("b", "PUBLISHED")
	require.Never(t, func() bool {
		return testenv.Value[bool](t, r.URL, "SELECT bool_or(holder IS NULL) FROM postern.outbox_checkpoint WHERE route = 'new'")
	}, 2500*time.Millisecond, 250*time.Millisecond)
	require.NoError(t, open.Rollback(t.Context()))
	r.awaitCount(1, "outbox_parked WHERE route = 'new'")
}

func TestALookForDueRowsGoesOnPastLockedTimers(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for i := range 25 {
		r.delay(time.Hour, fmt.Sprint("t", i+1))
	}
	stop := r.start()
	r.awaitCount(25, "outbox_parked")
	stop()
	r.exec("UPDATE postern.outbox_parked SET next_attempt_at = now()")
	_, err := r.begin().Exec(t.Context(), "SELECT postern.cancel('t' || i) FROM generate_series(1, 24) i")
	require.NoError(t, err)
	require.Equal(t, "{} {25}", testenv.Value[string](t, r.URL, `SELECT a.due::text || ' ' || b.due::text
		FROM postern.outbox_due_after('main', '-infinity', 0, '{}', 1) a, postern.outbox_due_after('main', a.reached_at, a.reached, '{}', 1) b
		WHERE b.reached IS NULL`))
}
