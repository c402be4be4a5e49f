package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

const backfillAction = "backfill"

// Backfill asks for a route to be given the history that another still has.
type Backfill struct {
	// Route gets the copies, and need not be in use yet. Only its Name is required.
	// Given the writers' own route, its Match, Reshape and limits apply as at enqueue,
	// to the events as From stores them.
	//
	// Without a Topic or a Reshape, the copies go to the topic of the route's own
	// events, or if it has none, to its Name.
	Route core.Route
	// From names the route to copy from.
	From string
	// Filter narrows its events, and names no route. Only ids or their status
	// select the DISCARDED ones. Erased, cancelled and expired ones are never copied.
	Filter Filter
	// KeepTopics leaves each copy the topic that it has on From, for a route to another broker.
	KeepTopics bool
	Audit
	// Confirm is shown the count, with notes on what is left out or will arrive out of
	// order, and says whether to go on. Without it, the backfill fails with [ErrUnconfirmed].
	Confirm func(Result) bool
	// Progress is called after each batch, and with a note while the backfill waits.
	Progress func(Result)
}

// Backfill copies events to a route that lacks them, with the same ids. Each key's copies
// and the live events that the route has yet to send go out in the order that they were
// written. It takes in the events that writers add to From alone while it runs.
//
// No writer waits for it. It waits for the transactions that have enqueued and are open when
// it begins: without limit if the route is paused or has no relay, and otherwise for 5 seconds.
// Then it fails with [ErrRefused], and the route goes on sending.
//
// The route sends nothing until it has finished. If it is interrupted, make the same call
// again, or use [Client.Continue], which cannot apply a Match or a Reshape, or [Client.Abandon].
func (c *Client) Backfill(ctx context.Context, b Backfill) (Result, error) {
	result := Result{Action: backfillAction, DryRun: b.DryRun}
	run := backfiller{Client: c, result: &result, progress: b.Progress}
	j, err := b.job()
	if err == nil {
		run.shaper, err = newShaper(b)
	}
	if err == nil {
		err = run.countAndBegin(ctx, b, j)
	}
	if err == nil && result.Operation != 0 {
		err = run.finish(ctx)
	}
	return result, wrap(backfillAction, err)
}

func (b Backfill) job() (j job, err error) {
	name, f := b.Route.Name, b.Filter
	switch {
	case name == "" || b.From == "":
		return j, errorf(ErrInvalid, "name the route to fill, and the one to fill it from")
	case name == b.From:
		return j, errorf(ErrInvalid, "a route cannot be filled from itself; to send its events again, replay them")
	case f.Route != "" || f.Consumer != "" || cmp.Or(f.Kind, Outbox) != Outbox:
		return j, errorf(ErrInvalid, "the selection is among the events of %q, and names no route, consumer or other kind", b.From)
	case len(f.Scopes) > 0:
		return j, errScopes
	case b.KeepTopics && b.Route.Topic != "":
		return j, errorf(ErrInvalid, "the copies cannot both keep their topics and go to %q", b.Route.Topic)
	case b.Route.Formerly != "":
		return j, errRenaming(name, b.Route.Formerly)
	}
	if err := cmp.Or(text.CheckName("the route's name", name, 255), text.CheckName("the topic", b.Route.Topic, 255)); err != nil {
		return j, errorf(ErrInvalid, "%v", err)
	}
	f.Route = b.From
	if f, err = f.clean(); err != nil {
		return j, err
	}
	state := &backfilling{Stage: holding, Shaped: b.shaped(), KeepTopics: b.KeepTopics}
	return job{Scope: Scope{Filter: f, To: name, ToTopic: b.Route.Topic, Unfinished: true}, Backfill: state}, b.validate()
}

func (b Backfill) shaped() bool {
	r := b.Route
	return r.Match != nil || r.Reshape != nil || r.MaxPayload != 0 || r.Transport != nil
}

func errRenaming(route, former string) error {
	return errorf(ErrRefused, "%q is taking over from its former name %q, whose events it would double or overtake; finish that rename first", route, former)
}

// countAndBegin counts a backfill, has it confirmed and records it, unless it is already under way.
func (b *backfiller) countAndBegin(ctx context.Context, asked Backfill, j job) error {
	err := b.db.Read(ctx, func(tx *bounded.Tx) error {
		if err := b.join(tx, j); err != nil || b.result.Operation != 0 {
			return err
		}
		return cmp.Or(b.checkRoutes(tx, j), b.chooseTopic(tx, &j, asked.Route.Reshape != nil), requireIDs(tx, j.Filter))
	})
	if err != nil || b.result.Operation != 0 {
		return b.db.Schema.Explain(err)
	}
	general := len(b.result.Notes)
	forecast, err := b.count(ctx, j)
	b.result.Notes = append(b.result.Notes, forecast...)
	switch {
	case err != nil:
		return err
	case b.result.Matched == 0:
		b.result.Notes = b.result.Notes[general:]
		return nil
	case asked.DryRun:
		return nil
	case asked.Confirm == nil || !asked.Confirm(*b.result):
		return errorf(ErrUnconfirmed, "the selection of %d was not confirmed, so nothing has changed", b.result.Matched)
	}
	b.result.Notes = b.result.Notes[:len(b.result.Notes)-len(forecast)]
	j.Matched, j.Backfill.Counted = b.result.Matched, b.result.Matched
	if err := b.awaitOldWriters(ctx, j.To); err != nil {
		return err
	}
	var id int64
	err = b.write(ctx, func(tx *bounded.Tx) (err error) {
		if err := outboxdb.ExcludeRepairs(tx); err != nil {
			return err
		}
		if err := b.join(tx, j); err != nil || b.result.Operation != 0 {
			return err
		}
		if err := requireRelayed(tx, backfillAction, j.To); err != nil {
			return err
		}
		if id, err = asked.record(tx, backfillAction, j); err != nil {
			return err
		}
		return j.held(id).Begin(tx)
	})
	if err == nil {
		b.result.Operation = cmp.Or(b.result.Operation, id)
	}
	return err
}

// join takes up the route's unfinished backfill if it is the same as j, and refuses another.
// Nor may one copy from a route that another is filling, since it would miss events.
func (b *backfiller) join(tx *bounded.Tx, j job) error {
	all, err := outboxdb.Backfills(tx)
	i := slices.IndexFunc(all, func(o outboxdb.Backfill) bool { return o.Route == j.To || o.Route == j.Filter.Route || o.From == j.To })
	if i < 0 {
		return err
	}
	held := all[i]
	if held.Route != j.To {
		return errHeld(held)
	}
	_, other, err := readJob(tx, held.Operation)
	if err != nil {
		return err
	}
	if j.Backfill.Shaped { // Only code can finish it, whose times may have moved on.
		j.Filter.Since, j.Filter.Until = other.Filter.Since, other.Filter.Until
	}
	terms := func(j job) string {
		text, _ := json.Marshal([]any{j.Filter, cmp.Or(j.ToTopic, other.ToTopic), j.Backfill.Shaped, j.Backfill.KeepTopics, j.Abandoned}) // These always encode.
		return string(text)
	}
	if b.result.DryRun || terms(j) != terms(other) {
		return errHeld(held)
	}
	b.result.Operation = held.Operation
	b.result.Notes = []string{fmt.Sprintf("This went on with operation %d, which was unfinished, as it was selected then.", held.Operation)}
	return nil
}

// checkRoutes refuses those that a backfill cannot work with, and notes what is doubtful.
func (b *backfiller) checkRoutes(tx *bounded.Tx, j job) error {
	c, err := outboxdb.ReadCursors(tx)
	if err != nil {
		return err
	}
	from, known := c.Route(j.Filter.Route)
	if !known {
		return unknown("route", j.Filter.Route, c.Names())
	}
	_, known = c.Route(j.To)
	for _, r := range c.Routes {
		switch {
		case r.Successor == j.To:
			return errRenaming(j.To, r.Name)
		case r.Name == j.To && r.Successor != "":
			return errorf(ErrRefused, "%q is the former name of %q", j.To, r.Successor)
		case !known && lettersOf(r.Name) == lettersOf(j.To):
			return errorf(ErrNotFound, "there is no route %q; did you mean %q?", j.To, r.Name)
		}
	}
	for _, route := range []string{from.Name, j.To} {
		if commands, err := outboxdb.HasCommands(tx, route); err != nil {
			return err
		} else if commands {
			return errorf(ErrRefused, "%q carries workflow commands, each of which belongs to one route and is carried out once", route)
		}
	}
	if !known {
		b.notef("There was no route %q, only %s. If the name is wrong, undo the backfill with: %s",
			j.To, quoted(c.Names()), b.Command("route", "retire", "--discard", "--reason", "WHY", "--", j.To))
	}
	if from.Successor != "" {
		b.notef("The later events of %q are under its new name %q, which needs a backfill of its own.", from.Name, from.Successor)
	}
	return requireRelayed(tx, backfillAction, j.To)
}

// lettersOf leaves out what tells a slip of the hand from the name that was meant.
func lettersOf(name string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return unicode.ToLower(r)
		}
		return -1
	}, name)
}

// chooseTopic never defaults to the old route's, whose readers would get everything again.
func (b *backfiller) chooseTopic(tx *bounded.Tx, j *job, reshaped bool) error {
	topics, err := outboxdb.Topics(tx, j.To)
	switch {
	case err != nil:
		return err
	case j.Backfill.KeepTopics:
		b.notef("The copies keep the topics that they have on %q.", j.Filter.Route)
		return nil
	case reshaped:
		j.ToTopic = cmp.Or(j.ToTopic, j.To)
		return nil
	case j.ToTopic == "" && len(topics) > 1:
		return errorf(ErrRefused, "the events of %q go to the topics %s; name one for the copies with --to-topic, or pass --keep-topics", j.To, quoted(topics))
	case j.ToTopic == "" && len(topics) == 0:
		j.ToTopic = j.To
		b.notef("The copies go to the topic %q, the default for a route of that name; --to-topic names another.", j.ToTopic)
	case j.ToTopic == "" || len(topics) == 0 || slices.Contains(topics, j.ToTopic):
		j.ToTopic = cmp.Or(append([]string{j.ToTopic}, topics...)...)
		b.notef("The copies go to the topic %q.", j.ToTopic)
	default:
		b.notef("The copies go to the topic %q, though the events of %q go to %s.", j.ToTopic, j.To, quoted(topics))
	}
	return nil
}

// backfillOf returns the unfinished backfill that holds a route, or the zero one.
func backfillOf(tx *bounded.Tx, route string) (outboxdb.Backfill, error) {
	all, err := outboxdb.Backfills(tx)
	if i := slices.IndexFunc(all, func(b outboxdb.Backfill) bool { return b.Route == route }); i >= 0 {
		return all[i], nil
	}
	return outboxdb.Backfill{}, err
}

// requireNoBackfill refuses to take events from either route of an unfinished one.
func requireNoBackfill(tx *bounded.Tx, route string) error {
	all, err := outboxdb.Backfills(tx)
	if i := slices.IndexFunc(all, func(b outboxdb.Backfill) bool { return b.Route == route || b.From == route }); i >= 0 {
		return errHeld(all[i])
	}
	return err
}

// pauseBesideBackfill refuses to resume a route that one holds, and lets a pause outlast it.
func pauseBesideBackfill(tx *bounded.Tx, action, route string) error {
	held, err := backfillOf(tx, route)
	switch {
	case held.Operation == 0:
		return err
	case action == "pause":
		return held.Unpause(tx)
	}
	return errHeld(held)
}

func errHeld(b outboxdb.Backfill) error {
	return errorf(ErrRefused, "the backfill of %q from %q is unfinished; first run `postern operations continue %d`, or `postern operations abandon %[3]d`",
		b.Route, b.From, b.Operation)
}

// pointToBackfill fails a replay that found nothing on a route, if what it asks for is
// on another, from before this one's first event.
func (c *Client) pointToBackfill(ctx context.Context, f Filter, failure error) error {
	var elsewhere, own []Event
	route := f.Route
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		cursors, err := outboxdb.ReadCursors(tx)
		if _, known := cursors.Route(route); known {
			own, err = findOutbox(tx, Filter{Route: route}, walk{ascending: true, limit: 1})
		}
		if f.Route = ""; err == nil {
			elsewhere, err = findOutbox(tx, f, walk{ascending: true, limit: 1})
		}
		return err
	})
	if err != nil || len(elsewhere) == 0 || len(own) > 0 && (own[0].Position <= elsewhere[0].Position || own[0].ID == elsewhere[0].ID) {
		return failure // The replay has its answer, with or without a hint.
	}
	why := fmt.Sprintf("the route %q has sent no such event", route)
	if failure != nil {
		why = Message(failure)
	}
	return wrap(replay.name, errorf(ErrNotFound, "%s; a replay sends only a route's own events again. To give a new route the history of another, run: %s",
		why, c.Command("route", "backfill", "--from", elsewhere[0].Route, "--reason", "WHY", "--", route)))
}
