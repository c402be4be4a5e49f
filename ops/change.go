package ops

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Change asks for a repair of the events that a filter selects. It acts on those
// that were counted, and on no other that comes to match.
type Change struct {
	Filter Filter
	Audit
	// Confirm is shown the count of a change that names no ids, or an id that
	// several routes, consumers or sources have, and says whether to go on. Without
	// it or Shown, such a change fails with [ErrUnconfirmed].
	Confirm func(Result) bool
	// Shown confirms what a dry run counted, for a form that is posted later. The
	// change is made once, however often it is asked for. If other events match by
	// then, and the dry run was another Client's, it fails with [ErrUnconfirmed].
	Shown string
	// Progress is called after each batch.
	Progress func(Result)
	// Rate is the most events per second that a retry or replay makes due.
	// The default is no limit.
	Rate float64
	// Anew, for [Client.Forget], gives the events that the handler enqueues new
	// ids, so that they are sent, and take effect, a second time.
	Anew bool
	// Wait is how long to wait for the relays to take up an outbox change. They
	// do so whether or not anyone waits. A discard of events that a relay may be
	// about to send waits up to 30 s regardless, so that its count is true.
	Wait time.Duration
}

// Result is the outcome of a change, or its progress so far.
type Result struct {
	Action string `json:"action"`
	// Operation is the id of the change's record, or zero if it has none.
	Operation int64 `json:"operation,omitempty"`
	DryRun    bool  `json:"dry_run"`
	// Shown, after a dry run, stands for the events counted: see [Change.Shown].
	Shown string `json:"-"`
	// Repeat means that Operation made this same change after the events were
	// counted, so this call made none.
	Repeat  bool  `json:"repeat,omitempty"`
	Matched int64 `json:"matched"`
	// Changed is less than Matched if events moved on meanwhile, or already
	// awaited the same repair.
	Changed int64 `json:"changed"`
	// Waiting counts the requests that no relay has taken up yet.
	Waiting int64 `json:"waiting"`
	// Samples are the ids of a few matched events.
	Samples []string `json:"sample_ids,omitempty"`
	// Examples describe them, as they were when counted.
	Examples []Example `json:"examples,omitempty"`
	// Notes say what else the operator should know.
	Notes []string `json:"notes,omitempty"`
}

// Example is one of the events that a change selects, without its error's text.
type Example struct {
	Event
	// Behind counts the events that wait for it, in its key's line.
	Behind int64 `json:"behind"`
}

// repair is one kind of change to a selection of events.
type repair struct {
	name string
	// statuses are those that it applies to. A filter with neither ids nor
	// statuses leaves out the explicit ones.
	statuses map[Kind][]string
	explicit []string
	// byID are further statuses, which only a filter with ids selects.
	byID []string
	// parkedOnly is for a repair of events that are yet to be delivered or handled.
	parkedOnly bool
	// releases is for one that frees the events behind. It takes the HELD ones first,
	// and the newest first, so that it frees none that it has yet to reach.
	releases bool
	paced    bool
	// skip leaves out an event that the repair cannot apply to, and says why.
	skip func(Event) string
	// notes says what the change leaves out, if that is more than forgotten messages.
	notes func(*bounded.Tx, Filter) ([]string, error)
	// check may refuse the change, and counts what finish will change.
	check  func(*bounded.Tx, Filter) (int64, error)
	apply  func(tx *bounded.Tx, operation int64, j *job, batch []Event) (int64, error)
	finish func(*bounded.Tx, Filter) (int64, error)
	// verify fails a change that is finished and has not reached its goal.
	verify func(*bounded.Tx, Filter) error
}

// reach returns the statuses that the repair can take with a filter.
func (r *repair) reach(f Filter) []string {
	statuses := slices.Clone(r.statuses[f.Kind])
	for _, status := range r.byID {
		if len(f.IDs) > 0 && slices.Contains(f.Kind.Statuses(), status) {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

func (r *repair) validate(ch Change) (Filter, error) {
	f, err := ch.Filter.clean()
	if err != nil {
		return f, err
	}
	allowed := r.reach(f)
	switch {
	case allowed == nil && f.Kind == Inbox && r.paced:
		return f, errorf(ErrInvalid, "the inbox keeps no finished message; have the consumer forget the event, then replay it from its outbox")
	case allowed == nil:
		return f, errorf(ErrInvalid, "%s does not apply to the %s", r.name, f.Kind)
	case f.empty():
		return f, errorf(ErrInvalid, "select some events: by id, route, consumer, status, type, aggregate, tenant or time")
	case len(f.Scopes) > 0 && r.name != "erase":
		return f, errScopes
	case ch.Anew && r.name != "forget":
		return f, errorf(ErrInvalid, "%s cannot send follow-ups anew; only forget can", r.name)
	case ch.Rate != 0 && !r.paced:
		return f, errorf(ErrInvalid, "%s takes no rate", r.name)
	case ch.Rate != 0 && (ch.Rate < 0.001 || ch.Rate > 1e9 || math.IsNaN(ch.Rate)):
		return f, errorf(ErrInvalid, "the rate is %v; it must be from 0.001 to 1e9 events per second", ch.Rate)
	}
	for _, status := range f.Statuses {
		if slices.Contains(r.byID, status) && len(f.IDs) == 0 {
			return f, errorf(ErrInvalid, "%s takes an event that is %s only by its id; for the replays and delayed events among them, select SCHEDULED", r.name, status)
		} else if !slices.Contains(allowed, status) {
			return f, errorf(ErrInvalid, "%s applies to events that are %s, not %s", r.name, strings.Join(allowed, " or "), status)
		}
	}
	return f, ch.validate()
}

func (c *Client) change(ctx context.Context, r *repair, ch Change) (Result, error) {
	result := Result{Action: r.name, DryRun: ch.DryRun}
	f, err := r.validate(ch)
	if err != nil {
		return result, wrap(r.name, err)
	}
	j := job{Scope: Scope{Filter: f, Rate: ch.Rate, Anew: ch.Anew, Unfinished: true}}
	if takesHeld := slices.Contains(f.Statuses, StatusHeld); r.releases && (takesHeld && len(f.Statuses) > 1 || len(f.Statuses) == 0 && len(f.IDs) > 0) {
		j.Phase = heldPhase
	}
	if ch.Shown != "" && !ch.DryRun {
		err = c.beginShown(ctx, r, ch, &j, &result)
	} else {
		err = c.countAndBegin(ctx, r, ch, &j, &result)
	}
	if err != nil || result.Operation == 0 {
		return result, wrap(r.name, err)
	}
	err = c.carryOut(ctx, &result, j.events, ch.Progress)
	if err == nil && f.Kind != Inbox {
		err = c.await(ctx, &result, ch.Wait)
	}
	if err == nil && result.Repeat {
		err = c.explainRepeat(ctx, &result)
	} else if err == nil {
		result.explainShortfall()
	}
	return result, wrap(r.name, err)
}

func (r *Result) explainShortfall() {
	if r.Changed < r.Matched && repairs[r.Action] != nil {
		r.Notes = append(r.Notes, "The others had moved on since the count, or already awaited the same repair.")
	}
}

// countAndBegin counts a change's events, has them confirmed, and records it.
func (c *Client) countAndBegin(ctx context.Context, r *repair, ch Change, j *job, result *Result) error {
	ambiguity, err := c.count(ctx, r, j, result)
	if err != nil || result.Matched == 0 {
		return err
	}
	j.Digest = j.events.digest()
	switch {
	case ch.DryRun:
		c.dryRuns.add(j.Digest, j.events)
		result.Shown = j.shown()
		return nil
	case len(j.Filter.IDs) > 0 && ambiguity == "", ch.Confirm != nil && ch.Confirm(*result):
		return c.begin(ctx, r, ch, j, result)
	case ambiguity != "":
		return errorf(ErrUnconfirmed, "nothing has changed, because the %s", ambiguity)
	}
	return errorf(ErrUnconfirmed, "the selection of %d was not confirmed, so nothing has changed", result.Matched)
}

// beginShown records a change to the events that a dry run showed.
func (c *Client) beginShown(ctx context.Context, r *repair, ch Change, j *job, result *Result) (err error) {
	if j.Started, j.Digest, err = parseShown(ch.Shown); err != nil {
		return err
	}
	_, refusal := c.count(ctx, r, j, result)
	// This comes second, so that it finds any operation whose work the count saw.
	err = c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		result.Operation, err = outboxdb.OperationSince(tx, j.Started, r.name, j.Digest)
		return err
	})
	if result.Repeat = result.Operation != 0; err != nil || result.Repeat {
		j.events = nil
		return err
	} else if refusal != nil {
		return refusal
	}
	if j.events.digest() != j.Digest {
		shown := c.dryRuns.find(j.Digest)
		if !slices.ContainsFunc(j.events, shown.hasMember) {
			return errorf(ErrUnconfirmed, "the events that match are no longer those that were shown, so nothing has changed")
		}
		result.Matched += int64(len(shown) - len(j.events))
		j.events, result.Samples, result.Examples = shown, nil, nil
	}
	return c.begin(ctx, r, ch, j, result)
}

// begin records an operation with its events, unless another has got there first.
func (c *Client) begin(ctx context.Context, r *repair, ch Change, j *job, result *Result) error {
	j.Matched = result.Matched
	var id int64
	err := c.db.Write(ctx, func(tx *bounded.Tx) (err error) {
		// A repair with a finish reaches beyond its events, so they do not identify it.
		if r.finish == nil {
			_, err = tx.Exec(`SELECT pg_advisory_xact_lock(hashtextextended(@digest, 0))`, bounded.Args{"digest": j.Digest})
			if err == nil {
				id, err = outboxdb.OperationSince(tx, j.Started, r.name, j.Digest)
			}
			if result.Repeat = id != 0; err != nil || result.Repeat {
				return err
			}
		}
		if id, err = ch.record(tx, r.name, *j); err != nil {
			return err
		}
		return outboxdb.StoreSelection(tx, id, j.events.bytes())
	})
	if err == nil {
		result.Operation = id
	}
	return c.db.Schema.Explain(err)
}

func (c *Client) explainRepeat(ctx context.Context, result *Result) error {
	return c.db.Read(ctx, func(tx *bounded.Tx) error {
		op, j, err := readJob(tx, result.Operation)
		if err != nil {
			return err
		}
		result.Changed, result.Samples, result.Examples = 0, nil, nil
		result.Notes = slices.Insert(result.Notes, 0, fmt.Sprintf("Operation %d, by %s at %s, has already done this to %d of %d events, so it was not done again.",
			op.ID, op.Actor, stamp(op.At), j.Changed, j.Matched))
		return nil
	})
}
