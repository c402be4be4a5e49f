package ops

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Step is one moment of a [Timeline].
type Step struct {
	At       time.Time `json:"at"`
	Database string    `json:"database"`
	// What is "enqueued", "received", "submitted", "operation", or a status in
	// lower case, such as "published", "processed", "succeeded" or "held".
	What string `json:"what"`
	// Detail is a sentence about it: the cause, the error, the blocker, the receipt.
	Detail string `json:"detail,omitempty"`
	// Event is the event as it is now.
	Event Event `json:"event"`
}

// stepsOf tells the story of each event of one database.
func stepsOf(tx *bounded.Tx, events []Event) ([]Step, error) {
	c, err := outboxdb.ReadCursors(tx)
	if err != nil {
		return nil, err
	}
	history, err := operationsOn(tx, events)
	if err != nil {
		return nil, err
	}
	commands := map[[2]string]bool{}
	for _, e := range events {
		if e.Kind == Workflow {
			commands[[2]string{e.Route, e.ID}] = true
		}
	}
	var steps []Step
	for i, e := range events {
		if e.Kind == Outbox && commands[[2]string{e.Route, e.ID}] {
			continue // The command tells the same story, and more.
		}
		steps = append(steps, e.firstStep())
		for _, op := range history[i] {
			steps = append(steps, Step{At: op.At, What: "operation", Event: e,
				Detail: fmt.Sprintf("%s by %s: %s", op.Action, op.Actor, op.Reason)})
		}
		steps = append(steps, e.lastStep(c))
	}
	return steps, nil
}

type facts []string

func (f *facts) add(when bool, format string, args ...any) {
	if when {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

func (e Event) firstStep() Step {
	var f facts
	what := "enqueued"
	switch e.Kind {
	case Inbox:
		what = "received"
		f.add(e.Receipt != "", "from %s", e.Receipt)
	case Workflow:
		what = "submitted"
		f.add(true, "%s for %s", e.Topic, e.AggregateID)
	default:
		f.add(true, "for topic %s", e.Topic)
		f.add(e.Key != "", "key %s", e.Key)
	}
	f.add(e.CausationID != "", "caused by %s", e.CausationID)
	return Step{At: e.CreatedAt, What: what, Detail: strings.Join(f, "; "), Event: e}
}

// lastStep is the event's present state, and what it waits for if it has not ended.
func (e Event) lastStep(c outboxdb.Cursors) Step {
	var f facts
	f.add(e.BlockedBy != "", "blocked by %s", e.BlockedBy)
	f.add(e.Status == StatusHeld && e.BlockedBy == "" && (e.Kind != Inbox || e.ErrorCode == ""), "waits its turn in a backlog")
	f.add(e.Status == StatusHeld && e.ErrorCode != "" && e.Kind == Inbox, "waits for the version before %d", e.AggregateVersion)
	f.add(e.ProcessInstanceID != "", "process instance %s", e.ProcessInstanceID)
	f.add(e.Attempts > 1 || e.Attempts == 1 && e.SettledAt == nil, "attempts: %d", e.Attempts)
	f.add(e.ErrorCode+e.ErrorMessage != "", "last error: %s", strings.Trim(e.ErrorCode+": "+e.ErrorMessage, ": "))
	if e.NextAttemptAt != nil {
		f.add(true, "due at %s", stamp(*e.NextAttemptAt))
	}
	f.add(e.Duplicates > 0, "duplicates absorbed: %d", e.Duplicates)
	f.add(e.Conflicts > 0, "other messages under this id: %d", e.Conflicts)
	if route, known := c.Route(e.Route); known && e.SettledAt == nil && e.Status != StatusDiscarded {
		f.add(!route.Served, "no relay serves the route")
		f.add(route.Paused, "the route is paused")
		f.add(route.Outage != "", "the destination is unavailable: %s", route.Outage)
	}
	return Step{At: *cmp.Or(e.SettledAt, e.UpdatedAt, &c.Now), What: strings.ToLower(e.Status), Detail: strings.Join(f, "; "), Event: e}
}
