package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/postern/postern/internal/cause"
)

var errNoCause = fmt.Errorf("%w: a batch handler must say which one of its events this follows from, so that its id is the same in any batch; "+
	"set CausationID, enqueue under core.CausedBy, or give it an ID", ErrInvalid)

// followUps are the events of one call that take their ids from a handler's event.
type followUps struct {
	// events has an entry for each event of a handler's call.
	events []followUp
	batch  cause.Batch
	// rows are their messages.
	rows []followUpRow
}

type followUp struct {
	handler *cause.FollowUps
	// id is empty if the event has its own, or no handler.
	id string
	// named is the context that its CausationID stands for, in a batch handler.
	named context.Context
}

type followUpRow struct {
	index   int
	handler *cause.FollowUps
}

// newFollowUps takes all of a call's ids at once, and never gives them back. Were
// a refusal to free its ids, the events after it would get other ids whenever a
// later run was not refused.
func newFollowUps(ctx context.Context, source string, events []Event) followUps {
	f, handler := followUps{batch: cause.BatchOf(ctx)}, cause.Handling(ctx)
	if handler == nil && f.batch == nil {
		return f
	}
	byCausationID := f.batch != nil && cause.From(ctx).ID == ""
	f.events = make([]followUp, len(events))
	for i := range events {
		e, u := &events[i], &f.events[i]
		if u.handler = handler; byCausationID {
			if named, ok := f.batch.CausedBy(ctx, e.CausationID); ok {
				u.named, u.handler = named, cause.Handling(named) //nolint:fatcontext // Each is made from ctx, for one event.
			}
		}
		if e.ID == "" && u.handler != nil {
			u.id = u.handler.Next(source, e.Type)
		}
	}
	return f
}

// name gives the call's event i its follow-up id, if it needs one, and returns the
// context that it inherits from.
func (f *followUps) name(ctx context.Context, i int, e *Event) (context.Context, error) {
	if f.events == nil {
		return ctx, nil
	}
	u := &f.events[i]
	if e.ID = cmp.Or(e.ID, u.id); e.ID == "" {
		return nil, errNoCause
	}
	if u.named == nil {
		return ctx, nil
	}
	e.CausationID = "" // It is inherited, unless it is a foreign id that cannot be stored.
	return u.named, nil
}

// routed notes that the messages from first on are an event's copies. One whose
// id Reshape has replaced is no follow-up; one whose id it has added to still is.
func (f *followUps) routed(event int, messages []Message, first int) {
	if f.events == nil {
		return
	}
	for row, u := first, &f.events[event]; u.id != "" && row < len(messages); row++ {
		if strings.Contains(messages[row].ID, u.id) {
			f.rows = append(f.rows, followUpRow{row, u.handler})
		}
	}
}

// store stores all of the messages or none, apart from the follow-ups that their
// routes already have. It looks for those only once a duplicate has been met.
func (w *Writer) store(ctx context.Context, tx Tx, messages []Message, f followUps) error {
	err := w.outbox.add(ctx, tx, messages)
	if len(f.rows) == 0 || !errors.Is(err, ErrDuplicate) {
		return err
	}
	var reports []func()
	for _, row := range f.rows {
		m := &messages[row.index]
		switch known, err := w.outbox.has(ctx, tx, m); {
		case err != nil:
			return err
		case !known:
		case slices.ContainsFunc(w.routes, func(r Route) bool { return r.Name == m.Route && r.Idempotent }):
			m.ID, m.AggregateVersion = NewID(), 0 // The earlier copy has both.
		default:
			route, id, eventType := m.Route, m.ID, m.Type
			reports = append(reports, func() { row.handler.Skipped(route, id, eventType) })
			m.Route = ""
		}
	}
	if err := w.outbox.add(ctx, tx, slices.DeleteFunc(messages, func(m Message) bool { return m.Route == "" })); err != nil {
		return err
	}
	for _, report := range reports {
		report()
	}
	return nil
}
