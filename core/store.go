package core

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txpipe"
	"github.com/postern/postern/internal/wire"
)

// Store is a [Tx] that keeps messages itself. Given one, [Writer.Enqueue] prepares
// the messages as always, and runs no SQL.
type Store interface {
	Tx
	// Record keeps all of the messages, or none and returns [ErrDuplicate].
	Record(messages []Message) error
	// Messages returns those that were kept, in order.
	Messages() []Message
}

// outbox is where a Writer's messages go.
type outbox struct{ table *outboxdb.Inserter }

func newOutbox(schema pg.Schema, routes []Route) outbox {
	formerly := map[string]string{}
	for _, r := range routes {
		if r.Formerly != "" {
			formerly[r.Name] = r.Formerly
		}
	}
	return outbox{outboxdb.NewInserter(schema, formerly)}
}

// add stores all of the messages or none.
func (o outbox) add(ctx context.Context, tx Tx, messages []Message) error {
	if len(messages) == 0 {
		return nil
	}
	if store, ok := tx.(Store); ok {
		return store.Record(messages)
	}
	stored, err := o.table.Insert(ctx, tx, appendRows(make([]outboxdb.NewRow, 0, 8), messages)) // A few stay on the stack.
	if stored {
		return nil
	}
	return notStored(err)
}

// addLater has the messages travel with the next statement of tx. Its errors name their call.
func (o outbox) addLater(ctx context.Context, tx *txpipe.Tx, messages []Message, c call) error {
	s, err := o.table.Deferred(tx, appendRows(nil, messages), func(err error) error { return c.failed(notStored(err)) })
	if err != nil {
		return c.failed(err)
	}
	return tx.Defer(ctx, s)
}

func appendRows(rows []outboxdb.NewRow, messages []Message) []outboxdb.NewRow {
	rows = slices.Grow(rows, len(messages))
	for i := range messages {
		m := &messages[i]
		rows = append(rows, outboxdb.RowFor(m.Route, m.Topic, (*wire.Event)(&m.Event)))
	}
	return rows
}

// notStored takes the error of an insert that stored nothing, which is nil for a duplicate.
func notStored(err error) error {
	switch refusal, refused := errors.AsType[*outboxdb.Refusal](err); {
	case err == nil:
		return fmt.Errorf("%w: its route already has that id, or that type at that aggregate version", ErrDuplicate)
	case !refused:
		return err
	case refusal.Route == "":
		return fmt.Errorf("%w for a route: %w", ErrInvalid, refusal)
	default:
		return invalidFor(refusal.Route, refusal)
	}
}

// has reports whether the route of m has a message with its id.
func (o outbox) has(ctx context.Context, tx Tx, m *Message) (bool, error) {
	if store, ok := tx.(Store); ok {
		return slices.ContainsFunc(store.Messages(), func(kept Message) bool { return kept.Route == m.Route && kept.ID == m.ID }), nil
	}
	return o.table.Has(ctx, tx, m.Route, m.ID)
}
