package ops

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// count finds what a job would change, and refuses ids that it cannot. If an id
// names several events, ambiguity says so.
func (c *Client) count(ctx context.Context, r *repair, j *job, result *Result) (ambiguity string, err error) {
	f := j.Filter
	err = c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		if j.Started.IsZero() {
			j.Started, err = tx.Now()
		}
		if err == nil && r.check != nil {
			result.Matched, err = r.check(tx, f)
		}
		if err != nil {
			return err
		}
		return requireIDs(tx, f)
	})
	var named []Event
	var due int
	owners := map[string]bool{}
	for trial := *j; trial.Unfinished && err == nil; {
		err = c.db.Read(ctx, func(tx *bounded.Tx) error {
			batch, err := r.next(tx, &trial, searchAll)
			if err != nil {
				return err
			}
			if err := result.sample(tx, batch); err != nil {
				return err
			}
			for _, e := range batch {
				if e.Kind != Inbox && e.Status == StatusScheduled && e.NextAttemptAt != nil && !e.NextAttemptAt.After(j.Started) {
					due++
				}
				owners[e.Owner()], j.events = true, append(j.events, memberOf(e))
			}
			if len(f.IDs) > 0 {
				named = append(named, batch...)
			}
			return requireReach(tx, r.name, batch)
		})
	}
	if err != nil {
		return "", err
	}
	slices.Sort(j.events)
	j.events = slices.Compact(j.events)
	result.Matched += int64(len(j.events))
	err = c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		if missed := without(f.IDs, named); len(missed) > 0 {
			return r.refusal(tx, f, missed[0])
		}
		if r.paced || r.parkedOnly {
			result.Notes, err = obstacles(tx, f.Kind, owners)
		}
		var notes []string
		if err == nil && r.notes != nil {
			notes, err = r.notes(tx, f)
		} else if err == nil {
			notes, err = r.forgottenNotes(tx, f)
		}
		result.Notes = append(result.Notes, notes...)
		return err
	})
	if due > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("This takes in %d that have fallen due, such as replays, which status and search show as pending.", due))
	}
	if ambiguity = firstAmbiguity(named); ambiguity != "" {
		result.Notes = append(result.Notes, "The "+ambiguity+".")
	}
	return ambiguity, err
}

// sample adds a batch's first events to the samples, until there are five.
func (r *Result) sample(tx *bounded.Tx, batch []Event) (err error) {
	for _, e := range batch[:min(len(batch), 5-len(r.Samples))] {
		example := Example{Event: e}
		if example.ErrorMessage = ""; e.Kind == Inbox {
			example.Behind, err = inboxdb.Behind(tx, e.inboxRef())
		} else {
			example.Behind, err = outboxdb.Behind(tx, e.Position)
		}
		if err != nil {
			return err
		}
		r.Samples, r.Examples = append(r.Samples, e.ID), append(r.Examples, example)
	}
	return nil
}

// firstAmbiguity describes the first id that several of the events have.
func firstAmbiguity(events []Event) string {
	byID := map[string][]Event{}
	for _, e := range events {
		byID[e.ID] = append(byID[e.ID], e)
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		var owners, sources []string
		for _, e := range byID[id] {
			owners, sources = append(owners, e.Owner()), append(sources, e.Source)
		}
		what, names := "route", distinct(owners)
		if byID[id][0].Kind == Inbox {
			what = "consumer"
		}
		if len(names) == 1 {
			what, names = "source", distinct(sources)
		}
		if len(names) > 1 {
			return fmt.Sprintf("id %q names events of the %ss %s; select a %[2]s to change only one", id, what, quoted(names))
		}
	}
	return ""
}

// refusal says why the repair does not apply to an event that exists.
func (r *repair) refusal(tx *bounded.Tx, f Filter, id string) error {
	events, err := find(tx, Filter{Kind: f.Kind, Route: f.Route, Consumer: f.Consumer, IDs: []string{id}}, walk{limit: 1})
	if err != nil || len(events) == 0 {
		return errors.Join(err, errorf(ErrNotFound, "event %q has just been removed", id))
	}
	e, allowed := events[0], r.reach(f)
	var requests []Request
	if e.Kind == Workflow { // A command has no position, but the row that it travels as does.
		events, err = findOutbox(tx, Filter{Route: e.Route, IDs: []string{id}}, walk{limit: 1})
	}
	if err == nil && len(events) > 0 {
		requests, err = waitingRequests(tx, positionsOf(events)...)
	}
	if err != nil {
		return err
	}
	waiting := map[string]int64{}
	for _, request := range requests {
		waiting[request.Action] = request.Operation
	}
	why := "it does not match the rest of the selection"
	switch {
	case waiting[discard.name] != 0:
		why = fmt.Sprintf("operation %d has discarded it; once a relay has taken that up, it can be replayed", waiting[discard.name])
	case waiting[replay.name] != 0 && !slices.Contains(allowed, e.Status):
		why = fmt.Sprintf("its replay, by operation %d, waits for a relay, and cannot be changed until one has taken it up", waiting[replay.name])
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
func obstacles(tx *bounded.Tx, kind Kind, owners map[string]bool) (notes []string, err error) {
	if kind == Inbox {
		return consumerObstacles(tx, owners)
	}
	c, err := outboxdb.ReadCursors(tx)
	for _, r := range c.Routes {
		changed := owners[r.Name]
		if successor, known := c.Route(r.Successor); known {
			r = successor
		}
		switch {
		case !changed:
		case !r.Served && r.Retired:
			notes = append(notes, fmt.Sprintf("The route %q is retired; nothing is sent until `postern route rename` gives its events to another.", r.Name))
		case !r.Served:
			notes = append(notes, fmt.Sprintf("No relay serves the route %q; the change waits until one does.", r.Name))
		case r.Paused:
			notes = append(notes, fmt.Sprintf("The route %q is paused; nothing is sent until it is resumed.", r.Name))
		}
	}
	return notes, err
}
