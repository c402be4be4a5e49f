package inbox

import (
	"context"
	"slices"

	"github.com/postern/postern/internal/inboxdb"
)

// hold parks messages as HELD, in order and in one transaction.
func (r *run) hold(ctx context.Context, tasks []*task) (err error) {
	arrivals, contents := make([]*inboxdb.Arrival, len(tasks)), make([]inboxdb.Content, len(tasks))
	for i, t := range tasks {
		arrivals[i] = &t.arrival
		if contents[i], err = t.content(); err != nil {
			return err
		}
	}
	outcomes := make([]Outcome, len(tasks))
	err = r.inTx(ctx, func(tx *transaction) error {
		verdicts, err := r.store.Hold(tx, arrivals, contents)
		for i := 0; i < len(tasks) && err == nil; i++ {
			t, v := tasks[i], verdicts[i]
			switch t.first = v == inboxdb.First; v {
			case inboxdb.Undecided:
				outcomes[i], err = r.park(tx, t, held)
			case inboxdb.First, inboxdb.Parked:
				outcomes[i], err = Held, r.checkAlias(tx, t, v)
			default:
				outcomes[i], err = r.applyOne(tx, t, v)
			}
		}
		return err
	})
	if err != nil {
		return err
	}
	for i, t := range tasks {
		r.settle(ctx, t, outcomes[i], nil)
	}
	if slices.ContainsFunc(tasks, func(t *task) bool { return t.first && r.caller.wants(t.laneID()) }) {
		r.pollNow.Send()
	}
	return nil
}
