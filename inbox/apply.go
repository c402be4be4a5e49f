package inbox

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/inboxdb"
)

// apply admits and handles messages from a source, in one transaction.
func (r *run) apply(ctx context.Context, batch []*task) error {
	outcomes := make([]Outcome, len(batch))
	admission := r.admission(batch)
	err := r.inTxAfter(ctx, &admission.Query, func(tx *transaction) (err error) {
		if err := admission.Read(); err != nil {
			return err
		}
		tx.guard, tx.seeded = admission.Guard(), true
		if tx.batched, tx.resetsEach = len(batch) > 1, r.changesSettings.Load(); tx.batched {
			// It is closed at the commit, whether or not a handler runs.
			if err := r.guard(tx); err != nil {
				return err
			}
		}
		for i, t := range batch {
			t.seed, t.admitted = admission.Seed(i), admission.Verdict(i) == inboxdb.Run
		}
		tx.gathers = tx.batched && r.takesBatches
		for i := 0; i < len(batch) && err == nil; i++ {
			if outcomes[i], err = r.applyOne(tx, batch[i], admission.Verdict(i)); err == nil && tx.batched && !tx.gathers {
				err = r.separate(tx, batch, i, outcomes[i])
			}
		}
		if err == nil {
			err = r.callGathered(tx)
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

func (r *run) admission(batch []*task) *inboxdb.Admission {
	arrivals := make([]*inboxdb.Arrival, len(batch))
	for i, t := range batch {
		arrivals[i] = &t.arrival
	}
	var root string
	if len(batch) == 1 {
		root = batch[0].root().String()
	}
	return r.store.Admission(arrivals, root, !r.guardsLate())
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
