package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// shaper applies a route's code to stored events. The nil one leaves them as they are.
type shaper struct {
	writer *core.Writer
	topic  string
}

func newShaper(b Backfill) (*shaper, error) {
	if !b.shaped() {
		return nil, nil
	}
	s, route := new(shaper), b.Route
	route.Auxiliary, route.Reshape = false, func(m *core.Message) error {
		if m.Topic = s.topic; b.Route.Reshape == nil {
			return nil
		}
		return b.Route.Reshape(m)
	}
	var err error
	if s.writer, err = core.NewWriter(core.WriterConfig{Source: "backfill", Routes: []core.Route{route}}); err != nil {
		return nil, errorf(ErrInvalid, "%s", Message(err))
	}
	return s, nil
}

// shape returns the row to store for each source that is not omitted, and marks those that the route skips.
func (s *shaper) shape(tx *bounded.Tx, j job, sources []outboxdb.Source) (rows []outboxdb.NewRow, err error) {
	if s == nil {
		return nil, nil
	}
	pending := map[int64]*outboxdb.Source{}
	var positions []int64
	for i := range sources {
		if source := &sources[i]; !omitted(*source) {
			pending[source.Position], positions = source, append(positions, source.Position)
		}
	}
	err = outboxdb.ReadRows(tx, positions, func(row *outboxdb.Row) error {
		var e wire.Event
		if err := row.Fill(&e, slices.Clone(row.Payload)); err != nil {
			return errorf(ErrRefused, "event %q: %v", row.ID, err)
		}
		s.topic = cmp.Or(j.ToTopic, row.Topic)
		// The caller's context would give the events its trace and its cause.
		messages, err := s.writer.Prepare(context.Background(), core.Event(e))
		if errors.Is(err, core.ErrNoRoute) {
			return nil
		} else if err != nil {
			return fmt.Errorf("event %q: %w", row.ID, err)
		}
		m := &messages[0]
		rows, pending[row.Position].Key = append(rows, outboxdb.RowFor(m.Route, m.Topic, (*wire.Event)(&m.Event))), m.Key
		delete(pending, row.Position)
		return nil
	})
	for _, source := range pending {
		source.Standing = unmatched
	}
	return rows, err
}
