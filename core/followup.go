package core

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/postern/postern/internal/cause"
)

// followUps are the events of one call that take their ids from a handler's event.
type followUps struct {
	handler *cause.FollowUps
	// ids has an entry for each event, which is empty if it has its own.
	ids []string
	// rows are the indexes of their messages.
	rows []int
}

// newFollowUps takes all of a call's ids at once, and never gives them back. Were
// a refusal to free its ids, the events after it would get other ids whenever a
// later run was not refused.
func newFollowUps(ctx context.Context, source string, events []Event) followUps {
	f := followUps{handler: cause.Handling(ctx)}
	if f.handler == nil {
		return f
	}
	f.ids = make([]string, len(events))
	for i := range events {
		if events[i].ID == "" {
			f.ids[i] = f.handler.Next(source, events[i].Type)
		}
	}
	return f
}

// id returns the follow-up id of an event, or "".
func (f *followUps) id(event int) string {
	if f.handler == nil {
		return ""
	}
	return f.ids[event]
}

// routed notes that the messages from first on are an event's copies. One whose
// id Reshape has replaced is no follow-up; one whose id it has added to still is.
func (f *followUps) routed(event int, messages []Message, first int) {
	for row, id := first, f.id(event); id != "" && row < len(messages); row++ {
		if strings.Contains(messages[row].ID, id) {
			f.rows = append(f.rows, row)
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
	var skipped []Message
	for _, row := range f.rows {
		m := &messages[row]
		switch known, err := w.outbox.has(ctx, tx, m); {
		case err != nil:
			return err
		case !known:
		case slices.ContainsFunc(w.routes, func(r Route) bool { return r.Name == m.Route && r.Idempotent }):
			m.ID, m.AggregateVersion = NewID(), 0 // The earlier copy has both.
		default:
			skipped = append(skipped, *m)
			m.Route = ""
		}
	}
	if err := w.outbox.add(ctx, tx, slices.DeleteFunc(messages, func(m Message) bool { return m.Route == "" })); err != nil {
		return err
	}
	for _, m := range skipped {
		f.handler.Skipped(m.Route, m.ID, m.Type)
	}
	return nil
}
