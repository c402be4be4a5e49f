package ops

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// An inbox batch holds a lock per key, from a table that the whole server shares.
var changeBatch = map[Kind]int{Outbox: 1000, Workflow: 1000, Inbox: 100}

// search returns a step's events, and where the next step begins, if there may be one.
type search func(*bounded.Tx, Filter, walk) (batch []Event, last *place, err error)

// searchAll is the search for whatever matches.
func searchAll(tx *bounded.Tx, f Filter, step walk) (batch []Event, last *place, err error) {
	if f.Kind == Inbox {
		batch, err = findInbox(tx, f, step)
	} else {
		batch, err = findOutbox(tx, f, step)
	}
	if len(batch) == step.limit {
		last = placeOf(batch[step.limit-1])
	}
	return batch, last, err
}

// next returns the job's next batch, and moves the job past it.
func (r *repair) next(tx *bounded.Tx, j *job, search search) ([]Event, error) {
	f := j.Filter
	if len(f.Statuses) == 0 {
		f.Statuses = slices.DeleteFunc(r.reach(f), func(status string) bool {
			return len(f.IDs) == 0 && slices.Contains(r.explicit, status)
		})
	}
	if j.Phase != onlyPhase {
		f.Statuses = slices.DeleteFunc(slices.Clone(f.Statuses), func(status string) bool { return (status == StatusHeld) != (j.Phase == heldPhase) })
	}
	if len(f.IDs) == 0 && !f.ByDelivery && (f.Until.IsZero() || f.Until.After(j.Started)) {
		f.Until = j.Started
	}
	step := walk{after: j.After, ascending: !r.releases, limit: changeBatch[f.Kind]}
	if r.parkedOnly && (j.unlisted || f.Kind == Inbox) {
		step.parkedBy = j.Started
	}
	batch, last, err := search(tx, f, step)
	switch {
	case last != nil:
		j.After = last
	case j.Phase == heldPhase:
		j.Phase, j.After = restPhase, nil
	default:
		j.Unfinished = false
	}
	if r.sparesForgotten(j.Filter) {
		batch = slices.DeleteFunc(batch, isForgotten)
	}
	if err == nil && r.name == "retry" && f.Kind != Inbox {
		batch, err = withoutDiscarded(tx, batch)
	}
	return slices.DeleteFunc(batch, func(e Event) bool {
		// A message that was finished after the count may have been forgotten once already.
		return r.skip != nil && r.skip(e) != "" || r.name == "forget" && e.SettledAt != nil && e.SettledAt.After(j.Started)
	}), err
}

// step carries out a job's next batch.
func (r *repair) step(tx *bounded.Tx, operation int64, j *job) error {
	if j.Filter.Kind != Inbox {
		if err := outboxdb.LockRequests(tx); err != nil {
			return err
		}
	}
	search := j.events.search
	if j.unlisted {
		search = searchAll
	}
	batch, err := r.next(tx, j, search)
	if err != nil {
		return err
	}
	if err := requireReach(tx, r.name, batch); err != nil {
		return err
	}
	changed, err := r.apply(tx, operation, j, batch)
	if err == nil && changed > 0 {
		j.name(batch)
		// The outbox's are noted as their requests are stored.
		if j.Filter.Kind == Inbox {
			err = inboxdb.NoteRepair(tx, inboxRefs(batch), operation)
		}
	}
	if j.Changed += changed; err == nil && !j.Unfinished && r.finish != nil {
		changed, err = r.finish(tx, j.Filter)
		j.Changed += changed
	}
	if err == nil && !j.Unfinished {
		err = outboxdb.DropSelection(tx, operation)
	}
	if err != nil {
		return err
	}
	return j.save(tx, operation)
}

// schedule returns when each of the job's next n events is due, by the database's clock.
func (j *job) schedule(tx *bounded.Tx, n int) ([]string, error) {
	now, err := tx.Now()
	if err != nil {
		return nil, err
	} else if now.After(j.Due) {
		j.Due = now
	}
	var interval time.Duration
	if j.Rate > 0 {
		interval = time.Duration(float64(time.Second) / j.Rate)
	}
	due := make([]string, n)
	for i := range due {
		due[i] = j.Due.UTC().Format(time.RFC3339Nano)
		j.Due = j.Due.Add(interval)
	}
	return due, nil
}
