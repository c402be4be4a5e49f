package inbox

import (
	"context"
	"errors"

	"github.com/postern/postern/internal/inboxdb"
)

// retry handles a parked message.
func (r *run) retry(ctx context.Context, t *task) error {
	var (
		outcome Outcome
		why     *parking
		next    *inboxdb.DueMessage
	)
	// Resume sets an idle limit that leaves time for the handler.
	err := r.inTxAfter(ctx, nil, func(tx *transaction) error {
		stored, err := r.store.Load(tx, t.parked)
		if stored == nil {
			return err
		}
		t.arrival.Name, t.attempts = stored.Name, stored.Attempts
		m, err := unmarshalStored(stored.Envelope, stored.Body)
		if r.read(t, m); err != nil {
			t.undecodable = errors.New("the stored envelope cannot be read")
		}
		if isUnavailable(t.undecodable) {
			return &handlerError{task: t, err: t.undecodable}
		}
		if t.undecodable == nil && isPlaceholder(t.arrival.ID) {
			t.arrival = newArrival(r.cfg, &t.message, &t.event)
			t.parked, t.replaces = 0, t.parked
			return nil
		}
		var v inboxdb.Verdict
		if stored.Undated && t.undecodable == nil {
			if v, err = r.store.Review(tx, t.parked, newDating(&t.message, &t.event)); v == inboxdb.Forgotten {
				outcome, why = Dead, forgotten
			}
			if v != inboxdb.Run {
				return err
			}
		}
		switch v, next, err = r.store.Resume(tx, t.parked); {
		case err != nil:
		case v == inboxdb.Stale:
			outcome = Stale
		case v == inboxdb.Run && t.undecodable != nil:
			t.failure = undecodable(t.undecodable)
			return errUndecodable
		case v == inboxdb.Run:
			outcome, err = r.call(tx, t)
		}
		return err
	})
	switch {
	case errors.Is(err, errUndecodable):
		return r.record(ctx, t)
	case t.parked == 0:
		return err
	case outcome == "" && err == nil:
		t.done = true
		return nil
	case err != nil:
		return err
	}
	r.settle(ctx, t, outcome, why)
	if r.cfg.HoldEarly {
		r.pollNow.Send() // The next version may have another key, or none.
	}
	t.next = next
	return nil
}

var errUndecodable = errors.New("the parked message cannot be decoded")
