package inbox

import (
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/redact"
)

// report tells the queue what to do with a job's unfinished tasks.
type report struct {
	// wait delays them.
	wait time.Duration
	// outage is a failure that may be no message's fault. ours says that it was in a
	// statement of Postern's.
	outage *failure.Failure
	ours   bool
	// split says that a failure undid other messages' work.
	split bool
	// locked says that another transaction has the lone message's key, or its record.
	locked bool
}

// process makes one try at a worker's job, and marks the tasks that it finishes.
func (r *run) process(ctx context.Context, w *worker) report {
	batch := w.job.tasks
	var err error
	switch t := batch[0]; {
	case t.failure != nil:
		err = r.record(ctx, t)
	case w.job.batch == nil:
		err = r.hold(ctx, batch)
	case t.parked == 0 && (t.unkeyed || isUnavailable(t.undecodable)):
		return r.decodeAgain(t)
	case r.caller != nil: // Its claims show a crash.
		err = r.try(ctx, batch)
	default:
		var ready bool
		if w.release, ready, err = r.watchForCrash(ctx, batch); err == nil && ready {
			err = r.try(ctx, batch)
		}
	}
	if r.stopBatching(batch, err) {
		return report{split: true}
	}
	if failed, ok := errors.AsType[*handlerError](err); ok && ctx.Err() == nil {
		r.warnOfSplit(batch, failed)
		next := r.blame(ctx, batch, failed)
		if len(batch) > 1 || batch[0].failure == nil {
			return next
		}
		err = r.record(ctx, batch[0])
	}
	return r.blameStore(ctx, batch, err)
}

// decodeAgain tries a message that Decode could not read, or that waits behind one.
func (r *run) decodeAgain(t *task) report {
	if isUnavailable(t.undecodable) {
		e, err := r.cfg.decode(t.message)
		if isUnavailable(err) {
			if t.unavailable == nil {
				r.logger(t).Warn("inbox cannot decode a message for now; it keeps trying", "reason", redact.Text(err))
			}
			return outage([]*task{t}, err)
		}
		t.event, t.undecodable = e, err
		r.identify(t)
	}
	t.done, t.handled = t.unkeyed, t.unkeyed // The queue gives it its real line.
	return report{}
}

func (r *run) try(ctx context.Context, batch []*task) error {
	t := batch[0]
	if t.parked == 0 && t.undecodable != nil {
		t.failure = undecodable(t.undecodable)
	}
	switch {
	case t.failure != nil:
		return r.record(ctx, t)
	case t.call != nil:
		return r.conclude(ctx, batch)
	case t.parked != 0 && isUnread(t.arrival.ID):
		return r.name(ctx, t)
	case t.parked != 0 && r.caller != nil: // It has just been named, and is the caller's to claim.
		if t.done, t.next = true, nil; t.arrival.ID != "" {
			r.pollNow.Send()
		}
		return nil
	case t.parked != 0:
		return r.retry(ctx, batch)
	case r.caller != nil:
		return r.hold(ctx, batch)
	}
	return r.apply(ctx, batch)
}

// record parks a message for its failure.
func (r *run) record(ctx context.Context, t *task) error {
	f := t.failure
	outcome, found, late := f.outcome, true, false
	err := r.inTx(ctx, func(tx *transaction) (err error) {
		if f.committed {
			if t.parked != 0 { // The commit has taken it out of the parked ones.
				t.arrival, t.parked = newArrival(r.cfg, &t.message, &t.event), 0
			}
			if err := r.store.Revoke(tx, t.arrival.Name); err != nil {
				return err
			}
		}
		switch {
		case t.parked == 0:
			outcome, err = r.park(tx, t, f)
		case t.call != nil:
			found, err = r.store.Release(tx, t.parked, t.call.token, f.stored())
		default:
			found, err = r.store.Repark(tx, t.parked, f.stored())
		}
		if err == nil && t.call != nil && (found || t.call.Succeeded) {
			err = r.store.NoteCalls(tx, t.arrival.Name, t.call.after(f))
		}
		if err == nil && t.call != nil && !found && t.call.Succeeded {
			late, err = r.noteLateSuccess(tx, t)
		}
		return err
	})
	if err != nil {
		return err
	}
	if late {
		r.logLateSuccess(t)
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
	t.done, t.settled, t.handled = true, true, outcome.handled()
	r.local.finished.Add(1)
	t.holdsKey = t.arrival.Key != "" && !t.forgotten && (outcome == Held || outcome == Failed || outcome == Dead)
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
		t.feed.acknowledge(t.ack)
	}
	if t.result != nil {
		t.result <- outcome
	}
}
