package outboxdb

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wake"
)

// NewRow is a row for [Inserter.Insert]. Its tags are the names that enqueue_rows reads.
type NewRow struct {
	Route            string    `json:"route"`
	ID               string    `json:"id"`
	Source           string    `json:"source"`
	Topic            string    `json:"topic"`
	Type             string    `json:"event_type"`
	Version          int       `json:"event_version"`
	Key              string    `json:"partition_key,omitzero"`
	Tenant           string    `json:"tenant_id,omitzero"`
	AggregateType    string    `json:"aggregate_type,omitzero"`
	AggregateID      string    `json:"aggregate_id,omitzero"`
	AggregateVersion int64     `json:"aggregate_version,omitzero"`
	ContentType      string    `json:"content_type"`
	CorrelationID    string    `json:"correlation_id,omitzero"`
	CausationID      string    `json:"causation_id,omitzero"`
	TraceParent      string    `json:"traceparent,omitzero"`
	TraceState       string    `json:"tracestate,omitzero"`
	OccurredAt       time.Time `json:"occurred_at"`
	AvailableAt      time.Time `json:"available_at,omitzero"`
	ExpiresAt        time.Time `json:"expires_at,omitzero"`
	// Headers is a JSON object, or empty.
	Headers string `json:"headers,omitzero"`
	Payload []byte `json:"-"`
}

const (
	rowArgsSQL = `$1::text, $2::text, $3::text, $4::text, $5::text, $6::integer,
	$7::text, $8::text, $9::text, $10::text, $11::bigint, $12::text, $13::text, $14::text, $15::text, $16::text,
	$17::timestamptz, $18::timestamptz, $19::text, $20::bytea`

	// Each call is true if it stored the rows, and false if it met a duplicate.
	enqueueRowSQL  = `@schema@.enqueue_row(` + rowArgsSQL + `, $21::timestamptz)`
	enqueueRowsSQL = `@schema@.enqueue_rows($1::text::json, $2::bytea)`

	// insertSQL takes the first insertArgs of enqueue_row. A row that expires has checks, and never comes here.
	insertArgs = 20
	insertSQL  = `INSERT INTO @schema@.outbox (
		route, id, source, topic, event_type, event_version, partition_key, tenant_id, aggregate_type,
		aggregate_id, aggregate_version, content_type, correlation_id, causation_id, traceparent, tracestate,
		occurred_at, available_at, headers, payload, position)
	SELECT ` + rowArgsSQL + `, @schema@.outbox_place($7::text, $8::text, $10::text, $11::bigint)`

	// insertDirectSQL is the common case of enqueue_row, without the cost of a function.
	// It stores nothing where that has more to do.
	insertDirectSQL = insertSQL + `
	WHERE current_setting('transaction_isolation') = 'read committed' AND pg_client_encoding() = 'UTF8'
	ON CONFLICT DO NOTHING`
)

// Inserter adds rows to the log, in the application's transactions.
type Inserter struct {
	schema pg.Schema
	// formerly has the former name of each route that has one.
	formerly  map[string]string
	direct    string
	one, many enqueueCall
	deferred  deferredSQL
	// indirect is set once enqueue_row has stored what direct would not, as above READ
	// COMMITTED. Trying both would take two round trips each time.
	indirect atomic.Bool
	// flowing is when a deferred statement last stored its rows, or nil.
	flowing atomic.Pointer[time.Time]
}

// NewInserter returns an Inserter for a schema. A row is also a duplicate of those
// under the name that formerly gives for its route.
func NewInserter(schema pg.Schema, formerly map[string]string) *Inserter {
	return &Inserter{
		schema: schema, formerly: formerly, direct: schema.SQL(insertDirectSQL),
		one: newEnqueueCall(schema, enqueueRowSQL), many: newEnqueueCall(schema, enqueueRowsSQL),
		deferred: newDeferredSQL(schema),
	}
}

// Insert stores all of the rows, or none: false means that one is a duplicate, and a
// [*Refusal] that its route cannot take it. Either leaves tx usable.
func (in *Inserter) Insert(ctx context.Context, tx pg.Tx, rows []NewRow) (stored bool, err error) {
	checks := in.checksOf(rows)
	stored, err = in.insert(ctx, tx, rows, checks)
	if err == nil && !stored && checks.limited != "" {
		// The route may have been taken back since, so only an insert can call it a duplicate.
		if err = in.refusal(ctx, tx, rows, checks.limited); err == nil {
			stored, err = in.insert(ctx, tx, rows, insertChecks{renamed: checks.renamed})
		}
	}
	if stored {
		wake.All()
	}
	return stored, in.schema.Explain(err)
}

// Has reports whether a route has a row with this id, under either of its names.
func (in *Inserter) Has(ctx context.Context, tx pg.Tx, route, id string) (bool, error) {
	has, err := pg.Affects(ctx, tx, in.schema.SQL(`SELECT WHERE
		@schema@.enqueued_before($1::text, $3::text) OR @schema@.enqueued_before($2::text, $3::text)`), route, pg.Null(in.formerly[route]), id)
	return has, in.schema.Explain(err)
}

// HasElsewhere reports whether a route has a row with this id for another topic, under
// its name or the former one given.
func (in *Inserter) HasElsewhere(ctx context.Context, tx pg.Tx, route, former, id, topic string) (bool, error) {
	has, err := pg.Affects(ctx, tx, in.schema.SQL(`SELECT WHERE
		@schema@.enqueued_elsewhere($1::text, $3::text, $4::text) OR @schema@.enqueued_elsewhere($2::text, $3::text, $4::text)`),
		route, pg.Null(former), id, topic)
	return has, in.schema.Explain(err)
}

func (in *Inserter) insert(ctx context.Context, tx pg.Tx, rows []NewRow, checks insertChecks) (stored bool, err error) {
	if len(rows) > 1 {
		list, payloads, err := encodeRows(rows)
		if err != nil {
			return false, err
		}
		return in.many.run(ctx, tx, checks, list, payloads)
	}
	args := rows[0].args()
	if !checks.none() || in.indirect.Load() {
		return in.one.run(ctx, tx, checks, args...)
	}
	if stored, err = pg.Affects(ctx, tx, in.direct, args[:insertArgs]...); stored || err != nil {
		return stored, err
	}
	if stored, err = in.one.run(ctx, tx, checks, args...); stored {
		in.indirect.Store(true)
	}
	return stored, err
}

func (r *NewRow) args() []any {
	payload := r.Payload
	if payload == nil {
		payload = []byte{} // nil would be NULL
	}
	return []any{
		r.Route, r.ID, r.Source, r.Topic, r.Type, int64(r.Version), pg.Null(r.Key), pg.Null(r.Tenant), pg.Null(r.AggregateType),
		pg.Null(r.AggregateID), pg.Null(r.AggregateVersion), r.ContentType, pg.Null(r.CorrelationID), pg.Null(r.CausationID),
		pg.Null(r.TraceParent), pg.Null(r.TraceState), storedTime(r.OccurredAt), optionalTime(r.AvailableAt), pg.Null(r.Headers), payload,
		optionalTime(r.ExpiresAt),
	}
}

// encodeRows makes the arguments of enqueue_rows. JSON is the one form of a list that
// every driver passes alike; the payloads travel beside it, end to end.
func encodeRows(rows []NewRow) (list string, payloads []byte, err error) {
	type entry struct {
		NewRow
		Start int `json:"start"`
		Size  int `json:"size"`
	}
	entries, size := make([]entry, len(rows)), 0
	for i, r := range rows {
		r.OccurredAt, r.AvailableAt, r.ExpiresAt = storedTime(r.OccurredAt), storedTime(r.AvailableAt), storedTime(r.ExpiresAt)
		entries[i] = entry{r, size + 1, len(r.Payload)}
		size += len(r.Payload)
	}
	payloads = make([]byte, 0, size)
	for i := range rows {
		payloads = append(payloads, rows[i].Payload...)
	}
	encoded, err := json.Marshal(entries)
	return string(encoded), payloads, err
}

// storedTime cuts a time as PostgreSQL stores it, since drivers round unalike.
func storedTime(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

// optionalTime makes the zero time a NULL argument.
func optionalTime(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return storedTime(t)
}
