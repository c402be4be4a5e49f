package inbox_test

import (
	"context"
	"fmt"
	"testing"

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
