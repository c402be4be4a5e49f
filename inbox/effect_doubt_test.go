package inbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// These are about calls that may have had their effect, though none is recorded.

func awaitNone(t *testing.T, db *inboxtest.DB, from string) {
	t.Helper()
	testenv.Eventually(t, "none of "+from, func() bool { return db.Count(from) == 0 })
}

func TestUnavailableCallIsNeitherRefusedNorStale(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	c, _ := startEffect(t, db, inbox.Config{SkipStale: true}, g.effect())
	g.script("v1", fail(core.Unavailable(errGatewayDown)), fail(core.Permanent(errDeclined)))
	handle(t, c, message("v1", "one", "aggregatetype", "ORDER", "aggregateid", "o", "aggregateversion", "1"))
	db.WaitStatus("v1", "FAILED")
	handle(t, c, message("v2", "two", "aggregatetype", "ORDER", "aggregateid", "o", "aggregateversion", "2"))
	db.WaitStatus("v2", "PROCESSED")
	db.Operate("retry", "v1")
	awaitNone(t, db, "postern.inbox_parked")
	assert.Equal(t, []string{"v2 paid", "v1 unknown"}, db.Effects())
}

func TestHandlerAndEffectUnderOneName(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	var f faults
	f.set("handled", errPoison)
	c, stop := db.Start(inbox.Config{}, f.handle)
	handle(t, c, message("handled", "a"))
	stop()

	g.script("handled", fail(core.Permanent(errDeclined)))
	g.script("called", fail(errPoison))
	db.Operate("retry", "handled")
	c, stop = startEffect(t, db, inbox.Config{}, g.effect())
	handle(t, c, message("called", "b"))
	db.WaitStatus("handled", "GIVEN_UP")
	db.WaitStatus("called", "FAILED")
	resume := pause(db)
	handle(t, c, message("crashed", "c"))
	handle(t, c, message("untouched", "d"))
	stop()
	assert.Equal(t, []string{"handled unknown"}, db.Effects(), "the handler may have called")

	db.Exec(`UPDATE postern.inbox_parked SET claim = 1 WHERE event_id = 'crashed'`)
	db.Operate("retry", "called")
	resume()
	_, stop = db.Start(inbox.Config{BatchSize: 10}, apply)
	awaitNone(t, db, "postern.inbox_parked WHERE next_attempt_at <= now()")
	stop()
	assert.Equal(t, []string{"handled unknown", "untouched"}, db.Effects())
	assert.Equal(t, 2, db.Count(`postern.inbox_parked WHERE last_error_code = 'needs_effect' AND claim IS NULL`))

	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked`)
	startEffect(t, db, inbox.Config{}, g.effect())
	awaitNone(t, db, "postern.inbox_parked")
	assert.ElementsMatch(t, []string{"handled unknown", "untouched", "called paid", "crashed paid"}, db.Effects())
}

func TestLaterRetryDoesNotReviveAClaim(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	c, stop := startEffect(t, db, inbox.Config{}, g.effect())
	g.script("a", fail(core.Deferred(errPoison, time.Now().Add(time.Hour))))
	handle(t, c, message("a", "a"))
	db.WaitStatus("a", "SCHEDULED")
	stop()
	db.Exec(`UPDATE postern.inbox_parked SET claim = 1, next_attempt_at = now(); UPDATE postern.inbox_event SET calls = NULL`)

	db.Exec(`SELECT postern.inbox_retry(id, now() + interval '1 h') FROM postern.inbox_parked`)
	assert.Equal(t, 1, db.Count(`postern.inbox_event WHERE calls ? 'unanswered'`))
	e := g.effect()
	e.Limit.Concurrency = 1
	c, _ = startEffect(t, db, inbox.Config{}, e)
	handle(t, c, message("b", "b"))
	db.WaitStatus("b", "PROCESSED")
	db.Operate("discard", "a")
}

func TestSkipNeedsItsClaim(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	first, openFirst := gate(t)
	second, openSecond := gate(t)
	g.script("a", func(ctx context.Context) error { _ = first(ctx); return inbox.ErrSkip }, second)
	c, stop := startEffect(t, db, inbox.Config{}, g.effect())
	handle(t, c, message("a", "a"))
	g.await(t, "a", 1)
	db.Exec(`UPDATE postern.inbox_parked SET claim = 1, next_attempt_at = now()`)
	startEffect(t, db, inbox.Config{}, g.effect())
	g.await(t, "a", 2)
	openFirst()
	stop()
	openSecond()
	awaitNone(t, db, "postern.inbox_parked")
	assert.Equal(t, []string{"a paid"}, db.Effects())
}

func TestLateSuccessIsToldThoughItsRecordFails(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	e := g.effect()
	e.Record = func(context.Context, pgx.Tx, core.Event, string) error { return core.Permanent(errPoison) }
	c, _ := startEffect(t, db, inbox.Config{}, e)
	// As if another instance gave it up between Record's failure and the parking.
	db.Exec(`CREATE FUNCTION give_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			UPDATE postern.inbox_event SET status = 'GIVEN_UP', processed_at = now(); RETURN NULL; END $$;
		CREATE TRIGGER give_up BEFORE UPDATE ON postern.inbox_parked FOR EACH ROW
		WHEN (OLD.claim IS NOT NULL AND NEW.claim IS NULL) EXECUTE FUNCTION give_up()`)
	handle(t, c, message("a", "a"))
	db.WaitStatus("a", "GIVEN_UP")
	assert.Equal(t, 1, db.Count(`postern.inbox_event WHERE last_error LIKE 'a call succeeded after%'`))
}

func TestGiveUpThatCommitsItselfLeadsToNoCall(t *testing.T) {
	t.Parallel()
	db, g := inboxtest.New(t), newGateway()
	var mended atomic.Bool
	e := g.effect()
	giveUp := e.GiveUp
	e.GiveUp = func(ctx context.Context, tx pgx.Tx, e core.Event, cause error) error {
		if mended.Load() {
			return giveUp(ctx, tx, e, cause)
		}
		_, err := tx.Exec(ctx, `CLOSE ALL; COMMIT`)
		return err
	}
	g.script("a", fail(core.Permanent(errDeclined)))
	c, _ := startEffect(t, db, inbox.Config{}, e)
	handle(t, c, message("a", "a"))
	db.WaitStatus("a", "DEAD")
	mended.Store(true)
	db.Operate("retry", "a")
	testenv.Eventually(t, "its end", func() bool { return len(db.Effects()) > 0 })
	assert.Equal(t, []string{"a refused"}, db.Effects())
}
