package inbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
)

// maxLost is how many lost connections in a row are blamed on the network.
// After that, the handler is taken to be what breaks them.
const maxLost = 2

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
	release, ready, err := r.guardAgainstCrash(ctx, batch)
	defer release()
	if err == nil && ready {
		err = r.try(ctx, batch)
	}
	if r.stopBatching(batch, err) {
		return report{split: true}
	}
	if failed, ok := errors.AsType[*handlerError](err); ok && ctx.Err() == nil {
		next := report{split: len(batch) > 1}
		if failed.ending == nil || !r.blameEnding(ctx, batch, failed) {
			next = r.blame(batch, failed)
		}
		if len(batch) > 1 || batch[0].failure == nil {
			return next
		}
		err = r.try(ctx, batch)
	}
	switch {
	case err == nil, ctx.Err() != nil, errors.Is(err, errRerun):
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

// apply admits and handles messages from a source, in one transaction.
func (r *run) apply(ctx context.Context, batch []*task) error {
	outcomes := make([]Outcome, len(batch))
	admission, prepare := r.store.admitting(batch)
	err := r.store.inTxAfter(ctx, admission, func(tx *transaction) (err error) {
		if err := prepare(tx); err != nil {
			return err
		}
		tx.batched, tx.resetsEach = len(batch) > 1, r.changesSettings.Load()
		verdictOf := func(i int) verdict { return verdictByLetter[(*admission.Result)[i]] }
		for i, t := range batch {
			t.admitted = verdictOf(i) == verdictRun
		}
		for i := 0; i < len(batch) && err == nil; i++ {
			if outcomes[i], err = r.applyOne(tx, batch[i], verdictOf(i)); err == nil && tx.batched {
				err = r.separate(tx, batch, i, outcomes[i])
			}
		}
		// A handler can leave the transaction aborted, and say nothing.
		if _, blamed := errors.AsType[*handlerError](err); err != nil && tx.batched && !blamed && !errors.Is(err, errRerun) {
			err = &handlerError{err: err}
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, t := range batch {
		r.settle(ctx, t, outcomes[i], nil)
	}
	return nil
}

func (r *run) applyOne(tx *transaction, t *task, v verdict) (_ Outcome, err error) {
	if v == "" {
		if v, err = r.store.admit(tx, t); err != nil {
			return "", err
		}
	}
	switch v {
	case verdictRun:
		return r.call(tx, t)
	case verdictHeld:
		return r.park(tx, t, held)
	case verdictConflict:
		return Conflict, r.store.keepConflict(tx, t)
	default:
		return Outcome(v), nil
	}
}

func (r *run) park(tx *transaction, t *task, f *parking) (Outcome, error) {
	v, err := r.store.park(tx, t, f)
	if t.forgotten = v == verdictForgotten; t.forgotten {
		return Dead, err
	}
	if err != nil || v == verdictParked {
		return f.outcome, err
	}
	return r.applyOne(tx, t, v)
}

// call runs the handler.
func (r *run) call(tx *transaction, t *task) (Outcome, error) {
	followUps, err := r.followUps(tx, t)
	if err != nil {
		return "", err
	}
	defer followUps.End()
	if err := r.store.guard(tx); err != nil {
		return "", err
	}
	t.admitted = true
	tx.usesBefore, _ = tx.session.Uses()
	tx.allow(max(r.cfg.Timeout+statementTimeout, r.cfg.Timeout)) // The sum can overflow.
	ctx, cancel := context.WithTimeout(tx.ctx, r.cfg.Timeout)
	defer cancel()
	ctx = context.WithValue(core.CausedBy(followUps.Begin(ctx), t.event), messageKey{}, &t.message)

	outcome, err := Processed, r.invoke(txguard.NewContext(ctx, tx), tx, t)
	if core.IsSkip(err) {
		outcome, err = Skipped, r.store.skip(tx, t)
	}
	if err == nil {
		return outcome, nil
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) && core.Classify(err).Kind == core.KindPlain {
		err = &core.Failure{Kind: core.KindRetryable, Code: codeTimeout, Err: err}
	}
	return "", &handlerError{task: t, err: err}
}

const codeTimeout = "handler_timeout"

// blame decides what follows a handler's failure. If the message is to be
// parked, it sets the task's failure.
func (r *run) blame(batch []*task, failed *handlerError) report {
	cause := core.Classify(failed.err)
	t := failed.task
	if len(batch) == 1 {
		t = batch[0]
	}
	switch {
	case contended(failed.err):
		return contention(batch)
	case cause.Kind == core.KindUnavailable, databaseDown(failed.err):
		if t != nil {
			t.maxBatch = 1
		}
		return report{outage: failed.err, until: cause.Until}
	case t == nil, pg.SQLState(failed.err) == "25P02" && len(batch) > 1: // An earlier handler hid an error.
		halve(batch)
		return report{split: true}
	}
	t.maxBatch = 1
	if len(batch) > 1 {
		// It may have failed through its neighbours, so its last try is alone.
		t.tries++
		return report{split: true}
	}
	timedOut := cause.Code == codeTimeout
	if failed.lost && !timedOut && t.lost < maxLost {
		t.lost++
		return report{wait: quickRetries[0]}
	}
	mayPass := cause.Kind == core.KindPlain || cause.Kind == core.KindRetryable
	if mayPass && !timedOut && t.parked == 0 && t.tries < len(quickRetries) {
		t.tries++
		return report{wait: quickRetries[t.tries-1]}
	}
	t.failure = decide(r.cfg.Retry, cause, t.attempts)
	return report{}
}

// contention retries without counting. Smaller batches hold fewer locks, and the
// jitter keeps two rivals from meeting again.
func contention(batch []*task) report {
	halve(batch)
	return report{wait: time.Millisecond + rand.N(20*time.Millisecond), split: len(batch) > 1}
}

func halve(batch []*task) {
	for _, t := range batch {
		t.maxBatch = min(t.maxBatch, (len(batch)+1)/2)
	}
}

// record parks a message for its failure.
func (r *run) record(ctx context.Context, t *task) error {
	f := t.failure
	outcome, v := f.outcome, verdictParked
	err := r.store.inTx(ctx, func(tx *transaction) (err error) {
		if f.committed {
			if err := r.reopen(tx, t); err != nil {
				return err
			}
		}
		if t.parked != 0 {
			v, err = r.store.repark(tx, t.parked, f)
		} else {
			outcome, err = r.park(tx, t, f)
		}
		return err
	})
	if err != nil {
		return err
	}
	if v == verdictGone {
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
		_ = r.store.inTx(ctx, func(tx *transaction) error { return r.store.dropPlaceholder(tx, t.replaces) })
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
