package inbox

import (
	"context"
	"errors"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
)

var errUndecodable = errors.New("the parked message cannot be decoded")

// resumption is the way of one parked message through a transaction.
type resumption struct {
	verdict inboxdb.Verdict
	undated bool
	// last says that its batch has no later message of its line.
	last bool
	next []inboxdb.DueMessage
}

// retry handles parked messages, in one transaction.
func (r *run) retry(ctx context.Context, batch []*task) error {
	ids := make([]int64, len(batch))
	for i, t := range batch {
		ids[i], t.admitted = t.parked, false
	}
	var outcomes []Outcome
	loading, steps := r.store.Loading(ids), make([]resumption, len(batch))
	// Resuming sets an idle limit that leaves time for the handler.
	err := r.inTxAfter(ctx, &loading.Query, func(tx *transaction) (err error) {
		if err := r.load(tx, loading, batch, steps); err != nil {
			return err
		}
		if len(batch) > 1 {
			if err := r.resumeBatch(tx, batch, ids, steps); err != nil {
				return err
			}
		}
		outcomes, err = r.handleEach(tx, batch, func(i int) (Outcome, error) { return r.resume(tx, batch[i], &steps[i]) })
		return err
	})
	if errors.Is(err, errUndecodable) {
		return r.record(ctx, batch[0])
	} else if err != nil {
		return err
	}
	for i, t := range batch {
		if t.done, t.next = true, steps[i].next; outcomes[i] != "" {
			t.forgotten = outcomes[i] == Dead
			r.settle(ctx, t, outcomes[i], nil)
		}
	}
	if r.cfg.HoldEarly && awaitsPoll(batch) {
		r.pollNow.Send()
	}
	return nil
}

// awaitsPoll reports whether a version has taken effect whose next may have another key, or none,
// or an early one may have provisional messages behind it.
func awaitsPoll(batch []*task) bool {
	goesOn := map[string]bool{}
	for _, t := range batch {
		for i := range t.next {
			goesOn[t.next[i].Aggregate] = true
		}
	}
	for _, t := range batch {
		if t.named && !t.settled || t.settled && t.arrival.Aggregate != "" && !goesOn[t.arrival.Aggregate] {
			return true
		}
	}
	return false
}

// load decodes the messages, before any is locked. One that cannot be handled as it was
// parked gets a transaction of its own.
func (r *run) load(tx *transaction, loading *inboxdb.Loading, batch []*task, steps []resumption) error {
	loaded, err := loading.Read()
	if err != nil {
		return err
	}
	last := map[string]int{}
	for i, stored := range loaded {
		if stored == nil {
			steps[i].verdict = inboxdb.Gone
			continue
		}
		t := batch[i]
		steps[i].undated, last[t.line] = stored.Undated, i
		tx.allow(statementTimeout)
		switch r.readStored(t, stored); {
		case isUnavailable(t.undecodable):
			return &handlerError{task: t, err: t.undecodable}
		case t.undecodable == nil && isPlaceholder(t.arrival.ID):
			t.arrival = newArrival(r.cfg, &t.message, &t.event)
			t.parked, t.replaces, err = 0, t.parked, errRerun
		case t.undecodable != nil && len(batch) > 1:
			t.maxBatch, err = 1, errRerun
		}
	}
	for _, i := range last {
		steps[i].last = true
	}
	return err
}

func (r *run) readStored(t *task, stored *inboxdb.ParkedMessage) {
	t.arrival.Name, t.attempts = stored.Name, stored.Attempts
	m, unreadable := unmarshalStored(stored.Envelope, stored.Body)
	if r.read(t, m); unreadable != nil {
		t.undecodable = errors.New("the stored envelope cannot be read")
	}
}

// resumeBatch locks a batch, and unparks what need not wait for its turn.
func (r *run) resumeBatch(tx *transaction, batch []*task, ids []int64, steps []resumption) error {
	names, asSet := make([]inboxdb.Name, len(batch)), true
	for i, t := range batch {
		names[i], asSet = t.arrival.Name, asSet && !steps[i].undated
	}
	verdicts, next, err := r.store.ResumeBatch(tx, ids, asSet, batch[0].follow)
	if err != nil {
		return err
	}
	seeds, err := r.store.Seeds(tx, names)
	if err != nil {
		return err
	}
	byLine := map[string][]inboxdb.DueMessage{}
	for i := range next {
		line := lineOf(new(dueArrival(&next[i])))
		byLine[line] = append(byLine[line], next[i])
	}
	for i, t := range batch {
		s := &steps[i]
		if s.verdict != inboxdb.Gone {
			s.verdict = verdicts[i]
		}
		if t.seed, t.admitted = seeds[i], s.verdict == inboxdb.Run; s.last {
			s.next = byLine[t.line]
		}
	}
	tx.seeded = true
	return nil
}

// resume takes a message's turn. It has no outcome if it is not this transaction's to handle.
func (r *run) resume(tx *transaction, t *task, s *resumption) (_ Outcome, err error) {
	if s.verdict == inboxdb.Undecided && s.undated && t.undecodable == nil {
		switch v, err := r.store.Review(tx, t.parked, newDating(&t.message, &t.event)); {
		case v == inboxdb.Forgotten:
			return Dead, err
		case v != inboxdb.Run:
			return "", err
		}
	}
	if s.verdict == inboxdb.Undecided {
		follow := 0
		if s.last {
			follow = t.follow
		}
		if s.verdict, s.next, err = r.store.Resume(tx, t.parked, follow); err != nil {
			return "", err
		}
	}
	switch {
	case s.verdict == inboxdb.Stale:
		return Stale, nil
	case s.verdict != inboxdb.Run:
		return "", nil
	case t.undecodable != nil:
		t.failure = undecodable(t.undecodable)
		return "", errUndecodable
	}
	return r.call(tx, t)
}

// unload frees the content of a parked message that waits again, unless its failure may yet be reported.
func (t *task) unload() {
	if t.parked != 0 && t.failure == nil && t.unavailable == nil && t.call == nil {
		t.message, t.event = Message{}, core.Event{}
	}
}
