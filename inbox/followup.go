package inbox

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txpool"
)

// causeNeeded is the SQLSTATE with which follow_up_id refuses to work in a batch.
const causeNeeded = "P0004"

func (t *task) root() cause.Root {
	e := &t.event
	return cause.RootOf(cause.Event{Source: e.Source, ID: e.ID, OccurredAt: e.OccurredAt}, e.CausationID != "")
}

// withLineage makes a query call inbox_begin first, so that the call costs no
// round trip. [store.readLineage] takes its answer off the result.
func (s *store) withLineage(q *txpool.Query, batch []*task) *txpool.Query {
	n := len(q.Args)
	q.SQL = fmt.Sprintf(`SELECT %s($%d::text, $%d::text, $%d::text, $%d::text) || chr(10) || (%s)`, s.beginSQL, n+1, n+2, n+3, n+4, q.SQL)
	var root any
	if len(batch) == 1 {
		root = batch[0].root().String()
	}
	var names []noteName // Only a lineage needs them.
	if len(batch) == 1 || s.hasLineage.Load() {
		names = namesOf(batch)
	}
	sources, ids := nameArrays(names)
	q.Args = append(q.Args, s.consumer, sources, ids, root)
	return q
}

// readLineage notes the seed of each message's follow-up ids.
func (s *store) readLineage(tx *transaction, q *txpool.Query, batch []*task) error {
	var answer string
	answer, *q.Result, _ = strings.Cut(*q.Result, "\n")
	tx.seeded = true
	if answer == "" {
		for _, t := range batch {
			t.seed = q.Args[len(q.Args)-4].(string) // the name that was asked about
		}
		return nil
	}
	var lineage struct{ Seeds []string }
	if err := json.Unmarshal([]byte(answer), &lineage); err != nil {
		return err
	}
	if s.hasLineage.Store(true); len(lineage.Seeds) < len(batch) {
		return errRerun
	}
	for i, t := range batch {
		t.seed = lineage.Seeds[i]
	}
	return nil
}

// followUps prepares the ids of what one run of the handler enqueues.
func (r *run) followUps(tx *transaction, t *task) (*cause.FollowUps, error) {
	if !tx.seeded { // A message that was, or was to be, parked.
		alone := []*task{t}
		q := r.store.withLineage(&txpool.Query{SQL: `SELECT ''::text`, Result: new(string)}, alone)
		if err := tx.queryRow(q.SQL, q.Args...).Scan(q.Result); err != nil {
			return nil, err
		}
		if err := r.store.readLineage(tx, q, alone); err != nil {
			return nil, err
		}
	}
	return &cause.FollowUps{Seed: t.seed, Of: t.root, Skipped: func(route, id, eventType string) {
		r.logger(t).Warn("inbox handler's follow-up is not enqueued, because the outbox has it from an earlier handling of this event",
			"route", route, "follow_up_id", id, "follow_up_type", eventType)
	}}, nil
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
	for _, t := range batch {
		t.maxBatch = 1
	}
	return true
}
