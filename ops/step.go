package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/story"
)

// Step is one moment of a [Timeline].
type Step struct {
	At       time.Time `json:"at"`
	Database string    `json:"database"`
	// What is "enqueued", "received", "submitted", "moved", "operation", or a status in
	// lower case, such as "published", "failed", "succeeded" or "held". It is "waiting"
	// after a retry that has yet to be tried, and "omitted" for the middle of a long history.
	What string `json:"what"`
	// Detail is a sentence about it: the cause, the error, the blocker, the receipt.
	Detail string `json:"detail,omitempty"`
	// Operation is the number of the one that the step is, in its database.
	Operation int64 `json:"operation,omitempty"`
	// Event is the event as it is now.
	Event Event `json:"event"`
}

// stepsOf tells the story of each event of one database.
func stepsOf(tx *bounded.Tx, events []Event) ([]Step, error) {
	c, err := outboxdb.ReadCursors(tx)
	if err != nil {
		return nil, err
	}
	commands := map[[2]string]bool{}
	for _, e := range events {
		if e.Kind == Workflow {
			commands[[2]string{e.Route, e.ID}] = true
		}
	}
	// A command tells the story of the row that it travels as, and more.
	events = slices.DeleteFunc(events, func(e Event) bool { return e.Kind == Outbox && commands[[2]string{e.Route, e.ID}] })
	pasts, err := pastsOf(tx, events)
	var steps []Step
	for _, p := range pasts {
		steps = append(steps, p.tell(c)...)
	}
	return steps, err
}

type facts []string

func (f *facts) add(when bool, format string, args ...any) {
	if when {
		*f = append(*f, fmt.Sprintf(format, args...))
	}
}

func (f facts) String() string { return strings.Join(f, "; ") }

// tell returns the event's steps, from its beginning to its present state.
func (p past) tell(c outboxdb.Cursors) []Step {
	steps := []Step{p.event.firstStep()}
	latest := 0 // of those that have taken effect
	for _, s := range p.steps {
		if steps = append(steps, p.step(s, c)); !s.Waiting {
			latest = len(steps) - 1
		}
	}
	e, last := p.event, &steps[latest]
	if e.Status == StatusForgotten { // Its history has its arrivals and its ending.
		last.Detail = strings.TrimPrefix(last.Detail+"; it takes effect again when it next arrives", "; ")
		return steps[1:]
	}
	if e.Kind == Workflow && e.Status == StatusSucceeded && p.replayed() {
		// It succeeded once, and it is its row that a replay sends again.
		steps = append(steps, e.presentStep(c, false))
		e, last = p.row, &steps[latest]
	}
	present := e.presentStep(c, !slices.ContainsFunc(p.steps, story.Step.IsFailure))
	switch {
	case latest > 0 && last.What == present.What && p.steps[latest-1].IsFailure():
		last.Detail = strings.TrimSuffix(last.Detail+"; "+present.Detail, "; ")
		return steps
	case latest > 0 && last.Operation == 0 && p.awaits(replay.name):
		return steps // They have its ending already.
	case e.Status == StatusFailed && last.Operation != 0:
		present.What = "waiting"
	}
	if e.SettledAt == nil && e.UpdatedAt == nil {
		present.At = *cmp.Or(p.row.SettledAt, p.row.UpdatedAt, &present.At)
	}
	if e.SettledAt == nil && present.At.Before(last.At) {
		present.At = last.At
	}
	present.Event = p.event
	return append(steps, present)
}

func (p past) step(s story.Step, c outboxdb.Cursors) Step {
	step := Step{At: s.At, What: s.What, Event: p.event}
	var f facts
	switch {
	case s.What == story.Operation:
		step.Operation = s.Operation
		op, known := p.operation(s.Operation)
		f.add(known, "%s by %s: %s", op.Action, op.Actor, op.Reason)
		f.add(op.Scope.To != "", "from route %s to %s", op.Scope.Filter.Route, op.Scope.To)
		f.add(!known, "its record has been deleted")
		f.add(s.Waiting, "waits for a relay")
		route, _ := c.Route(p.event.Route)
		f.add(s.Waiting && op.Action == replay.name && !route.Served, "no relay serves the route")
	case s.What == story.Omitted:
		f.add(true, "%d steps are not kept", s.Count)
	case s.What == story.Moved:
		f.add(true, "to %s", stamp(s.Until))
	case s.IsFailure():
		f.add(s.Count > 1, "%d times, until %s", s.Count, stamp(s.Until))
		f.add(s.Varied, "with several errors, the last being %s", errorText(s.Code, s.Message))
		f.add(!s.Varied && s.Code+s.Message != "", "%s", errorText(s.Code, s.Message))
	}
	step.Detail = f.String()
	return step
}

func errorText(code, message string) string {
	if code == "" || message == "" || code == message {
		return cmp.Or(code, message)
	}
	return code + ": " + message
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
	return Step{At: e.CreatedAt, What: what, Detail: f.String(), Event: e}
}

// presentStep is the event's present state, and what it waits for if it has not ended.
// withError is for one whose failures are not told as steps.
func (e Event) presentStep(c outboxdb.Cursors, withError bool) Step {
	var f facts
	f.add(e.BlockedBy != "", "blocked by %s", e.BlockedBy)
	f.add(e.Status == StatusHeld && e.BlockedBy == "" && (e.Kind != Inbox || e.ErrorCode == ""), "waits its turn in a backlog")
	f.add(e.Status == StatusHeld && e.ErrorCode != "" && e.Kind == Inbox, "waits for the aggregate's version before %d", e.AggregateVersion)
	f.add(e.ProcessInstanceID != "", "process instance %s", e.ProcessInstanceID)
	f.add(e.Attempts > 1 || e.Attempts == 1 && e.SettledAt == nil, "attempts: %d", e.Attempts)
	// A deferral is no failure, and its reason is stored as the last error.
	f.add((withError || e.Status == StatusScheduled) && e.ErrorCode+e.ErrorMessage != "", "last error: %s", errorText(e.ErrorCode, e.ErrorMessage))
	if e.NextAttemptAt != nil {
		f.add(true, "due at %s", stamp(*e.NextAttemptAt))
	}
	if e.ExpiresAt != nil && (e.SettledAt == nil || e.Status == StatusExpired) {
		f.add(true, "not worth sending after %s", stamp(*e.ExpiresAt))
	}
	f.add(e.Duplicates > 0, "duplicates absorbed: %d", e.Duplicates)
	f.add(e.Conflicts > 0, "other messages under this id: %d", e.Conflicts)
	if route, known := c.Route(e.Route); known && e.SettledAt == nil && e.Status != StatusDiscarded {
		f.add(!route.Served, "no relay serves the route")
		f.add(route.Paused, "the route is paused")
		f.add(route.Outage != "", "the destination is unavailable: %s", route.Outage)
	}
	status := e.Status
	if status == StatusScheduled && e.Kind != Inbox && e.NextAttemptAt != nil && e.NextAttemptAt.Before(c.Now) {
		status = StatusPending // as it is counted
	}
	return Step{At: *cmp.Or(e.SettledAt, e.UpdatedAt, &c.Now), What: strings.ToLower(status), Detail: f.String(), Event: e}
}
