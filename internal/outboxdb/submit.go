package outboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wake"
)

// A command that replaces a discarded one takes the spare id, $17.
const submitSQL = `SELECT @schema@.enqueue($2::text, $19::text, $4::text, $10::bytea, id => c.id, source => $11::text,
	partition_key => $12::text, tenant_id => $3::text, aggregate_type => $18::text, aggregate_id => $5::text,
	correlation_id => $9::text, causation_id => $13::text, traceparent => $14::text, tracestate => $15::text,
	occurred_at => $16::timestamptz)
FROM (SELECT CASE
	WHEN @schema@.record_command($1::text, ` + recordSQL + `) THEN $1
	WHEN @schema@.replace_command($17::text, ` + recordSQL + `) THEN $17
END AS id OFFSET 0) c WHERE c.id IS NOT NULL`

const recordSQL = `$2::text, nullif($3::text, ''), $4::text, $5::text, $6::text, $7::text, nullif($8::text, ''), nullif($9::text, '')`

// Submission is a command's row of the log, and the rest of its record.
type Submission struct {
	NewRow
	Name, DedupKey, SourceEventID string
	// SpareID is the command's if it replaces a discarded one.
	SpareID string
}

// Submitter adds commands to the log with their records, in the application's transactions.
type Submitter struct{ sql string }

// NewSubmitter returns a Submitter for a schema.
func NewSubmitter(schema pg.Schema) Submitter { return Submitter{schema.SQL(submitSQL)} }

// Submit stores a command, and reports false if it is a repeat.
func (to Submitter) Submit(ctx context.Context, tx pg.Tx, s Submission) (bool, error) {
	stored, err := pg.Affects(ctx, tx, to.sql,
		s.ID, s.Route, s.Tenant, s.Type, s.AggregateID, s.Name, s.DedupKey, s.SourceEventID, s.CorrelationID, s.Payload,
		s.Source, s.Key, s.CausationID, s.TraceParent, s.TraceState, s.OccurredAt.UTC(), s.SpareID, s.AggregateType, s.Topic)
	if stored {
		wake.All()
	}
	return stored, err
}

// A replacement counts on from the calls of the command that it replaces, so the
// first with its count made the last call.
const callerSQL = `SELECT e.id
FROM @schema@.workflow_record c
CROSS JOIN LATERAL (
	SELECT e.id, e.route FROM @schema@.workflow_record e
	WHERE e.business_key = c.business_key AND coalesce(e.first_id, e.id) = c.first_id AND e.attempt_count = c.attempt_count
	ORDER BY e.created_at LIMIT 1) e
WHERE c.id = $1::text AND e.id <> c.id
	AND NOT EXISTS (SELECT FROM @schema@.outbox o WHERE o.route = e.route AND o.id = e.id AND o.payload = $2::bytea)`

// OtherCaller returns the replaced command that made a replacement's last call to the
// engine, or "" if there is none or its row has the same payload.
func OtherCaller(ctx context.Context, conn *pgx.Conn, schema pg.Schema, id string, payload []byte) (other string, err error) {
	err = conn.QueryRow(ctx, schema.SQL(`SELECT coalesce((`+callerSQL+`), '')`), id, payload).Scan(&other)
	return other, err
}
