package posterntest

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

// together is how close the times of events must be for them to fall due in one step.
const together = time.Second

// waiter is a timer, which has only a position, or a deferred event.
type waiter struct {
	position                    int64
	kind                        ops.Kind
	route, consumer, source, id string
}

type wait struct {
	waiter
	due time.Time
}

// MakeTimersDue passes over the waits that end within so long: those of timers, and of events
// that a handler or transport has deferred. The earliest are due at once, and [DB.RunUntilIdle]
// lets each later one follow when the work before it is done. So a handler can still cancel
// a later timer, and an event whose ExpiresAt comes before its time expires.
//
// The clock is not moved: other timers keep their time, as do those that are set afterwards.
// If a relay of your own is running, all are due at once.
func (db *DB) MakeTimersDue(within time.Duration) {
	db.t.Helper()
	if within <= 0 {
		db.t.Fatalf("posterntest: MakeTimersDue: within is %s; it must be positive", within)
	}
	until := read(db, (*bounded.Tx).Now).Add(within)
	for _, w := range db.waits() {
		if !w.due.After(until) && until.After(db.skipping[w.waiter]) {
			db.skipping[w.waiter] = until
		}
	}
	running := len(read(db, outboxdb.Instances)) > 0
	for more := db.nextDue(); more && running; {
		more = db.nextDue()
	}
}

// nextDue ends the earliest waits of those that are being skipped, and reports whether there were any.
func (db *DB) nextDue() bool {
	db.t.Helper()
	if len(db.skipping) == 0 {
		return false
	}
	waits := slices.DeleteFunc(db.waits(), func(w wait) bool { return w.due.After(db.skipping[w.waiter]) })
	if len(waits) == 0 {
		clear(db.skipping)
		return false
	}
	ctx := db.t.Context()
	var timers []int64
	for _, w := range waits {
		if w.due.Sub(waits[0].due) > together {
			break
		}
		delete(db.skipping, w.waiter)
		if w.kind != ops.Inbox {
			db.must(db.store.Write(ctx, func(tx *bounded.Tx) error { return outboxdb.ExpireIfPast(tx, w.position, w.due) }))
		}
		if w.id == "" {
			timers = append(timers, w.position)
			continue
		}
		_, err := db.ops.Retry(ctx, change(ops.Filter{Kind: w.kind, Route: w.route, Consumer: w.consumer, Source: w.source, IDs: []string{w.id}}))
		db.must(err)
	}
	if len(timers) > 0 {
		db.must(db.store.InTx(ctx, func(tx pg.Tx) error {
			_, err := outboxdb.MakeTimersDue(ctx, tx, db.store.Schema, 0, timers...)
			return err
		}))
	}
	return true
}

// waits returns the timers and deferred events, the earliest first.
func (db *DB) waits() (waits []wait) {
	db.t.Helper()
	for _, timer := range read(db, outboxdb.WaitingTimers) {
		waits = append(waits, wait{waiter{position: timer.Position}, timer.Due})
	}
	for _, kind := range []ops.Kind{ops.Outbox, ops.Inbox} {
		for _, e := range db.list(ops.Filter{Kind: kind, Statuses: []string{ops.StatusScheduled}}) {
			if e.ErrorCode != "" && e.NextAttemptAt != nil {
				waits = append(waits, wait{waiter{e.Position, kind, e.Route, e.Consumer, e.Source, e.ID}, *e.NextAttemptAt})
			}
		}
	}
	slices.SortFunc(waits, func(a, b wait) int { return a.due.Compare(b.due) })
	return waits
}
