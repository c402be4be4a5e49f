package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestAHandlerCannotHalfSucceed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *inboxtest.DB){
		"pgx": func(t *testing.T, db *inboxtest.DB) {
			inboxtest.Misbehave(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL, 4)), true)
		},
		"pgbouncer": func(t *testing.T, db *inboxtest.DB) {
			inboxtest.Misbehave(t, db, inbox.Pgx(inboxtest.Pool(t, testenv.ViaPgBouncer(t, db.URL)+"&default_query_exec_mode=exec", 4)), true)
		},
		"sql with lib/pq": func(t *testing.T, db *inboxtest.DB) {
			pool := openSQL(t, "postgres", db.URL)
			pool.SetMaxOpenConns(4)
			inboxtest.Misbehave(t, db, inbox.SQL(pool.DB), false)
		},
		"sqlx with pgx": func(t *testing.T, db *inboxtest.DB) {
			pool := openSQL(t, "pgx", db.URL)
			pool.SetMaxOpenConns(4)
			inboxtest.Misbehave(t, db, inbox.SQLX(pool), false)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, inboxtest.New(t))
		})
	}
}

// The handler's commit records its whole batch as processed, run or not.
func TestAHandlersCommitIsNoticedThroughTrouble(t *testing.T) {
	t.Parallel()
	for _, trouble := range []string{"outage", "lost partition"} {
		t.Run(trouble, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			var refusals atomic.Int32
			config, err := pgxpool.ParseConfig(db.URL)
			require.NoError(t, err)
			config.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) {
				if refusals.Add(-1) >= 0 {
					return true, errors.New("the network is down")
				}
				return true, nil
			}
			pool, err := pgxpool.NewWithConfig(t.Context(), config)
			require.NoError(t, err)
			t.Cleanup(pool.Close)

			claim, lose := context.WithCancel(t.Context())
			defer lose()
			batch := listOf(message("before", "a"), message("commits", "b"), message("after", "c"))
			resume := pause(db)
			inboxtest.Start(t, inbox.Pgx(pool), inbox.Config{BatchSize: 10, Workers: 1}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if e.ID == "commits" {
					_, _ = tx.Exec(ctx, "CLOSE ALL; COMMIT")
					if trouble == "outage" {
						refusals.Store(4)
					} else {
						lose()
					}
				}
				return apply(ctx, tx, e)
			}, inbox.SourceFunc(func(_ context.Context, deliver inbox.Deliver) error { return batch.Consume(claim, deliver) }))
			batch.waitDelivered(t)
			resume()
			db.WaitStatus("after", "DEAD")
			db.WaitStatus("commits", "DEAD")
			assert.Equal(t, []string{"before"}, db.Effects())
		})
	}
}

func TestAHookCannotHideAFailure(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	var f faults
	f.set("swallows", errPoison)
	f.set("turns to a skip", errPoison)
	c, _ := db.Start(inbox.Config{Hooks: inbox.Hooks{Handle: func(ctx context.Context, h inbox.Handling, next func(context.Context) error) error {
		switch h.Event.ID {
		case "swallows":
			_ = next(ctx)
		case "turns to a skip":
			_ = next(ctx)
			return inbox.ErrSkip
		case "twice":
			return errors.Join(next(ctx), next(ctx))
		case "filters":
			return inbox.ErrSkip
		}
		return nil
	}}}, f.handle)
	for _, id := range []string{"swallows", "turns to a skip", "twice", "never calls"} {
		assert.Equal(t, inbox.Failed, handle(t, c, message(id, id)), id)
	}
	assert.Equal(t, inbox.Skipped, handle(t, c, message("filters", "a")))
	assert.Empty(t, db.Effects())
}

// A driver refuses a statement under a context that has ended without telling the
// server, so the transaction could still commit.
func TestAHandlerThatOutlastsItsTimeoutCommitsNothing(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	c, _ := db.Start(inbox.Config{Timeout: 500 * time.Millisecond}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		_ = apply(ctx, tx, e)
		<-ctx.Done()
		_ = apply(ctx, tx, e)
		return map[string]error{"skips": inbox.ErrSkip}[e.ID]
	})
	for _, id := range []string{"succeeds", "skips"} {
		assert.Equal(t, inbox.Failed, handle(t, c, message(id, id)), id)
	}
	assert.Empty(t, db.Effects())
	assert.Equal(t, 2, db.Count(`postern.inbox_parked WHERE last_error_code = 'handler_timeout'`))
}

func TestRowsLeftOpenAreNamedAsACause(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"postgres", "pgx"} {
		db := inboxtest.New(t)
		c, _ := inboxtest.Start(t, inbox.SQL(openSQL(t, driver, db.URL).DB), inbox.Config{}, func(ctx context.Context, tx *sql.Tx, _ core.Event) error {
			return tx.QueryRowContext(context.WithoutCancel(ctx), `SELECT 1`).Err() // Only Scan would close it.
		})
		assert.Equal(t, inbox.Failed, handle(t, c, message("1", "")), driver)
		assert.Equal(t, 1, db.Count(`postern.inbox_parked WHERE last_error_message LIKE '%left rows open%'`), driver)
	}
}

// After a handler that sent only plain queries, the next begins with no guard open.
func TestAGuardThatIsOpenedLateHoldsAsWell(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	senders := map[string]func(context.Context, pgx.Tx, string){
		"":      func(ctx context.Context, tx pgx.Tx, step string) { inboxtest.Act(ctx, tx, core.Pgx(tx), step) },
		"Query": func(ctx context.Context, tx pgx.Tx, sql string) { _ = tx.QueryRow(ctx, sql).Scan() },
		"Conn":  func(ctx context.Context, tx pgx.Tx, sql string) { _, _ = tx.Conn().Exec(ctx, sql) },
		"SendBatch": func(ctx context.Context, tx pgx.Tx, sql string) {
			_ = tx.SendBatch(ctx, &pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{{SQL: "SELECT 1"}, {SQL: sql}}}).Close()
		},
	}
	for name, c := range inboxtest.Conducts {
		for via, send := range senders {
			if via != "" && name != "raw commit" {
				continue
			}
			id, c := name+via, c
			if via != "" {
				c.Want = inboxtest.Escaped // Only Exec shows the session that the commit was refused.
			}
			consumer, stop := db.Start(inbox.Config{Name: id}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if err := apply(ctx, tx, e); err != nil || e.ID != id {
					return err
				}
				for _, step := range c.Steps {
					send(ctx, tx, step)
				}
				return c.Returns
			})
			assert.Equal(t, inbox.Processed, handle(t, consumer, message("plain", "a")))
			handle(t, consumer, message(id, "a"))
			stop()
			status := db.Strings(`SELECT concat_ws(' ', e.status, p.last_error_code)
				FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id) WHERE event_id = $1`, id)
			assert.Equal(t, []string{c.Want}, status, id)
			committed := c.Want == "PROCESSED" || c.Want == "SKIPPED" || name == "close all, commit"
			assert.Equal(t, committed, db.Count(`effect WHERE label = $1`, id) > 0, id)
		}
	}
}
