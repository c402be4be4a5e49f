package workflow

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wake"
)

// A command that replaces a discarded one takes the spare id, $17.
const submitSQL = `SELECT @schema@.enqueue($2::text, $2::text, $4::text, $10::bytea, id => c.id, source => $11::text,
	partition_key => $12::text, tenant_id => $3::text, aggregate_type => '` + aggregateType + `', aggregate_id => $5::text,
	correlation_id => $9::text, causation_id => $13::text, traceparent => $14::text, tracestate => $15::text,
	occurred_at => $16::timestamptz)
FROM (SELECT CASE
	WHEN @schema@.record_command($1::text, ` + recordSQL + `) THEN $1
	WHEN @schema@.replace_command($17::text, ` + recordSQL + `) THEN $17
END AS id OFFSET 0) c WHERE c.id IS NOT NULL`

const recordSQL = `$2::text, nullif($3::text, ''), $4::text, $5::text, $6::text, $7::text, nullif($8::text, ''), nullif($9::text, '')`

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
	stored, err = pg.Affects(ctx, tx, w.submitSQL,
		s.ID, s.Route, s.Tenant, s.Type, s.AggregateID, s.name, s.dedupKey, s.sourceID,
		s.CorrelationID, s.Payload, s.Source, s.Key, s.CausationID, s.TraceParent, s.TraceState, s.OccurredAt.UTC(), core.NewID())
	if stored {
		wake.All()
	} else if err == nil {
		differs, err = pg.Affects(ctx, tx, w.differsSQL, s.Type, s.Tenant, s.AggregateID, s.dedupKey, s.sourceID, s.Payload)
	}
	return stored, differs, w.schema.Explain(err)
}
