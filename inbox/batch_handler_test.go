package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

const statusesSQL = `SELECT concat_ws(' ', event_id, status, last_error_code) FROM postern.inbox_parked ORDER BY event_id`

func withID(events []core.Event, id string) (core.Event, bool) {
	if i := slices.IndexFunc(events, func(e core.Event) bool { return e.ID == id }); i >= 0 {
		return events[i], true
	}
	return core.Event{}, false
}

// numbered returns the ids 0 to n-1, over five keys.
func numbered(n int) (messages []inbox.Message) {
	for i := range n {
		messages = append(messages, message(fmt.Sprint(i), fmt.Sprint(i%5)))
	}
	return messages
}

// handleQueued lets a batch handler at the messages once they all wait, and returns when they are acknowledged.
func handleQueued[Tx any](t *testing.T, db *inboxtest.DB, pool inbox.Database[Tx], cfg inbox.Config, handler inbox.BatchHandler[Tx], messages []inbox.Message) (stop func()) {
	source, resume := listOf(messages...), pause(db)
	_, stop = inboxtest.StartBatch(t, pool, cfg, handler, source)
	source.waitDelivered(t)
	resume()
	source.waitAcked(t)
	return stop
}

func TestAnEventThatHangsKeepsNoOtherKeyWaitingForItsTimeout(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	handler := func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		if _, found := withID(events, "hangs"); found {
			<-ctx.Done()
			return ctx.Err()
		}
		return applyAll(ctx, core.Pgx(tx), events)
	}
	// The first tenant's batch shows what is usual.
	source, resume := listOf(message("usual", "a", "tenantid", "acme"), message("hangs", "b"), message("good", "c")), pause(db)
	cfg := inbox.Config{Workers: 2, Timeout: time.Hour, StopTimeout: time.Millisecond}
	inboxtest.StartBatch(t, inbox.Pgx(db.Pool), cfg, handler, source)
	source.waitDelivered(t)
	resume()
	db.WaitStatus("good", "PROCESSED")
	assert.Equal(t, []string{"usual", "good"}, db.Effects())
	assert.Empty(t, db.Strings(statusesSQL))
}

func TestABatchHandlerGetsEachTenantsNewEventsInOneCall(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	messages := append(numbered(6), message("2", "2"), message("other", "x", "tenantid", "acme"), message("", "y"))
	var calls []string
	handler := func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		var bodies []string
		for _, e := range events {
			m, _ := inbox.MessageFrom(core.CausedBy(ctx, e))
			bodies = append(bodies, string(m.Body))
		}
		calls = append(calls, strings.Join(bodies, " "))
		return applyAll(ctx, core.Pgx(tx), events)
	}
	handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Workers: 1}, handler, messages)()
	handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Workers: 1}, handler, numbered(6))()
	handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Workers: 1}, handler, numbered(8))()
	assert.ElementsMatch(t, []string{"0 1 2 3 4 5", "other", "6 7"}, calls)
	assert.Len(t, db.Effects(), 9)
}

func TestABatchHandlersFailureParksOnlyItsCause(t *testing.T) {
	t.Parallel()
	released := make(chan struct{})
	t.Cleanup(func() { close(released) })
	type fault func(context.Context, pgx.Tx, core.Event) error
	returns := func(err error) fault { return func(context.Context, pgx.Tx, core.Event) error { return err } }
	for name, c := range map[string]struct {
		fail fault
		want string
	}{
		"error":     {returns(errPoison), "FAILED error"},
		"permanent": {returns(core.Permanent(errPoison)), "DEAD permanent"},
		"blamed": {func(_ context.Context, _ pgx.Tx, e core.Event) error {
			return inbox.Blame(e, core.Permanent(errPoison))
		}, "DEAD permanent"},
		"another blamed": {func(context.Context, pgx.Tx, core.Event) error {
			return inbox.Blame(core.Event{Source: "shop", ID: "8"}, core.Permanent(errPoison))
		}, "DEAD permanent"},
		"hidden": {func(ctx context.Context, tx pgx.Tx, _ core.Event) error { _ = exec(ctx, tx, `SELECT 1/0`); return nil }, "FAILED error"},
		"at commit": {func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			return exec(ctx, tx, `INSERT INTO once VALUES (1), (1)`)
		}, "FAILED error"},
		"Commit":    {func(ctx context.Context, tx pgx.Tx, _ core.Event) error { _ = tx.Commit(ctx); return nil }, inboxtest.Ended},
		"panic":     {func(context.Context, pgx.Tx, core.Event) error { panic("poison") }, "FAILED panic"},
		"Goexit":    {func(context.Context, pgx.Tx, core.Event) error { runtime.Goexit(); return nil }, "FAILED panic"},
		"timeout":   {func(ctx context.Context, _ pgx.Tx, _ core.Event) error { <-ctx.Done(); return nil }, "FAILED handler_timeout"},
		"abandoned": {func(context.Context, pgx.Tx, core.Event) error { <-released; return nil }, "FAILED handler_timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			db.Exec(`CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
			var mended atomic.Bool
			handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Workers: 2, Timeout: 2 * time.Second}, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
				err := applyAll(ctx, core.Pgx(tx), events)
				if e, ok := withID(events, "7"); ok && err == nil && !mended.Load() {
					return c.fail(ctx, tx, e)
				}
				return err
			}, numbered(20))
			db.WaitCount(17, "effect")
			assert.Equal(t, []string{"12 HELD", "17 HELD", "7 " + c.want}, db.Strings(statusesSQL))

			mended.Store(true)
			db.Operate("retry", "7")
			db.WaitStatus("17", "PROCESSED")
			assert.Len(t, db.Effects(), 20)
			assert.Equal(t, []string{"2", "7", "12", "17"}, db.Strings(`SELECT label FROM effect WHERE label::integer % 5 = 2 ORDER BY n`))
		})
	}
}

func TestAHandlerThatFailsOnlyInBatchesIsReported(t *testing.T) {
	t.Parallel()
	db, log := inboxtest.New(t), &logLines{}
	db.Exec(`CREATE TABLE tally (key text PRIMARY KEY, n integer)`)
	handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Logger: slog.New(slog.NewTextHandler(log, nil))}, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		var keys []string
		for _, e := range events {
			keys = append(keys, e.Key)
		}
		_, err := tx.Exec(ctx, `INSERT INTO tally SELECT unnest($1::text[]), 1 ON CONFLICT (key) DO UPDATE SET n = tally.n + 1`, keys)
		return err
	}, numbered(20))
	assert.Equal(t, 5, db.Count(`tally WHERE n = 4`))
	assert.Equal(t, 1, log.count("cannot affect row a second time"))
}

func TestABatchHandlersSkipIsOfOneEvent(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{SkipStale: true}, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		if _, ok := withID(events, "dull"); ok {
			return inbox.ErrSkip
		}
		return applyAll(ctx, core.Pgx(tx), events)
	}, []inbox.Message{version("second", 2), version("first", 1), version("dull", 5), version("third", 3)})
	assert.Equal(t, []string{"dull SKIPPED", "first STALE", "second PROCESSED", "third PROCESSED"},
		db.Strings(`SELECT event_id || ' ' || status FROM postern.inbox_event ORDER BY 1`))
	assert.Equal(t, []string{"second", "third"}, db.Effects())
}

func TestABatchHandlerCannotHalfSucceed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *inboxtest.DB){
		"pgx": func(t *testing.T, db *inboxtest.DB) {
			inboxtest.MisbehaveTogether(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL, 4)), true)
		},
		"sql with lib/pq": func(t *testing.T, db *inboxtest.DB) {
			pool := openSQL(t, "postgres", db.URL)
			pool.SetMaxOpenConns(4)
			inboxtest.MisbehaveTogether(t, db, inbox.SQL(pool.DB), false)
		},
		"sqlx with pgx": func(t *testing.T, db *inboxtest.DB) {
			pool := openSQL(t, "pgx", db.URL)
			pool.SetMaxOpenConns(4)
			inboxtest.MisbehaveTogether(t, db, inbox.SQLX(pool), false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, inboxtest.New(t))
		})
	}
}

func TestFollowUpsAreTheSameInAnyBatch(t *testing.T) {
	t.Parallel()
	const followUpsSQL = `SELECT concat_ws(' ', id, causation_id, correlation_id) FROM postern.outbox ORDER BY id`
	w := writerTo(t, core.Route{Name: "payments"})
	twice := func(ctx context.Context, tx pgx.Tx) error { return w.Enqueue(ctx, core.Pgx(tx), charge(), charge()) }
	inSQL := func(ctx context.Context, tx pgx.Tx) error { return exec(ctx, tx, chargeSQL) }
	messages := append(numbered(12), message("3", "x", "source", "bank", "correlationid", "c"), message(strings.Repeat("long", 100), "y"))
	for name, c := range map[string]struct {
		one func(context.Context, pgx.Tx) error
		all inbox.BatchHandler[pgx.Tx]
	}{
		"CausedBy": {twice, func(ctx context.Context, tx pgx.Tx, events []core.Event) (err error) {
			for _, e := range slices.Backward(events) {
				err = errors.Join(err, twice(core.CausedBy(ctx, e), tx))
			}
			return err
		}},
		"CausationID": {twice, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
			var charges []core.Event
			for _, e := range slices.Concat(events, events) {
				charges = append(charges, charge())
				charges[len(charges)-1].CausationID = e.ID
			}
			return w.Enqueue(ctx, core.Pgx(tx), charges...)
		}},
		"SQL": {inSQL, func(ctx context.Context, tx pgx.Tx, events []core.Event) (err error) {
			for range events {
				err = errors.Join(err, inSQL(ctx, tx))
			}
			return err
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, source := inboxtest.New(t), listOf(messages...)
			_, stop := db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error { return c.one(ctx, tx) }, source)
			source.waitAcked(t)
			stop()
			alone := db.Strings(followUpsSQL)
			require.GreaterOrEqual(t, len(alone), len(messages))

			// The second time, the outbox still has some of them.
			for size, reset := range map[int]string{100: restoreSQL, 4: forgetSQL + `; DELETE FROM postern.outbox WHERE causation_id < '5'`} {
				db.Exec(reset)
				handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Workers: 1, BatchSize: size}, c.all, messages)()
				assert.Equal(t, alone, db.Strings(followUpsSQL))
				assert.Empty(t, db.Strings(statusesSQL))
			}
		})
	}
}

func TestAFollowUpThatNamesNoEventOfItsBatchIsRefused(t *testing.T) {
	t.Parallel()
	db, w := inboxtest.New(t), writerTo(t, core.Route{Name: "payments"})
	var kept context.Context
	c, _ := inboxtest.StartBatch(t, inbox.Pgx(db.Pool), inbox.Config{}, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		kept = ctx //nolint:fatcontext // It is to outlive the handler.
		stranger := core.Event{Source: "bank", ID: events[0].ID}
		assert.ErrorIs(t, w.Enqueue(ctx, core.Pgx(tx), charge()), core.ErrInvalid)
		assert.ErrorIs(t, w.Enqueue(core.CausedBy(ctx, stranger), core.Pgx(tx), charge()), core.ErrInvalid)
		assert.ErrorContains(t, w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "ChargeCard", CausationID: "other"}), "CausationID")
		return w.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "ChargeCard", ID: "own"})
	})
	assert.Equal(t, inbox.Processed, handle(t, c, message("1", "a")))
	assert.Equal(t, []string{"payments ChargeCard own"}, db.Strings(sentSQL))
	_, err := w.Prepare(kept, charge())
	assert.NoError(t, err)
}

func TestABatchHandlerHasAHookOfItsOwn(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	handler := func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		return applyAll(ctx, core.Pgx(tx), events)
	}
	_, err := inbox.NewBatch(inbox.Pgx(db.Pool), inbox.Config{Name: "test", Hooks: inbox.Hooks{
		Handle: func(context.Context, inbox.Handling, func(context.Context) error) error { return nil },
	}}, handler)
	require.ErrorContains(t, err, "set Hooks.HandleBatch")

	var seen []string
	handleQueued(t, db, inbox.Pgx(db.Pool), inbox.Config{Workers: 1, Hooks: inbox.Hooks{
		HandleBatch: func(ctx context.Context, batch []inbox.Handling, next func(context.Context) error) error {
			for _, h := range batch {
				seen = append(seen, h.Event.ID)
			}
			return next(ctx)
		},
	}}, handler, numbered(3))()
	assert.Equal(t, []string{"0", "1", "2"}, seen)
	assert.Equal(t, seen, db.Effects())
}

// Two instances get every message, and some messages fail for a while, or for good.
func TestBatchesKeepOrderAndTakeEffectOnceThroughFailures(t *testing.T) {
	t.Parallel()
	const n, keys = 400, 40
	for seed, kind := range []string{"handler", "guarded handler", "handler on lib/pq", "batch handler", "guarded batch handler"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db, random := inboxtest.New(t), rand.New(rand.NewPCG(uint64(seed), 1))
			var messages []inbox.Message
			var failures [n]atomic.Int32
			want, blocked, total := map[string][]string{}, map[string]bool{}, 0
			for i := range n {
				id, key := strconv.Itoa(i), strconv.Itoa(random.IntN(keys))
				messages = append(messages, message(id, key, "aggregateid", key, "aggregateversion", strconv.Itoa(i+1)))
				switch chance := random.IntN(100); {
				case chance < 2:
					failures[i].Store(1 << 30)
					blocked[key] = true
				case chance < 8:
					failures[i].Store(1 + random.Int32N(8))
				}
				if !blocked[key] {
					want[key] = append(want[key], id)
					total++
				}
			}
			write := func(ctx context.Context, tx core.Tx, events ...core.Event) error {
				if err := applyAll(ctx, tx, events); err != nil {
					return err
				}
				for _, e := range events {
					switch i, _ := strconv.Atoi(e.ID); {
					case failures[i].Add(-1) < 0:
					case i%3 == 0:
						return inbox.Blame(e, errPoison)
					case i%3 == 1:
						_, err := tx.ExecContext(ctx, `SELECT 1/0`)
						return err
					default:
						return errPoison
					}
				}
				return nil
			}
			cfg := inbox.Config{Workers: 2, BatchSize: 30, SkipStale: strings.HasPrefix(kind, "guarded"), Retry: core.RetryPolicy{Backoff: []time.Duration{50 * time.Millisecond}}}
			sources := []*list{listOf(messages...), listOf(messages...)}
			for _, source := range sources {
				switch pool := inbox.Pgx(inboxtest.Pool(t, db.URL, 3)); {
				case strings.Contains(kind, "batch"):
					inboxtest.StartBatch(t, pool, cfg, func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
						return write(ctx, core.Pgx(tx), events...)
					}, source)
				case strings.Contains(kind, "lib/pq"):
					inboxtest.Start(t, inbox.SQL(openSQL(t, "postgres", db.URL).DB), cfg, func(ctx context.Context, tx *sql.Tx, e core.Event) error { return write(ctx, tx, e) }, source)
				default:
					inboxtest.Start(t, pool, cfg, func(ctx context.Context, tx pgx.Tx, e core.Event) error { return write(ctx, core.Pgx(tx), e) }, source)
				}
			}
			for _, source := range sources {
				source.waitAcked(t)
			}
			db.WaitCount(total, "effect")
			got := map[string][]string{}
			for _, id := range db.Effects() {
				i, _ := strconv.Atoi(id)
				got[messages[i].Key] = append(got[messages[i].Key], id)
			}
			assert.Equal(t, want, got)
			assert.Equal(t, total, db.Count(`postern.inbox_event WHERE status = 'PROCESSED'`))
			assert.Equal(t, n-total, db.Count(`postern.inbox_parked`))
			assert.Zero(t, db.Count(`postern.inbox_cutoff`), "nothing has been forgotten")
		})
	}
}
