package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

const parkedSQL = inboxtest.ParkedSQL

func TestAnUnavailableDecodeKillsNothingAndKeepsOrder(t *testing.T) {
	t.Parallel()
	for name, partly := range map[string]func(core.Event) core.Event{
		"with nothing":        func(core.Event) core.Event { return core.Event{} },
		"with its id":         func(e core.Event) core.Event { e.Key = ""; return e },
		"with its id and key": func(e core.Event) core.Event { return e },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			keyless := message("keyless", "")
			keyless.Key = "a"
			db, source := inboxtest.New(t), listOf(message("a1", "a"), message("a2", "a"), keyless, message("b1", "b"))
			var calls atomic.Int32
			var back atomic.Bool
			cfg := fragile
			cfg.Decode = func(m inbox.Message) (core.Event, error) {
				e, err := inbox.Decode(m)
				if e.ID == "keyless" {
					e.Key = ""
				}
				if e.ID != "a1" || back.Load() {
					return e, err
				}
				calls.Add(1)
				return partly(e), core.Unavailable(errors.New("the schema registry is down"))
			}
			db.Start(cfg, apply, source)
			db.WaitStatus("b1", "PROCESSED")
			db.WaitStatus("keyless", "PROCESSED")
			testenv.Eventually(t, "more tries", func() bool { return calls.Load() >= 3 })
			assert.Zero(t, db.Count(`postern.inbox_parked WHERE status = 'DEAD' OR attempt_count > 0`))
			back.Store(true)
			db.WaitCount(4, "effect")
			assert.Equal(t, []string{"a1", "a2"}, db.Effects()[2:])
		})
	}
}

func TestAnUnavailableDecodeDoesNotKillARetry(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	park(t, db, 1, "", "a")
	db.Operate("retry", "bad a 00000")
	var calls atomic.Int32
	db.Start(inbox.Config{Decode: func(m inbox.Message) (core.Event, error) {
		if calls.Add(1) <= 3 {
			return core.Event{}, core.Unavailable(errPoison)
		}
		return inbox.Decode(m)
	}}, apply)
	db.WaitCount(1, "effect")
}

func TestAKeyThatIsUnavailableWhileOthersSucceedIsParked(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("a1", core.Unavailable(errPoison))
	c, _ := db.Start(fragile, f.handle, listOf(message("a1", "a"), message("a2", "a")))
	n := 0
	testenv.Eventually(t, "the key to be parked", func() bool {
		n++
		assert.Equal(t, inbox.Processed, handle(t, c, message(fmt.Sprint(n), "b")))
		return db.Count("postern.inbox_parked") == 2
	})
	assert.Equal(t, []string{"a1 FAILED unavailable 0", "a2 HELD 0"}, db.Strings(parkedSQL))
	assert.NoError(t, c.Ready())
}

func TestAConflictThatLastsIsCountedAndAnExplicitClassWins(t *testing.T) {
	t.Parallel()
	db, conflict := inboxtest.New(t), &pgconn.PgError{Code: "40001"}
	var f faults
	f.set("plain", conflict)
	f.set("permanent", core.Permanent(conflict))
	f.set("deferred", core.Deferred(conflict, time.Now().Add(time.Hour)))
	f.set("another database", core.Permanent(&pgconn.PgError{Code: "53300"}))
	c, _ := db.Start(inbox.Config{}, f.handle)
	for _, id := range []string{"plain", "permanent", "deferred", "another database"} {
		handle(t, c, message(id, id))
	}
	assert.Equal(t, []string{"another database DEAD permanent 1", "deferred SCHEDULED deferred 0", "permanent DEAD permanent 1", "plain FAILED error 1"},
		db.Strings(parkedSQL))
}

func TestAHandlerThatIgnoresItsContextIsAbandoned(t *testing.T) {
	t.Parallel()
	t.Run("pgx", func(t *testing.T) {
		t.Parallel()
		db := inboxtest.New(t)
		inboxtest.Abandons(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL, 1)))
	})
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run("database/sql on "+driver, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			pool := openSQL(t, driver, db.URL)
			pool.SetMaxOpenConns(1)
			inboxtest.Abandons(t, db, inbox.SQL(pool.DB))
		})
	}
}

func TestAnAbandonedHandlersCommitIsNoticed(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	c, _ := db.Start(inbox.Config{Timeout: time.Second}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		err := exec(ctx, tx, `CLOSE ALL; COMMIT`)
		<-t.Context().Done()
		return err
	})
	assert.Equal(t, inbox.Dead, handle(t, c, message("1", "a")))
	assert.Equal(t, []string{"1 DEAD transaction_ended 1"}, db.Strings(parkedSQL))
}

// logWatch notes that a line with some text was logged.
type logWatch struct {
	text string
	seen atomic.Bool
}

func (w *logWatch) Write(line []byte) (int, error) {
	if strings.Contains(string(line), w.text) {
		w.seen.Store(true)
	}
	return len(line), nil
}

// A statement on a silent connection can outlast its context, as with lib/pq.
func TestAHandlerThatIsAbandonedInADatabaseOutageUsesNoAttempt(t *testing.T) {
	t.Parallel()
	db, waiting := inboxtest.New(t), &logWatch{text: "inbox waits for the database"}
	network, url := proxy.ForURL(t, db.URL)
	cfg, source := fragile, listOf(message("1", "a"))
	cfg.Timeout, cfg.Logger = time.Second, slog.New(slog.NewTextHandler(waiting, nil))
	var broken atomic.Bool
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, url, 2)), cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if broken.CompareAndSwap(false, true) {
			network.Cut()
			<-t.Context().Done()
		}
		return apply(ctx, tx, e)
	}, source)
	testenv.Eventually(t, "the handler to be abandoned", waiting.seen.Load)
	network.Restore()
	source.waitAcked(t)
	assert.Empty(t, db.Strings(parkedSQL))
	assert.Equal(t, []string{"1"}, db.Effects())
}

// Every instance tries a due message, and one that finds it unavailable says so only seconds later.
func TestAnOutageDoesNotReviveWhatAnotherInstanceFoundDead(t *testing.T) {
	t.Parallel()
	db, tried := inboxtest.New(t), make(chan struct{}, 10)
	park(t, db, 1, "", "a")
	db.Operate("retry", "bad a 00000")
	_, stop := db.Start(inbox.Config{}, func(context.Context, pgx.Tx, core.Event) error {
		tried <- struct{}{}
		return &core.Failure{Kind: core.KindUnavailable, Until: time.Now().Add(time.Hour), Err: errPoison}
	})
	<-tried
	other, err := db.Pool.Begin(t.Context())
	require.NoError(t, err)
	defer other.Rollback(t.Context())
	require.NoError(t, exec(t.Context(), other, `SELECT postern.inbox_set(id, 'DEAD', NULL, 1, 'transaction_ended', '') FROM postern.inbox_parked`))
	db.WaitCount(1, `pg_stat_activity WHERE datname = current_database() AND wait_event = 'advisory'`)
	require.NoError(t, other.Commit(t.Context()))
	stop()
	assert.Equal(t, []string{"bad a 00000 DEAD transaction_ended 2"}, db.Strings(parkedSQL))
}

func TestOneSourcesKeyIsNotAnothers(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("dead", core.Permanent(errPoison))
	c, _ := db.Start(inbox.Config{Timeout: time.Hour}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "slow" {
			<-t.Context().Done()
		}
		return f.handle(ctx, tx, e)
	}, listOf(message("slow", "42", "source", "slow")))
	db.WaitCount(1, `pg_stat_activity WHERE datname = current_database() AND query LIKE '%inbox_admit_at%' AND state = 'idle in transaction'`)
	assert.Equal(t, inbox.Dead, handle(t, c, message("dead", "42")))
	assert.Equal(t, inbox.Processed, handle(t, c, message("free", "42", "source", "billing")))
	assert.Equal(t, inbox.Held, handle(t, c, message("held", "42")))
}
