package inbox

import (
	"context"
	"strings"

	"github.com/postern/postern/internal/inboxdb"
)

// ending returns how a claim ends if its transaction commits, unless its function skips.
func (k *call) ending() Outcome {
	switch {
	case k.verdict == inboxdb.Stale:
		return Stale
	case k.skipped:
		return Skipped
	case k.step == StepGiveUp:
		return GivenUp
	}
	return Processed
}

// conclude finishes an effect's messages whose calls are over, in one transaction.
func (r *run) conclude(ctx context.Context, batch []*task) error {
	ids, statuses := make([]int64, len(batch)), make([]string, len(batch))
	for i, t := range batch {
		ids[i], statuses[i], t.admitted = t.parked, strings.ToUpper(string(t.call.ending())), false
	}
	var outcomes []Outcome
	conclusion, late := r.store.Conclusion(ids, statuses, r.caller.token), make([]bool, len(batch))
	err := r.inTxAfter(ctx, &conclusion.Query, func(tx *transaction) (err error) {
		for i, t := range batch {
			if t.admitted = conclusion.Finishes(i); !t.admitted && t.call.Succeeded {
				if late[i], err = r.noteLateSuccess(tx, t); err != nil {
					return err
				}
			}
		}
		tx.seeded = len(batch) > 1 // The claims have brought the seeds, but SQL must be told that of a lone message.
		outcomes, err = r.handleEach(tx, batch, func(i int) (Outcome, error) {
			ending := batch[i].call.ending()
			if !conclusion.Finishes(i) {
				return "", nil
			} else if ending == Stale || ending == Skipped {
				return ending, nil
			}
			outcome, err := r.call(tx, batch[i])
			if outcome == Processed {
				outcome = ending
			}
			return outcome, err
		})
		return err
	})
	if err != nil {
		return err
	}
	for i, t := range batch {
		if t.done = true; outcomes[i] != "" {
			r.settle(ctx, t, outcomes[i], nil)
		} else if late[i] {
			r.logLateSuccess(t)
		}
	}
	return nil
}

// noteLateSuccess reports whether a call's success has come too late to be recorded.
func (r *run) noteLateSuccess(tx *transaction, t *task) (bool, error) {
	const reason = "a call succeeded after the message had been given up, skipped or discarded; its result is not recorded"
	return r.store.NoteLateSuccess(tx, t.arrival.Name, "late_success", reason)
}

func (r *run) logLateSuccess(t *task) {
	r.logger(t).Error("inbox effect's call succeeded after its message had been given up, skipped or discarded; its result is not recorded", "key", t.call.key)
}
