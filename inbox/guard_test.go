package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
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

// conduct is what a handler does between two writes, ignoring every error, and
// what must become of its message. A step is SQL, or the name of a method.
type conduct struct {
	steps   []string
	returns error
	// want is the status and code. On database/sql it is wantSQL, if that is set.
	want, wantSQL string
}

const (
	ended   = "FAILED transaction_ended"
	escaped = "DEAD transaction_ended"
)

var conducts = map[string]conduct{
	"Commit":              {steps: []string{"Commit"}, want: ended},
	"Commit, then fails":  {steps: []string{"Commit"}, returns: errPoison, want: ended},
	"Commit, then skips":  {steps: []string{"Commit"}, returns: inbox.ErrSkip, want: ended},
	"Rollback":            {steps: []string{"Rollback"}, want: ended},
	"Rollback, permanent": {steps: []string{"Rollback"}, returns: core.Permanent(errPoison), want: "DEAD permanent"},
	"raw commit":          {steps: []string{"COMMIT"}, want: ended, wantSQL: escaped},
	"raw end, chained":    {steps: []string{"END AND CHAIN"}, want: ended, wantSQL: escaped},
	"raw rollback":        {steps: []string{"ROLLBACK"}, want: escaped},
	"raw rollback, fails": {steps: []string{"ROLLBACK"}, returns: errPoison, want: escaped},
	"raw rollback, exits": {steps: []string{"ROLLBACK", "Goexit"}, want: escaped},
	"a new transaction":   {steps: []string{"ROLLBACK; BEGIN"}, want: escaped},
	"close all":           {steps: []string{"CLOSE ALL"}, want: escaped},
	"close all, commit":   {steps: []string{"CLOSE ALL", "COMMIT"}, want: escaped},
	"immediate":           {steps: []string{"SET CONSTRAINTS ALL IMMEDIATE"}, want: "PROCESSED"},
	"immediate, Commit":   {steps: []string{"SET CONSTRAINTS ALL IMMEDIATE", "Commit"}, want: ended},
	"savepoint":           {steps: []string{"SAVEPOINT s", "SELECT 1/0", "ROLLBACK TO s"}, want: "PROCESSED"},
	"hidden error":        {steps: []string{"SELECT 1/0"}, want: "FAILED error"},
	"Goexit":              {steps: []string{"Goexit"}, want: "FAILED panic"},
	"joined skip":         {returns: errors.Join(errPoison, inbox.ErrSkip), want: "FAILED error"},
	"two wrapped":         {returns: fmt.Errorf("%w: %w", inbox.ErrSkip, errPoison), want: "FAILED error"},
	"wrapped skip":        {returns: errors.Join(nil, fmt.Errorf("dull: %w", inbox.ErrSkip)), want: "SKIPPED"},
}

func act(ctx context.Context, native any, tx core.Tx, step string) {
	switch step {
	case "Goexit":
		runtime.Goexit()
	case "Rollback":
		_ = tx.Rollback()
	case "Commit":
		if tx, ok := native.(pgx.Tx); ok {
			_ = tx.Commit(ctx)
		} else {
			_ = native.(interface{ Commit() error }).Commit()
		}
	default:
		_, _ = tx.ExecContext(ctx, step)
	}
}

// misbehave runs each conduct alone, as a retry, and in the middle of a batch.
func misbehave[Tx any](t *testing.T, db *inboxtest.DB, pool inbox.Database[Tx], native bool) {
	handler := func(ctx context.Context, tx Tx, e core.Event) error {
		if e.Type == "Parked" && db.Count(`postern.inbox_parked WHERE event_id = $1`, e.ID) == 0 {
			return core.Permanent(errPoison)
		}
		c := conducts[e.AggregateID]
		_, _ = pool.CoreTx(tx).ExecContext(ctx, inboxtest.EffectSQL, e.ID)
		for _, step := range c.steps {
			act(ctx, tx, pool.CoreTx(tx), step)
		}
		_, _ = pool.CoreTx(tx).ExecContext(ctx, inboxtest.EffectSQL, e.ID)
		return c.returns
	}
	single, batched := listOf(), listOf()
	for name := range conducts {
		single.messages = append(single.messages, message("alone "+name, "", "aggregateid", name, "partitionkey", "a"+name),
			message("retry "+name, "", "aggregateid", name, "partitionkey", "r"+name, "type", "Parked"))
		for _, m := range [][2]string{{"before ", ""}, {"batch ", name}, {"after ", ""}} {
			batched.messages = append(batched.messages, message(m[0]+name, m[0]+name, "aggregateid", m[1], "tenantid", name))
		}
	}
	resume := pause(db)
	inboxtest.Start(t, pool, inbox.Config{BatchSize: 10}, handler, batched)
	inboxtest.Start(t, pool, inbox.Config{Name: "single"}, handler, single)
	batched.waitDelivered(t)
	resume()
	single.waitAcked(t)
	db.Exec(`SELECT postern.inbox_retry(id) FROM postern.inbox_parked WHERE event_type = 'Parked'`)
	batched.waitAcked(t)
	testenv.Eventually(t, "the retries", func() bool { return db.Count(`postern.inbox_parked WHERE next_attempt_at <= now()`) == 0 })

	for name, c := range conducts {
		want := c.want
		if !native && c.wantSQL != "" {
			want = c.wantSQL
		}
		for _, path := range []string{"alone ", "retry ", "batch ", "before ", "after "} {
			id, want := path+name, want
			if path == "before " || path == "after " && name != "close all, commit" {
				want = "PROCESSED"
			}
			db.WaitCount(1, `postern.inbox_event WHERE event_id = $1`, id)
			if name == "close all, commit" && path == "retry " { // It is out of inbox_parked for a moment.
				db.WaitStatus(id, "DEAD")
			}
			assert.Equal(t, []string{want}, db.Strings(`SELECT concat_ws(' ', e.status, p.last_error_code)
				FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id) WHERE event_id = $1`, id), id)
			switch effects := db.Count(`effect WHERE label = $1`, id); {
			case want == "PROCESSED" || want == "SKIPPED":
				assert.Equal(t, 2, effects, id)
			case want == escaped && (!native || name == "close all, commit"):
				assert.LessOrEqual(t, effects, 2, "%s must not be repeated", id)
			default:
				assert.Zero(t, effects, id)
			}
		}
	}
}

func TestAHandlerCannotHalfSucceed(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *inboxtest.DB){
		"pgx": func(t *testing.T, db *inboxtest.DB) { misbehave(t, db, inbox.Pgx(inboxtest.Pool(t, db.URL, 4)), true) },
		"pgbouncer": func(t *testing.T, db *inboxtest.DB) {
			misbehave(t, db, inbox.Pgx(inboxtest.Pool(t, testenv.ViaPgBouncer(t, db.URL)+"&default_query_exec_mode=exec", 4)), true)
		},
		"sql with lib/pq": func(t *testing.T, db *inboxtest.DB) {
			pool := openSQL(t, "postgres", db.URL)
			pool.SetMaxOpenConns(4)
			misbehave(t, db, inbox.SQL(pool.DB), false)
		},
		"sqlx with pgx": func(t *testing.T, db *inboxtest.DB) {
			pool := openSQL(t, "pgx", db.URL)
			pool.SetMaxOpenConns(4)
			misbehave(t, db, inbox.SQLX(pool), false)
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
		"":      func(ctx context.Context, tx pgx.Tx, step string) { act(ctx, tx, core.Pgx(tx), step) },
		"Query": func(ctx context.Context, tx pgx.Tx, sql string) { _ = tx.QueryRow(ctx, sql).Scan() },
		"Conn":  func(ctx context.Context, tx pgx.Tx, sql string) { _, _ = tx.Conn().Exec(ctx, sql) },
		"SendBatch": func(ctx context.Context, tx pgx.Tx, sql string) {
			_ = tx.SendBatch(ctx, &pgx.Batch{QueuedQueries: []*pgx.QueuedQuery{{SQL: "SELECT 1"}, {SQL: sql}}}).Close()
		},
	}
	for name, c := range conducts {
		for via, send := range senders {
			if via != "" && name != "raw commit" {
				continue
			}
			id, c := name+via, c
			if via != "" {
				c.want = escaped // Only Exec shows the session that the commit was refused.
			}
			consumer, stop := db.Start(inbox.Config{Name: id}, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if err := apply(ctx, tx, e); err != nil || e.ID != id {
					return err
				}
				for _, step := range c.steps {
					send(ctx, tx, step)
				}
				return c.returns
			})
			assert.Equal(t, inbox.Processed, handle(t, consumer, message("plain", "a")))
			handle(t, consumer, message(id, "a"))
			stop()
			status := db.Strings(`SELECT concat_ws(' ', e.status, p.last_error_code)
				FROM postern.inbox_event e LEFT JOIN postern.inbox_parked p USING (event_id) WHERE event_id = $1`, id)
			assert.Equal(t, []string{c.want}, status, id)
			committed := c.want == "PROCESSED" || c.want == "SKIPPED" || name == "close all, commit"
			assert.Equal(t, committed, db.Count(`effect WHERE label = $1`, id) > 0, id)
		}
	}
}
