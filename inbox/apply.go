package inbox

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/inboxdb"
)

// apply admits and handles messages from a source, in one transaction.
func (r *run) apply(ctx context.Context, batch []*task) error {
	var outcomes []Outcome
	saves := len(batch) > 1 && r.wary.Load() > 0
	// A guard that was opened after a savepoint would go with it.
	admission := r.admission(batch, saves || !r.guardsLate())
	r.risky.Add(-1)
	err := r.inTxAfter(ctx, &admission.Query, func(tx *transaction) (err error) {
		if err := admission.Read(); err != nil {
			return err
		}
		tx.guard, tx.seeded = admission.Guard(), true
		if saves {
			tx.savepoints = r.newSavepoints(batch, admission)
		}
		for i, t := range batch {
			t.seed, t.admitted = admission.Seed(i), admission.Verdict(i) == inboxdb.Run
		}
		outcomes, err = r.handleEach(tx, batch, func(i int) (Outcome, error) { return r.applyOne(tx, batch[i], admission.Verdict(i)) })
		return err
	})
	if err != nil {
		return err
	}
	for i, t := range batch {
		if outcomes[i] != "" {
			r.settle(ctx, t, outcomes[i], nil)
		}
	}
	return nil
}

// handleEach gives each of a transaction's messages its turn, which may end in [run.call].
// A message that is withdrawn after a failure has no outcome.
func (r *run) handleEach(tx *transaction, batch []*task, turn func(i int) (Outcome, error)) (outcomes []Outcome, err error) {
	if tx.batched, tx.resetsEach = len(batch) > 1, r.changesSettings.Load(); tx.batched {
		// It is closed at the commit, whether or not a handler runs.
		if err := r.guard(tx); err != nil {
			return nil, err
		}
	}
	tx.gathers, outcomes = tx.batched && r.takesBatches, make([]Outcome, len(batch))
	handleFrom := func(i int) (err error) {
		clear(outcomes[i:])
		for tx.gathered = nil; i < len(batch) && err == nil; i++ {
			if err = tx.savepoints.before(tx, i); err == nil && !tx.savepoints.withdrew(i) {
				outcomes[i], err = turn(i)
			}
			if err == nil && tx.batched && !tx.gathers {
				err = r.separate(tx, batch, i, outcomes[i])
			}
		}
		if err != nil {
			return err
		}
		return r.callGathered(tx)
	}
	for err = handleFrom(0); err != nil && r.withdraw(tx, err); {
		err = handleFrom(tx.savepoints.last)
	}
	// A handler can leave the transaction aborted, and say nothing.
	if _, blamed := errors.AsType[*handlerError](err); err != nil && tx.batched && !blamed && !errors.Is(err, errRerun) {
		err = &handlerError{err: err}
	}
	return outcomes, err
}

func (r *run) admission(batch []*task, guard bool) *inboxdb.Admission {
	arrivals := make([]*inboxdb.Arrival, len(batch))
	for i, t := range batch {
		arrivals[i] = &t.arrival
	}
	var root string
	if len(batch) == 1 {
		root = batch[0].root().String()
	}
	return r.store.Admission(arrivals, root, guard)
}

func (r *run) applyOne(tx *transaction, t *task, v inboxdb.Verdict) (_ Outcome, err error) {
	if v == inboxdb.Undecided {
		if v, err = r.store.Admit(tx, &t.arrival); err != nil {
			return "", err
		}
	}
	if err := r.checkAlias(tx, t, v); err != nil {
		return "", err
	}
	switch v {
	case inboxdb.Run:
		return r.call(tx, t)
	case inboxdb.Held:
		return r.park(tx, t, held)
	case inboxdb.Conflict:
		content, err := t.content()
		if err == nil {
			err = r.store.KeepConflict(tx, &t.arrival, content)
		}
		return Conflict, err
	default:
		return Outcome(v), nil
	}
}

func (r *run) park(tx *transaction, t *task, f *parking) (Outcome, error) {
	content, err := t.content()
	if err != nil {
		return "", err
	}
	v, err := r.store.Park(tx, &t.arrival, content, f.stored())
	switch t.forgotten = v == inboxdb.Forgotten; {
	case err != nil:
		return "", err
	case t.forgotten:
		return Dead, r.checkAlias(tx, t, v)
	case v == inboxdb.Parked:
		return f.outcome, r.checkAlias(tx, t, v)
	}
	return r.applyOne(tx, t, v)
}
