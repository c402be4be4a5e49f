package inbox

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
)

// An instance whose pool has no free connection hands its messages over, and would then seem
// to have died with nothing to do. So it remembers its oldest message until some instance has
// recorded that, and meanwhile stores its heartbeat on a connection from outside the pool.

// starved is the oldest message of an instance that gets no connection.
type starved struct {
	name    inboxdb.Name
	lane    lanes.ID
	since   time.Time
	message Message
}

// noteStarving keeps q.starved up to date. The caller has the lock.
func (q *queue) noteStarving(now time.Time) {
	if !errors.Is(q.databaseErr, errSilent) || now.Sub(q.finishedAt) < statementTimeout {
		q.starved = nil
		return
	}
	for t := q.all.oldest; t != nil && q.starved == nil; t = t.newer {
		if t.polled == 0 && t.unwanted() == nil {
			q.starved = &starved{t.name, t.item.Lane.ID, t.since, t.message}
		}
	}
}

func (q *queue) starving() *starved {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.starved
}

// inTxPastHandlers is inTx for the poll and the heartbeat. Slow handlers that keep the pool
// are no outage, so after half its time it goes on a connection from outside.
func (r *run) inTxPastHandlers(ctx context.Context, fn func(*transaction) error) error {
	waiting, giveUp := context.WithCancel(ctx)
	defer giveUp()
	var decided atomic.Bool
	defer time.AfterFunc(statementTimeout/2, func() {
		if r.calls.Load() > 0 && !decided.Swap(true) {
			giveUp()
		}
	}).Stop()
	err := r.inTx(waiting, func(tx *transaction) error {
		if decided.Swap(true) {
			<-waiting.Done()
			return waiting.Err()
		}
		return fn(tx)
	})
	if waiting.Err() == nil || ctx.Err() != nil {
		return err
	}
	return r.inTxFrom(ctx, r.beginBeside, r.store.LimitIdle(), fn)
}

// inTxAnyhow is inTx for the heartbeat and what operators ask through it.
func (w *watcher) inTxAnyhow(ctx context.Context, fn func(*transaction) error) error {
	s := w.queue.starving()
	if s == nil {
		return w.inTxPastHandlers(ctx, fn)
	}
	var known bool
	err := w.inTxFrom(ctx, w.beginBeside, w.store.LimitIdle(), func(tx *transaction) (err error) {
		if err = fn(tx); err == nil {
			err = w.store.Touch(tx)
		}
		if err == nil {
			known, err = w.store.Knows(tx, s.name)
		}
		return err
	})
	if known {
		w.queue.mu.Lock()
		defer w.queue.mu.Unlock()
		w.queue.starved = nil
	}
	return err
}
