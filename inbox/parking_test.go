package inbox_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func exec(ctx context.Context, tx pgx.Tx, sql string) error {
	_, err := tx.Exec(ctx, sql)
	return err
}

func TestFailureDecidesHowAMessageIsParked(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	db.Exec(`CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	fails := func(err error) func(context.Context, pgx.Tx) error {
		return func(context.Context, pgx.Tx) error { return err }
	}
	tests := []struct {
		name   string
		fail   func(context.Context, pgx.Tx) error
		calls  int32
		parked string // status, code, attempts
		next   inbox.Outcome
	}{
		{"plain", fails(errPoison), 3, "FAILED error 1", inbox.Held},
		{"permanent", fails(core.Permanent(errPoison)), 1, "DEAD permanent 1", inbox.Held},
		{"permanent skip", fails(core.Permanent(inbox.ErrSkip)), 1, "DEAD permanent 1", inbox.Held},
		{"deferred", fails(core.Deferred(errPoison, time.Now().Add(time.Hour))), 1, "SCHEDULED deferred 0", inbox.Processed},
		{"unstorable text", fails(errors.New("a\x00\xff")), 3, "FAILED error 1", inbox.Held},
		{"panic", func(context.Context, pgx.Tx) error { panic("secret") }, 3, "FAILED panic 1", inbox.Held},
		{"timeout", func(ctx context.Context, tx pgx.Tx) error { return exec(ctx, tx, `SELECT pg_sleep(60)`) }, 1, "FAILED handler_timeout 1", inbox.Held},
		{"deferred constraint", func(ctx context.Context, tx pgx.Tx) error { return exec(ctx, tx, `INSERT INTO once VALUES (1), (1)`) }, 3, "FAILED error 1", inbox.Held},
		{"hidden error", func(ctx context.Context, tx pgx.Tx) error { _ = exec(ctx, tx, `SELECT 1/0`); return nil }, 3, "FAILED error 1", inbox.Held},
		{"rolls back", func(ctx context.Context, tx pgx.Tx) error { return tx.Rollback(ctx) }, 3, "FAILED transaction_ended 1", inbox.Held},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			var calls atomic.Int32
			cfg := inbox.Config{Name: tt.name}
			if tt.name == "timeout" {
				cfg.Timeout = time.Second
			}
			c, _ := inboxtest.Start(t, inbox.Pgx(db.Pool), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if e.ID != "1" {
					return nil
				}
				calls.Add(1)
				_ = apply(ctx, tx, e)
				return tt.fail(ctx, tx)
			})
			handle(t, c, message("1", "a"))
			assert.Equal(t, inbox.Duplicate, handle(t, c, message("1", "a")))
			assert.Equal(t, tt.calls, calls.Load())
			assert.Equal(t, []string{tt.parked}, db.Strings(`SELECT concat_ws(' ', e.status, last_error_code, e.attempt_count)
				FROM postern.inbox_parked JOIN postern.inbox_event e USING (consumer, event_id)
				WHERE consumer = $1 AND processed_at IS NULL AND last_error <> ''`, tt.name))
			assert.Equal(t, tt.next, handle(t, c, message("2", "a")))
			assert.Equal(t, inbox.Processed, handle(t, c, message("3", "b")))
			assert.Empty(t, db.Effects())
		})
	}
}

func TestAttemptsRunOutAndAnOperatorFreesTheKey(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("1", errPoison)
	f.set("2", errPoison)
	c, _ := db.Start(inbox.Config{Retry: core.RetryPolicy{Backoff: []time.Duration{10 * time.Millisecond}, MaxAttempts: 3}}, f.handle)
	for _, id := range []string{"1", "2", "3"} {
		handle(t, c, message(id, "a"))
	}
	db.WaitStatus("1", "DEAD")
	db.Operate("discard", "1")
	db.WaitStatus("2", "DEAD")
	f.mend("2")
	db.Operate("retry", "2")
	db.WaitStatus("3", "PROCESSED")
	assert.Equal(t, []string{"2", "3"}, db.Effects())
	assert.Equal(t, []string{"DISCARDED 3", "PROCESSED 4", "PROCESSED 1"},
		db.Strings(`SELECT status || ' ' || attempt_count FROM postern.inbox_event ORDER BY event_id`))
	assert.Equal(t, inbox.Duplicate, handle(t, c, message("1", "a")))
}

func TestDeferredMessageJoinsTheBackOfItsLine(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("1", core.Deferred(nil, time.Now().Add(time.Hour)))
	f.set("2", core.Permanent(errPoison))
	c, _ := db.Start(inbox.Config{}, f.handle)
	assert.Equal(t, inbox.Scheduled, handle(t, c, message("1", "a")))
	assert.Equal(t, inbox.Dead, handle(t, c, message("2", "a")))
	f.mend("1")
	f.mend("2")
	db.Operate("retry", "1")
	db.WaitStatus("1", "HELD")
	db.Operate("retry", "2")
	db.WaitCount(2, "effect")
	assert.Equal(t, []string{"2", "1"}, db.Effects())
}

func TestDeadlocksCountNoAttempt(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var calls atomic.Int32
	c, _ := db.Start(inbox.Config{}, func(context.Context, pgx.Tx, core.Event) error {
		if n := calls.Add(1); n <= 10 {
			return fmt.Errorf("book: %w", &pgconn.PgError{Code: []string{"40P01", "40001"}[n%2]})
		}
		return nil
	})
	assert.Equal(t, inbox.Processed, handle(t, c, message("1", "a")))
}

// A message that is parked while another instance waits for its key must not be
// overtaken, whatever the server's default isolation.
func TestMessageWaitingForTheLockSeesWhatIsParked(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	c, _ := inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, db.URL+"&default_transaction_isolation=serializable", 2)), inbox.Config{}, apply)
	rival, err := db.Pool.Begin(t.Context())
	assert.NoError(t, err)
	defer rival.Rollback(t.Context())
	assert.NoError(t, exec(t.Context(), rival,
		`SELECT postern.inbox_park('(test,shop,1,Paid,a,"",,,,,,,,,)', '{}', '', 'DEAD', NULL, 1, 'error', 'poison', false)`))
	var caller sync.WaitGroup
	caller.Go(func() { assert.Equal(t, inbox.Held, handle(t, c, message("2", "a"))) })
	db.WaitCount(1, `pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`)
	assert.NoError(t, rival.Commit(t.Context()))
	caller.Wait()
}

func TestUndecodableMessagesAreParkedUntilDecodeIsMended(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	anonymous := inbox.Message{Body: []byte(`{"payment":"p1"}`)}
	placed := anonymous
	placed.Receipt = inbox.Receipt{Topic: "payments", Offset: 5, HasOffset: true}
	c, stop := db.Start(inbox.Config{}, apply)
	assert.Equal(t, inbox.Dead, handle(t, c, anonymous))
	assert.Equal(t, inbox.Dead, handle(t, c, anonymous), "nothing says that it is the same message")
	assert.Equal(t, inbox.Dead, handle(t, c, placed))
	assert.Equal(t, inbox.Duplicate, handle(t, c, placed))
	assert.Equal(t, inbox.Dead, handle(t, c, message("bad", "a", "eventversion", "two")))
	assert.Equal(t, inbox.Held, handle(t, c, message("next", "a")))
	db.Operate("retry", "bad")
	db.WaitCount(1, `postern.inbox_parked WHERE attempt_count = 2 AND status = 'DEAD' AND last_error_message LIKE '%eventversion%'`)
	stop()

	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked`)
	db.Start(inbox.Config{Decode: func(m inbox.Message) (core.Event, error) {
		e, _ := inbox.Decode(m)
		var body struct{ Payment string }
		if json.Unmarshal(m.Body, &body) == nil {
			e.ID = body.Payment
		}
		return e, nil
	}}, apply)
	testenv.Eventually(t, "nothing to be parked", func() bool { return db.Count("postern.inbox_parked") == 0 })
	assert.ElementsMatch(t, []string{`{"payment":"p1"}`, "bad", "next"}, db.Effects())
	assert.Equal(t, 3, db.Count("postern.inbox_event"))
}

func TestPayloadsStayOutOfLogsAndErrors(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var log bytes.Buffer
	c, stop := db.Start(inbox.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "panics" {
			panic(string(e.Payload))
		}
		_, err := tx.Exec(ctx, `SELECT $1::text::integer`, string(e.Payload))
		return err
	})
	for _, m := range []inbox.Message{message("panics", ""), message("casts", ""), {ContentType: "application/cloudevents+json"}} {
		m.Body = []byte("s3cret")
		handle(t, c, m)
	}
	stop()
	assert.Contains(t, log.String(), "event_id=casts")
	assert.NotContains(t, log.String(), "s3cret")
	assert.Equal(t, 3, db.Count(`postern.inbox_event WHERE last_error NOT LIKE '%s3cret%'`))
}

func TestMoreRetriesAreDueThanOnePollTakes(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	source := listOf()
	for i := range 300 {
		source.messages = append(source.messages, message(fmt.Sprint(i), fmt.Sprint(i)))
	}
	_, stop := db.Start(inbox.Config{}, func(context.Context, pgx.Tx, core.Event) error { return core.Permanent(errPoison) }, source)
	source.waitAcked(t)
	stop()
	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked`)
	db.Start(inbox.Config{}, apply)
	db.Start(inbox.Config{}, apply)
	db.WaitCount(300, `postern.inbox_event WHERE status = 'PROCESSED'`)
	assert.Len(t, db.Effects(), 300)
}

func TestIDThatLooksLikeAPlaceholderIsRetried(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	const id = "no-id#sha256:-1"
	var f faults
	f.set(id, core.Permanent(errPoison))
	c, _ := db.Start(inbox.Config{}, f.handle)
	assert.Equal(t, inbox.Dead, handle(t, c, message(id, "a")))
	f.mend(id)
	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked`)
	testenv.Eventually(t, "the retry", func() bool { return db.Count("postern.inbox_parked") == 0 })
	assert.Equal(t, []string{id}, db.Effects())
}

// If other handlers got the connection first, and kept it for long, the failure
// would be taken for an outage and never be parked.
func TestFailureIsParkedBeforeOtherHandlersTakeASmallPool(t *testing.T) {
	t.Parallel()
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		db := inboxtest.New(t)
		parksInTurn(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL, 1)))
	})
	t.Run("database/sql", func(t *testing.T) {
		t.Parallel()
		db := inboxtest.New(t)
		pool := openSQL(t, "pgx", db.URL)
		pool.SetMaxOpenConns(1)
		parksInTurn(t, db, inbox.SQL(pool.DB))
	})
}

func parksInTurn[Tx any](t *testing.T, db *inboxtest.DB, pool inbox.Database[Tx]) {
	source := listOf()
	for i := range 8 {
		source.messages = append(source.messages, message(fmt.Sprint(i), fmt.Sprint(i)))
	}
	var calls atomic.Int32
	inboxtest.Start(t, pool, inbox.Config{}, func(context.Context, Tx, core.Event) error {
		assert.EqualValues(t, calls.Add(1)-1, db.Count("postern.inbox_parked"))
		return core.Permanent(errPoison)
	}, source)
	source.waitAcked(t)
}
