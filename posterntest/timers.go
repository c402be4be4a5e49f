package posterntest

import (
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

// MakeTimersDue makes due now, in their order, the timers that are due within so long, and
// the events that a handler or transport has deferred until then. Later ones keep their
// time, and the clock is not moved. [DB.RunUntilIdle] then delivers them.
func (db *DB) MakeTimersDue(within time.Duration) {
	db.t.Helper()
	if within <= 0 {
		db.t.Fatalf("posterntest: MakeTimersDue: within is %s; it must be positive", within)
	}
	ctx, now := db.t.Context(), read(db, (*bounded.Tx).Now)
	db.must(db.store.InTx(ctx, func(tx pg.Tx) error {
		_, err := outboxdb.MakeTimersDue(ctx, tx, db.store.Schema, within)
		return err
	}))
	for _, kind := range []ops.Kind{ops.Outbox, ops.Inbox} {
		for _, e := range db.list(ops.Filter{Kind: kind, Statuses: []string{ops.StatusScheduled}}) {
			if e.ErrorCode != "" && e.NextAttemptAt != nil && !e.NextAttemptAt.After(now.Add(within)) {
				_, err := db.ops.Retry(ctx, change(ops.Filter{Kind: kind, Route: e.Route, Consumer: e.Consumer, IDs: []string{e.ID}}))
				db.must(err)
			}
		}
	}
}
