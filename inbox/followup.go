package inbox

import (
	"strings"

	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/pg"
)

// causeNeeded is the SQLSTATE with which follow_up_id refuses to work in a batch.
const causeNeeded = "P0004"

func (t *task) root() cause.Root {
	e := &t.event
	return cause.RootOf(cause.Event{Source: e.Source, ID: e.ID, OccurredAt: e.OccurredAt}, e.CausationID != "")
}

// seed finds the seed of a message that was, or was to be, parked. Admission gives the others theirs.
func (r *run) seed(tx *transaction, t *task) (err error) {
	if !tx.seeded {
		t.seed, err = r.store.Seed(tx, t.arrival.Name, t.root().String())
	}
	return err
}

// followUps prepares the ids of what one run of the handler enqueues.
func (r *run) followUps(t *task) *cause.FollowUps {
	return &cause.FollowUps{Seed: t.seed, Of: t.root, Skipped: func(route, id, eventType string) {
		r.logger(t).Warn("inbox handler's follow-up is not enqueued, because the outbox has it from an earlier handling of this event",
			"route", route, "follow_up_id", id, "follow_up_type", eventType)
	}}
}

// stopBatching reports whether a batch failed because SQL enqueued a follow-up in
// it, and if so gives each message from now on a transaction of its own. Nothing
// else tells a deferred trigger which message it follows.
func (r *run) stopBatching(batch []*task, err error) bool {
	if len(batch) == 1 || pg.SQLState(err) != causeNeeded || !strings.Contains(err.Error(), "postern: enqueue") {
		return false
	}
	if !r.unbatched.Swap(true) {
		r.cfg.Logger.Warn("inbox stops batching, because the handler calls the SQL function enqueue without an id; " +
			"to keep batches, pass one, or enqueue from Go")
	}
	isolate(batch)
	return true
}
