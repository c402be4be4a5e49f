package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
)

// report tells the queue what to do with a batch's unfinished tasks.
type report struct {
	// wait delays them.
	wait time.Duration
	// outage pauses the consumer, until at least the given time.
	outage error
	until  time.Time
	// split says that a failure undid other messages' work.
	split bool
}

// process makes one try at a batch, and marks the tasks that it finishes.
func (r *run) process(ctx context.Context, batch []*task) report {
	release, ready, err := r.watchForCrash(ctx, batch)
	defer release()
	if err == nil && ready {
		err = r.try(ctx, batch)
	}
	if r.stopBatching(batch, err) {
		return report{split: true}
	}
	if failed, ok := errors.AsType[*handlerError](err); ok && ctx.Err() == nil {
		next := r.blame(ctx, batch, failed)
		if len(batch) > 1 || batch[0].failure == nil {
			return next
		}
		err = r.try(ctx, batch)
	}
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, errRerun), errors.Is(err, inboxdb.ErrLineage):
		return report{}
	case contended(err), pg.SQLState(err) == lockTimeout:
		return contention(batch)
	}
	return report{outage: err}
}

func (r *run) try(ctx context.Context, batch []*task) error {
	t := batch[0]
	if t.parked == 0 && t.undecodable != nil {
		t.failure = undecodable(t.undecodable)
	}
	switch {
	case t.failure != nil:
		return r.record(ctx, t)
	case t.parked != 0:
		return r.retry(ctx, t)
	}
	return r.apply(ctx, batch)
}

// record parks a message for its failure.
func (r *run) record(ctx context.Context, t *task) error {
	f := t.failure
	outcome, found := f.outcome, true
	err := r.inTx(ctx, func(tx *transaction) (err error) {
		if f.committed {
			if t.parked != 0 { // The commit has taken it out of the parked ones.
				t.arrival, t.parked = newArrival(r.cfg, &t.message, &t.event), 0
			}
			if err := r.store.Revoke(tx, t.arrival.Name); err != nil {
				return err
			}
		}
		if t.parked != 0 {
			found, err = r.store.Repark(tx, t.parked, f.stored())
		} else {
			outcome, err = r.park(tx, t, f)
		}
		return err
	})
	if err != nil {
		return err
	}
	if !found {
		t.done = true
		return nil
	}
	if outcome != f.outcome {
		f = nil
	} else if wait := time.Until(f.due); !f.due.IsZero() && wait < 2*pollInterval {
		time.AfterFunc(wait+10*time.Millisecond, r.pollNow.Send)
	}
	r.settle(ctx, t, outcome, f)
	return nil
}

// settle announces a committed outcome.
func (r *run) settle(ctx context.Context, t *task, outcome Outcome, f *parking) {
	t.done = true
	if t.forgotten && outcome == Dead {
		f = forgotten
	}
	if t.replaces != 0 {
		// If this fails, the next poll finds the message again, as a duplicate.
		_ = r.inTx(ctx, func(tx *transaction) error { return r.store.Drop(tx, t.replaces) })
	}
	r.logOutcome(t, outcome, f)
	if settled := r.cfg.Hooks.Settled; settled != nil {
		var code string
		if f != nil {
			code = f.code
		}
		settled(r.handling(t), outcome, code)
	}
	if t.ack != nil {
		t.ack()
	}
	if t.result != nil {
		t.result <- outcome
	}
}
