package workflow

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
)

const differsSQL = `SELECT WHERE @schema@.command_differs($1::text, $2::text, $3::text, $4::text, $5::text, $6::bytea)`

// submission is a command's message, and the rest of its record.
type submission struct {
	core.Message
	name, dedupKey, sourceID string
}

// store stores a submission unless it is a repeat. differs means that it repeats one of
// this transaction and event with another payload.
func (w *Writer) store(ctx context.Context, tx core.Tx, s submission) (stored, differs bool, err error) {
	if store, ok := tx.(core.Store); ok {
		if err = store.Record([]core.Message{s.Message}); !errors.Is(err, core.ErrDuplicate) {
			return err == nil, false, err
		}
		return false, slices.ContainsFunc(store.Messages(), func(first core.Message) bool {
			return first.ID == s.ID && first.CausationID == s.CausationID && !bytes.Equal(first.Payload, s.Payload)
		}), nil
	}
	stored, err = w.submitter.Submit(ctx, tx, outboxdb.Submission{
		NewRow: outboxdb.NewRow{
			Route: s.Route, Topic: s.Topic, ID: s.ID, Source: s.Source, Type: s.Type, Key: s.Key, Tenant: s.Tenant,
			AggregateType: s.AggregateType, AggregateID: s.AggregateID, CorrelationID: s.CorrelationID, CausationID: s.CausationID,
			TraceParent: s.TraceParent, TraceState: s.TraceState, OccurredAt: s.OccurredAt, Payload: s.Payload,
		},
		Name: s.name, DedupKey: s.dedupKey, SourceEventID: s.sourceID, SpareID: core.NewID(),
	})
	if !stored && err == nil {
		differs, err = pg.Affects(ctx, tx, w.differsSQL, s.Type, s.Tenant, s.AggregateID, s.dedupKey, s.sourceID, s.Payload)
	}
	return stored, differs, w.schema.Explain(err)
}
