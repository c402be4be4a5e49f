package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

// fragile makes any counted failure show.
var fragile = inbox.Config{Retry: core.RetryPolicy{MaxAttempts: 1}}

func waitReady(t *testing.T, c *inbox.Consumer, ready bool) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("readiness to be ", ready), func() bool {
		err := c.Ready()
		return (err == nil) == ready && !errors.Is(err, inbox.ErrNotRunning)
	})
}

func TestUnavailableDependencyParksAndAcknowledgesNothing(t *testing.T) {
	t.Parallel()
	db, source := inboxtest.New(t), listOf(message("a1", "a"), message("a2", "a"), message("b1", "b"))
	var calls atomic.Int32
	var back atomic.Bool
	c, _ := db.Start(fragile, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if calls.Add(1); !back.Load() {
			return core.Unavailable(errors.New("tax service is down"))
		}
		return apply(ctx, tx, e)
	}, source)
	testenv.Eventually(t, "several probes", func() bool { return calls.Load() >= 5 })
	assert.ErrorContains(t, c.Ready(), "tax service is down")
	assert.Zero(t, source.acked.Load())
	assert.Zero(t, db.Count("postern.inbox_event"))
	back.Store(true)
	source.waitAcked(t)
	assert.Equal(t, []string{"a1", "a2"}, db.Strings(`SELECT label FROM effect WHERE label LIKE 'a%' ORDER BY n`))
	waitReady(t, c, true)
}

func TestOneMessageCannotKeepAnOutageGoing(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("liar", core.Unavailable(errPoison))
	c, _ := db.Start(fragile, f.handle, listOf(message("liar", "a")))
	testenv.Eventually(t, "the outage", func() bool { return c.Ready() != nil && errors.Unwrap(c.Ready()) != nil })
	for i := range 20 {
		assert.Equal(t, inbox.Processed, handle(t, c, message(fmt.Sprint(i), "b")))
	}
}

func TestDatabaseOutageParksNothing(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){"cut": (*proxy.Proxy).Cut, "silent": (*proxy.Proxy).BlackHole} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			network, url := proxy.ForURL(t, db.URL)
			network.Cut()
			var broken atomic.Bool
			source := listOf(message("1", "a"), message("2", "a"), message("3", "a"))
			c, _ := inboxtest.Start(t, inbox.SQLX(openSQL(t, "pgx", url)), fragile, func(ctx context.Context, tx *sqlx.Tx, e core.Event) error {
				_, err := tx.ExecContext(ctx, inboxtest.EffectSQL, e.ID)
				if e.ID == "2" && broken.CompareAndSwap(false, true) {
					fault(network)
				}
				return err
			}, source)
			source.waitDelivered(t)
			waitReady(t, c, false)
			network.Restore()
			testenv.Eventually(t, "the fault", broken.Load)
			waitReady(t, c, false)
			assert.EqualValues(t, 1, source.acked.Load())
			network.Restore()
			source.waitAcked(t)
			assert.Equal(t, []string{"1", "2", "3"}, db.Effects())
		})
	}
}

func TestLostCommitReplyHasOneEffect(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	network, url := proxy.ForURL(t, db.URL)
	source := listOf(message("1", "a"))
	inboxtest.Start(t, inbox.Pgx(inboxtest.Pool(t, url, 2)), fragile, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		defer network.DropReplies()
		return apply(ctx, tx, e)
	}, source)
	db.WaitStatus("1", "PROCESSED")
	assert.Zero(t, source.acked.Load())
	network.Restore()
	source.waitAcked(t)
	assert.Equal(t, []string{"1"}, db.Effects())
}

func TestReadOnlyConnectionsAreDropped(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	pool := inboxtest.Pool(t, db.URL, 1)
	c, _ := inboxtest.Start(t, inbox.Pgx(pool), fragile, apply)
	waitReady(t, c, true)
	_, err := pool.Exec(t.Context(), `SET default_transaction_read_only = on`)
	require.NoError(t, err)
	assert.Equal(t, inbox.Processed, handle(t, c, message("1", "a")))
}

func TestOperatorsPauseHoldsFromTheStart(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	resume := pause(db)
	c, _ := db.Start(inbox.Config{}, apply)
	waitReady(t, c, true)
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	_, err := c.Handle(ctx, message("abandoned", "a"))
	require.ErrorIs(t, err, context.DeadlineExceeded)
	resume()
	handle(t, c, message("2", "a"))
	assert.Equal(t, []string{"2"}, db.Effects())
}

func TestOutcomesDoNotDependOnTheServersLanguage(t *testing.T) {
	t.Parallel()
	db := inboxtest.At(t, testenv.StartPostgres(t, testenv.GermanMessages).URL)
	inboxtest.Tour(t, db, inbox.Pgx(db.Pool), "postern")
}

// A transaction that writes holds locks, and only the server can free those of
// an instance that has frozen or vanished.
func TestEveryWritingTransactionHasAnIdleLimit(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	db.Exec(`CREATE TABLE write (what text, idle text);
		CREATE FUNCTION observe() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO write VALUES (TG_OP || ' ' || TG_TABLE_NAME, current_setting('idle_in_transaction_session_timeout'));
			RETURN NULL;
		END $$`)
	for _, table := range []string{"inbox_consumer", "inbox_attempt", "inbox_event", "inbox_parked"} {
		db.Exec(`CREATE TRIGGER observe AFTER INSERT OR UPDATE OR DELETE ON postern.` + table + ` EXECUTE FUNCTION observe()`)
	}
	var f faults
	f.set("1", errPoison)
	c, stop := db.Start(inbox.Config{Retry: core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}}}, f.handle)
	assert.Equal(t, inbox.Failed, handle(t, c, message("1", "a")))
	db.WaitCount(1, "postern.inbox_parked WHERE attempt_count > 1")
	f.mend("1")
	db.WaitStatus("1", "PROCESSED")
	stop()

	assert.Empty(t, db.Strings(`SELECT DISTINCT what FROM write WHERE idle = '0'`))
	assert.Equal(t, []string{"20s"}, db.Strings(`SELECT DISTINCT idle FROM write WHERE what = 'INSERT inbox_consumer'`))
	assert.Equal(t, []string{"80s"}, db.Strings(`SELECT DISTINCT idle FROM write WHERE what = 'DELETE inbox_parked'`), "a retry's handler needs its Timeout")
}
