package watermill

import (
	"context"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

// enqueueCopies follows a call that met a duplicate. Watermill lets one message go
// to several topics, but a route stores an id once. So each message that its route
// has for another topic is stored as a copy, which the relay sends with the real
// id. A repeat on one topic is still a duplicate, of the first or of its copy.
func (o *Outbox) enqueueCopies(ctx context.Context, tx core.Tx, topic string, events []core.Event) error {
	writer, err := newWriter(o.config.Writer, func(route *core.Route, m *core.Message) error {
		own := m.Topic
		if route.Auxiliary { // Its one topic serves all, so any earlier row is another's.
			own = ""
		}
		elsewhere, err := o.enqueuedElsewhere(ctx, tx, route, m, own)
		switch {
		case !elsewhere:
		case route.Auxiliary && wire.IsEnvelope(m.ContentType): // It names itself, and the route has it.
			return core.ErrSkip
		case route.Auxiliary:
			m.ID, m.AggregateVersion = wire.CopyID(m.ID, topic), 0
		default:
			if m.Headers == nil {
				m.Headers = map[string]string{}
			}
			wire.MarkCopy(m.Topic, &m.ID, &m.AggregateVersion, m.Headers)
		}
		return err
	})
	if err != nil {
		return err
	}
	return writer.Enqueue(ctx, tx, events...)
}

func (o *Outbox) enqueuedElsewhere(ctx context.Context, tx core.Tx, route *core.Route, m *core.Message, topic string) (bool, error) {
	if store, ok := tx.(core.Store); ok {
		stored := store.Messages()
		first := slices.IndexFunc(stored, func(s core.Message) bool { return s.Route == m.Route && s.ID == m.ID })
		return first >= 0 && stored[first].Topic != topic, nil
	}
	return o.rows.HasElsewhere(ctx, tx, m.Route, route.Formerly, m.ID, topic)
}
