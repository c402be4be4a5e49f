package inbox_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

// runBatch queues the ids 0 to 19 over five keys, and then lets a worker at them.
func runBatch(t *testing.T, handler inbox.Handler[pgx.Tx]) *inboxtest.DB {
	db, source := inboxtest.New(t), listOf()
	db.Exec(`CREATE TABLE once (n integer UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	for i := range 20 {
		source.messages = append(source.messages, message(fmt.Sprint(i), fmt.Sprint(i%5)))
	}
	source.messages = append(source.messages, source.messages[:3]...)
	resume := pause(db)
	db.Start(inbox.Config{Workers: 1, BatchSize: 50}, handler, source)
	source.waitDelivered(t)
	resume()
	source.waitAcked(t)
	return db
}

func TestBatchSharesOneTransaction(t *testing.T) {
	t.Parallel()
	db := runBatch(t, apply)
	assert.Len(t, db.Effects(), 20)
	assert.Equal(t, 1, db.Count(`(SELECT DISTINCT xmin::text FROM effect) transactions`))
	assert.Equal(t, 3, db.Count(`postern.inbox_event WHERE duplicate_count = 1`))
}

func TestFailureSplitsABatchAndParksOnlyItsCause(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(context.Context, pgx.Tx) error{
		"error":     func(context.Context, pgx.Tx) error { return errPoison },
		"hidden":    func(ctx context.Context, tx pgx.Tx) error { _ = exec(ctx, tx, `SELECT 1/0`); return nil },
		"at commit": func(ctx context.Context, tx pgx.Tx) error { return exec(ctx, tx, `INSERT INTO once VALUES (1), (1)`) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := runBatch(t, func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if err := apply(ctx, tx, e); err != nil || e.ID != "7" {
					return err
				}
				return fail(ctx, tx)
			})
			assert.Equal(t, []string{"7 FAILED", "12 HELD", "17 HELD"}, db.Strings(`SELECT event_id || ' ' || status FROM postern.inbox_parked ORDER BY line`))
			assert.Len(t, db.Effects(), 17)
		})
	}
}

// The first failure has later batches set savepoints.
func TestABatchGoesOnWithoutAMessageThatFails(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"handler", "guarded handler", "batch handler"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db, bad := inboxtest.New(t), []string{"first", "13", "20", "39"}
			messages := []inbox.Message{message("first", "x"), message("second", "y")}
			for i := range 40 {
				key := fmt.Sprint(i % 17)
				messages = append(messages, message(fmt.Sprint(i), key, "tenantid", "acme", "aggregateid", key, "aggregateversion", fmt.Sprint(i+1)))
			}
			messages = append(messages, messages[2+13], messages[2+14])
			handler := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
				if err := apply(ctx, tx, e); err != nil || !slices.Contains(bad, e.ID) {
					return err
				}
				return core.Permanent(exec(ctx, tx, `SELECT 1/0`))
			}
			source, resume := listOf(messages...), pause(db)
			cfg := inbox.Config{Workers: 1, BatchSize: 50, SkipStale: kind == "guarded handler"}
			if kind == "batch handler" {
				inboxtest.StartBatch(t, inbox.Pgx(db.Pool), cfg, func(ctx context.Context, tx pgx.Tx, events []core.Event) (err error) {
					for i := 0; i < len(events) && err == nil; i++ {
						err = inbox.Blame(events[i], handler(ctx, tx, events[i]))
					}
					return err
				}, source)
			} else {
				db.Start(cfg, handler, source)
			}
			source.waitDelivered(t)
			resume()
			source.waitAcked(t)

			assert.Equal(t, []string{"13 DEAD permanent", "20 DEAD permanent", "30 HELD", "37 HELD", "39 DEAD permanent", "first DEAD permanent"}, db.Strings(statusesSQL))
			assert.Equal(t, db.Strings(`SELECT event_id FROM postern.inbox_event WHERE status = 'PROCESSED' ORDER BY 1`),
				db.Strings(`SELECT label FROM effect ORDER BY label COLLATE "C"`))
			assert.Equal(t, []string{"35"}, db.Strings(`SELECT count(*)::text FROM postern.inbox_event
				WHERE tenant_id = 'acme' AND status = 'PROCESSED' GROUP BY processed_at`), "they share one transaction")
			assert.Equal(t, []string{"13", "14"}, db.Strings(`SELECT event_id FROM postern.inbox_event WHERE duplicate_count = 1 ORDER BY 1`))
			assert.Zero(t, db.Count(`postern.inbox_cutoff`), "nothing has been forgotten")
		})
	}
}

func TestAHandlerThatChangesItsEventChangesNoLaterTry(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	messages := []inbox.Message{message("good", "a"), message("bad", "b")}
	for i := range messages {
		messages[i].Headers = append(messages[i].Headers, inbox.Header{Name: "mark", Value: "!"})
	}
	handler := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		_, err := tx.Exec(ctx, inboxtest.EffectSQL, string(e.Payload)+e.Headers["mark"])
		copy(e.Payload, "xxx")
		if clear(e.Headers); e.ID == "bad" {
			return errPoison
		}
		return err
	}
	source, resume := listOf(messages...), pause(db)
	db.Start(inbox.Config{Workers: 1, BatchSize: 2}, handler, source)
	source.waitDelivered(t)
	resume()
	source.waitAcked(t)
	assert.Equal(t, []string{"good!"}, db.Effects())
	assert.Equal(t, []string{"bad"}, db.Strings(`SELECT convert_from(payload, 'UTF8') FROM postern.inbox_parked`))
}

func TestAMessageThatMustBeParkedPassesNoneThatItsSourceTakesBack(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	claim, revoke := context.WithCancel(t.Context())
	defer revoke()
	handler := func(ctx context.Context, tx pgx.Tx, e core.Event) error {
		if e.ID == "2" && claim.Err() == nil {
			revoke()
			<-t.Context().Done() // It is abandoned.
			return nil
		}
		return apply(ctx, tx, e)
	}
	source, resume := listOf(message("1", "a"), message("2", "a")), pause(db)
	c, _ := db.Start(inbox.Config{Workers: 1, BatchSize: 2, Timeout: 2 * time.Second}, handler, inbox.SourceFunc(func(_ context.Context, deliver inbox.Deliver) error {
		return source.Consume(claim, deliver)
	}))
	source.waitDelivered(t)
	resume()
	db.WaitStatus("2", "FAILED")
	handle(t, c, message("1", "a"))
	db.Operate("retry", "2")
	db.WaitCount(2, "effect")
	assert.Equal(t, []string{"1", "2"}, db.Effects())
}
