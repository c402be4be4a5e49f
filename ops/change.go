package ops

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/opsdb"
)

// An inbox batch holds a lock per key, from a table that the whole server shares.
var changeBatch = map[Kind]int{Outbox: 1000, Workflow: 1000, Inbox: 100}

// Change asks for a repair of the events that a filter selects. Events that
// arrive after they have been counted are left alone.
type Change struct {
	Filter Filter
	Audit
	// Confirm is shown the count of a change that names no ids, and says whether
	// to go on. Without it, such a change fails with [ErrUnconfirmed].
	Confirm func(Result) bool
	// Progress is called after each batch.
	Progress func(Result)
	// Rate is the most events per second that a retry or replay makes due.
	// The default is no limit.
	Rate float64
	// Anew, for [Client.Forget], gives the events that the handler enqueues new
	// ids, so that they are sent, and take effect, a second time.
	Anew bool
	// Wait is how long to wait for the relays to take up an outbox change. They
	// do so whether or not anyone waits.
	Wait time.Duration
}

// Result is the outcome of a change, or its progress so far.
type Result struct {
	Action string `json:"action"`
	// Operation is the id of the change's record, or zero if it has none.
	Operation int64 `json:"operation,omitempty"`
	DryRun    bool  `json:"dry_run"`
	Matched   int64 `json:"matched"`
	// Changed is less than Matched if events moved on meanwhile, or already
	// awaited the same repair.
	Changed int64 `json:"changed"`
	// Waiting counts the requests that no relay has taken up yet.
	Waiting int64 `json:"waiting"`
	// Samples are the ids of a few matched events.
	Samples []string `json:"sample_ids,omitempty"`
	// Notes say what else the operator should know.
	Notes []string `json:"notes,omitempty"`
}

// repair is one kind of change to a selection of events.
type repair struct {
	name string
	// statuses are those that it applies to. A filter with neither ids nor
	// statuses leaves out the explicit ones.
	statuses map[Kind][]string
	explicit []string
	// parkedOnly is for a repair that an outbox event must be parked for.
	parkedOnly bool
	// newestFirst keeps a repair from releasing events that it has yet to reach.
	newestFirst bool
	paced       bool
	// skip leaves out an event that the repair cannot apply to, and says why.
	skip func(Event) string
	// check may refuse the change, and counts what finish will change.
	check  func(*opsdb.Tx, Filter) (int64, error)
	apply  func(tx *opsdb.Tx, operation int64, j *job, batch []Event) (int64, error)
	finish func(*opsdb.Tx, Filter) (int64, error)
}

func (r *repair) validate(ch Change) (Filter, error) {
	f, err := ch.Filter.clean()
	if err != nil {
		return f, err
	}
	allowed := r.statuses[f.Kind]
	switch {
	case allowed == nil && f.Kind == Inbox && r.paced:
		return f, errorf(ErrInvalid, "the inbox keeps no finished message; have the consumer forget the event, then replay it from its outbox")
	case allowed == nil:
		return f, errorf(ErrInvalid, "%s does not apply to the %s", r.name, f.Kind)
	case f.empty():
		return f, errorf(ErrInvalid, "select some events: by id, route, consumer, status, type, aggregate, tenant or time")
	case ch.Anew && r.name != "forget":
		return f, errorf(ErrInvalid, "%s cannot send follow-ups anew; only forget can", r.name)
	case ch.Rate != 0 && !r.paced:
		return f, errorf(ErrInvalid, "%s takes no rate", r.name)
	case ch.Rate != 0 && (ch.Rate < 0.001 || ch.Rate > 1e9 || math.IsNaN(ch.Rate)):
		return f, errorf(ErrInvalid, "the rate is %v; it must be from 0.001 to 1e9 events per second", ch.Rate)
	}
	for _, status := range f.Statuses {
		if !slices.Contains(allowed, status) {
			return f, errorf(ErrInvalid, "%s applies to events that are %s, not %s", r.name, strings.Join(allowed, " or "), status)
		}
	}
	return f, ch.validate()
}

// next returns the job's next batch, and moves the job past it.
func (r *repair) next(tx *opsdb.Tx, j *job) ([]Event, error) {
	f := j.Filter
	if len(f.Statuses) == 0 {
		f.Statuses = slices.DeleteFunc(slices.Clone(r.statuses[f.Kind]), func(status string) bool {
			return len(f.IDs) == 0 && slices.Contains(r.explicit, status)
		})
	}
	if len(f.IDs) == 0 && (f.Until.IsZero() || f.Until.After(j.Started)) {
		f.Until = j.Started
	}
	step := walk{after: j.After, ascending: !r.newestFirst, limit: changeBatch[f.Kind]}
	if r.parkedOnly {
		step.parkedBy = j.Started
	}
	search := find
	if f.Kind == Workflow {
		search, f.Statuses = findOutbox, asOutbox(f.Statuses)
	}
	batch, err := search(tx, f, step)
	if j.Unfinished = len(batch) == step.limit; j.Unfinished {
		j.After = placeOf(batch[step.limit-1])
	}
	return slices.DeleteFunc(batch, func(e Event) bool { return r.skip != nil && r.skip(e) != "" }), err
}

func (c *Client) change(ctx context.Context, r *repair, ch Change) (Result, error) {
	result := Result{Action: r.name, DryRun: ch.DryRun}
	f, err := r.validate(ch)
	if err != nil {
		return result, wrap(r.name, err)
	}
	j := job{Scope: Scope{Filter: f, Rate: ch.Rate, Anew: ch.Anew, Unfinished: true}}
	if err := c.survey(ctx, r, &j, &result); err != nil || ch.DryRun || result.Matched == 0 {
		return result, wrap(r.name, err)
	}
	if len(f.IDs) == 0 && (ch.Confirm == nil || !ch.Confirm(result)) {
		return result, wrap(r.name, errorf(ErrUnconfirmed, "the selection of %d was not confirmed, so nothing has changed", result.Matched))
	}
	j.Matched = result.Matched
	err = c.db.Write(ctx, func(tx *opsdb.Tx) (err error) {
		result.Operation, err = ch.record(tx, r.name, j)
		return err
	})
	if err == nil {
		err = c.carryOut(ctx, &result, ch.Progress)
	}
	if err == nil && f.Kind != Inbox {
		err = c.await(ctx, &result, ch.Wait)
	}
	return result, wrap(r.name, err)
}

// survey counts what a job would change, and refuses ids that it cannot.
func (c *Client) survey(ctx context.Context, r *repair, j *job, result *Result) error {
	f := j.Filter
	err := c.db.Read(ctx, func(tx *opsdb.Tx) error {
		err := tx.Row(`SELECT clock_timestamp()`, nil).Scan(&j.Started)
		if err == nil && r.check != nil {
			result.Matched, err = r.check(tx, f)
		}
		if err != nil {
			return err
		}
		return requireIDs(tx, f)
	})
	var named []Event
	owners := map[string]bool{}
	for trial := *j; trial.Unfinished && err == nil; {
		err = c.db.Read(ctx, func(tx *opsdb.Tx) error {
			batch, err := r.next(tx, &trial)
			result.Matched += int64(len(batch))
			result.Samples = append(result.Samples, idsOf(batch[:min(len(batch), 5-len(result.Samples))])...)
			for _, e := range batch {
				owners[e.Owner()] = true
			}
			if len(f.IDs) > 0 {
				named = append(named, batch...)
			}
			return err
		})
	}
	if err != nil {
		return err
	}
	return c.db.Read(ctx, func(tx *opsdb.Tx) (err error) {
		if missed := without(f.IDs, named); len(missed) > 0 {
			return r.refusal(tx, f, missed[0])
		}
		if r.paced || r.parkedOnly {
			result.Notes, err = obstacles(tx, f.Kind, owners)
		}
		return err
	})
}

// refusal says why the repair does not apply to an event that exists.
func (r *repair) refusal(tx *opsdb.Tx, f Filter, id string) error {
	events, err := find(tx, Filter{Kind: f.Kind, Route: f.Route, Consumer: f.Consumer, IDs: []string{id}}, walk{limit: 1})
	if err != nil || len(events) == 0 {
		return errors.Join(err, errorf(ErrNotFound, "event %q has just been removed", id))
	}
	e, allowed := events[0], r.statuses[f.Kind]
	why := "it does not match the rest of the selection, or no relay has read it yet"
	switch {
	case !slices.Contains(allowed, e.Status):
		why = r.name + " applies to events that are " + strings.Join(allowed, " or ")
		if e.BlockedBy != "" {
			why += fmt.Sprintf("; this one waits for %q", e.BlockedBy)
		}
	case r.skip != nil && r.skip(e) != "":
		why = r.skip(e)
	}
	return errorf(ErrRefused, "event %q of %q is %s: %s", id, e.Owner(), e.Status, why)
}

// obstacles says what would keep a change from taking effect soon.
func obstacles(tx *opsdb.Tx, kind Kind, owners map[string]bool) (notes []string, err error) {
	c, err := readCursors(tx)
	if err != nil {
		return nil, err
	}
	if kind == Inbox {
		return consumerObstacles(tx, owners)
	}
	for _, r := range c.routes {
		switch {
		case !owners[r.Name]:
		case !r.Served:
			notes = append(notes, fmt.Sprintf("No relay serves the route %q; the change waits until one does.", r.Name))
		case r.Paused:
			notes = append(notes, fmt.Sprintf("The route %q is paused; nothing is sent until it is resumed.", r.Name))
		}
	}
	return notes, nil
}

// carryOut runs an operation's batches. Each locks the record and stores its
// progress there, so an interruption or a second caller repeats nothing.
func (c *Client) carryOut(ctx context.Context, result *Result, progress func(Result)) error {
	for j := (job{Scope: Scope{Unfinished: true}}); j.Unfinished; {
		err := c.db.Retry(ctx, func(tx *opsdb.Tx) error {
			j = job{}
			err := tx.Row(`SELECT action, detail FROM @schema@.operation WHERE id = @id FOR NO KEY UPDATE`,
				opsdb.Args{"id": result.Operation}).Scan(&result.Action, &j)
			if errors.Is(err, sql.ErrNoRows) {
				return errorf(ErrNotFound, "there is no operation %d; `postern operations` lists them", result.Operation)
			}
			r := repairs[result.Action]
			if err != nil || !j.Unfinished || r == nil {
				j.Unfinished = false
				return err
			}
			batch, err := r.next(tx, &j)
			if err != nil {
				return err
			}
			changed, err := r.apply(tx, result.Operation, &j, batch)
			if j.Changed += changed; err == nil && !j.Unfinished && r.finish != nil {
				changed, err = r.finish(tx, j.Filter)
				j.Changed += changed
			}
			if err != nil {
				return err
			}
			return j.save(tx, result.Operation)
		})
		if errors.Is(err, ErrNotFound) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w; to finish the work, run: postern operations continue %d", err, result.Operation)
		}
		result.Matched, result.Changed = j.Matched, j.Changed
		if progress != nil {
			progress(*result)
		}
	}
	return nil
}

// await counts the operation's requests until none is left on a served route.
func (c *Client) await(ctx context.Context, result *Result, wait time.Duration) error {
	for deadline := time.Now().Add(wait); ; {
		var soon int64
		err := c.db.Read(ctx, func(tx *opsdb.Tx) error {
			cursors, err := readCursors(tx)
			if err != nil {
				return err
			}
			cursors.routes = slices.DeleteFunc(cursors.routes, func(r Route) bool { return !r.Served })
			return tx.Row(`SELECT count(*), count(*) FILTER (WHERE route = ANY(@served::text[]))
				FROM @schema@.outbox_request WHERE operation_id = @id`,
				opsdb.Args{"id": result.Operation, "served": cursors.names()}).Scan(&result.Waiting, &soon)
		})
		if err != nil {
			return fmt.Errorf("the change is recorded as operation %d, but its progress is unknown: %w", result.Operation, err)
		}
		if soon == 0 || !time.Now().Before(deadline) {
			return nil
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Continue finishes an operation that was interrupted, from where it stopped.
// It does nothing to a finished one. progress may be nil.
func (c *Client) Continue(ctx context.Context, operation int64, progress func(Result)) (Result, error) {
	result := Result{Operation: operation}
	err := c.carryOut(ctx, &result, progress)
	if err == nil {
		err = c.await(ctx, &result, 0)
	}
	return result, wrap("continue", err)
}
