package inbox

import (
	"context"
	"database/sql"
	"errors"
)

// retry handles a parked message. If its key's next message is then due, the task
// becomes that one, so that a line empties faster than new arrivals can join it.
func (r *run) retry(ctx context.Context, t *task) error {
	var (
		outcome Outcome
		why     *parking
		next    int64
	)
	// resume sets an idle limit that leaves time for the handler.
	err := r.store.inTxAfter(ctx, nil, func(tx *transaction) error {
		sealed, body, undated, err := r.store.load(tx, t)
		if err != nil {
			return err
		}
		m, err := openEnvelope(sealed, body)
		if r.read(t, m); err != nil {
			t.undecodable = errors.New("the stored envelope cannot be read")
		}
		if t.undecodable == nil && isPlaceholder(t.arrival.ID) {
			t.arrival = newArrival(r.cfg, &t.message, &t.event)
			t.parked, t.replaces = 0, t.parked
			return nil
		}
		var v verdict
		if undated && t.undecodable == nil {
			if v, err = r.store.review(tx, t); v == verdictForgotten {
				outcome, why = Dead, forgotten
			}
			if v != verdictRun {
				return err
			}
		}
		switch v, next, err = r.store.resume(tx, t.parked); {
		case err != nil:
		case v == verdictStale:
			outcome = Stale
		case v == verdictRun && t.undecodable != nil:
			t.failure = undecodable(t.undecodable)
			return errUndecodable
		case v == verdictRun:
			outcome, err = r.call(tx, t)
		}
		return err
	})
	switch {
	case errors.Is(err, errUndecodable):
		return r.record(ctx, t)
	case t.parked == 0:
		return err
	case outcome == "" && (err == nil || isMissing(err)):
		t.done = true
		return nil
	case err != nil:
		return err
	}
	r.settle(ctx, t, outcome, why)
	if r.cfg.HoldEarly {
		r.pollNow.Send() // The next version may have another key, or none.
	}
	if next != 0 {
		*t = task{item: t.item, claim: t.claim, polled: t.polled, parked: next, maxBatch: 1}
	}
	return nil
}

var errUndecodable = errors.New("the parked message cannot be decoded")

// isMissing tells load's missing row from a handler's.
func isMissing(err error) bool {
	_, handled := errors.AsType[*handlerError](err)
	return !handled && errors.Is(err, sql.ErrNoRows)
}
