package core

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wake"
)

const rowArgsSQL = `$1::text, $2::text, $3::text, $4::text, $5::text, $6::integer,
	$7::text, $8::text, $9::text, $10::text, $11::bigint, $12::text, $13::text, $14::text, $15::text, $16::text,
	$17::timestamptz, $18::timestamptz, $19::text, $20::bytea`

// Each call is true if it stored the messages, and false if it met a duplicate.
const (
	insertOneSQL  = `@schema@.enqueue_row(` + rowArgsSQL + `)`
	insertManySQL = `@schema@.enqueue_rows($1::text::json, $2::bytea)`
)

// insertDirectSQL is the common case of enqueue_row, without the cost of a function.
// It stores nothing where that has more to do.
const insertDirectSQL = `INSERT INTO @schema@.outbox (
		route, id, source, topic, event_type, event_version, partition_key, tenant_id, aggregate_type,
		aggregate_id, aggregate_version, content_type, correlation_id, causation_id, traceparent, tracestate,
		occurred_at, available_at, headers, payload, position)
	SELECT ` + rowArgsSQL + `, @schema@.outbox_place($7::text, $8::text, $10::text, $11::bigint)
	WHERE current_setting('transaction_isolation') = 'read committed' AND pg_client_encoding() = 'UTF8'
	ON CONFLICT DO NOTHING`

// recorder is the transaction of package coretest.
type recorder interface {
	Record(messages []Message) error
}

type inserter struct {
	schema    pg.Schema
	one, many insertCall
	direct    string
	// indirect is set once enqueue_row has stored what direct would not, as above READ
	// COMMITTED. Trying both would take two round trips each time.
	indirect *atomic.Bool
}

func newInserter(schema pg.Schema) inserter {
	return inserter{
		schema: schema, one: newInsertCall(schema, insertOneSQL), many: newInsertCall(schema, insertManySQL),
		direct: schema.SQL(insertDirectSQL), indirect: new(atomic.Bool),
	}
}

func (in inserter) store(ctx context.Context, tx Tx, messages []Message) error {
	if r, ok := tx.(recorder); ok {
		return r.Record(messages)
	}
	var result sql.Result
	var err error
	switch len(messages) {
	case 0:
		return nil
	case 1:
		result, err = in.storeOne(ctx, tx, &messages[0], cdcSuspects(messages))
	default:
		result, err = in.storeMany(ctx, tx, messages)
	}
	if err != nil {
		return in.schema.Explain(err)
	}
	if stored, err := result.RowsAffected(); err != nil {
		return err
	} else if stored == 0 {
		return fmt.Errorf("%w: its route already has that id, or that type at that aggregate version", ErrDuplicate)
	} else if stored >= firstRefusal {
		return cdcRefusal(&messages[stored-firstRefusal])
	}
	wake.All()
	return nil
}

func (in inserter) storeOne(ctx context.Context, tx Tx, m *Message, suspects string) (sql.Result, error) {
	payload := m.Payload
	if payload == nil {
		payload = []byte{} // nil would be NULL
	}
	var available any
	if !m.AvailableAt.IsZero() {
		available = storedTime(m.AvailableAt)
	}
	args := []any{
		m.Route, m.ID, m.Source, m.Topic, m.Type, int64(m.Version), pg.Null(m.Key), pg.Null(m.Tenant), pg.Null(m.AggregateType),
		pg.Null(m.AggregateID), pg.Null(m.AggregateVersion), m.ContentType, pg.Null(m.CorrelationID), pg.Null(m.CausationID),
		pg.Null(m.TraceParent), pg.Null(m.TraceState), storedTime(m.OccurredAt), available, pg.Null(encodeHeaders(m.Headers)), payload,
	}
	if suspects != "" || in.indirect.Load() {
		return in.one.exec(ctx, tx, suspects, args...)
	}
	result, err := tx.ExecContext(ctx, in.direct, args...)
	if err != nil || storedOne(result) {
		return result, err
	}
	if result, err = in.one.exec(ctx, tx, "", args...); err == nil && storedOne(result) {
		in.indirect.Store(true)
	}
	return result, err
}

func storedOne(result sql.Result) bool {
	n, _ := result.RowsAffected() // store reports the error.
	return n == 1
}

// row is a message as enqueue_rows takes it. JSON is the one form of a list that
// every driver passes alike; the payloads travel beside it, end to end.
type row struct {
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
	Headers          string    `json:"headers,omitzero"`
	Start            int       `json:"start"`
	Size             int       `json:"size"`
}

func (in inserter) storeMany(ctx context.Context, tx Tx, messages []Message) (sql.Result, error) {
	rows, size := make([]row, len(messages)), 0
	for i := range messages {
		m := &messages[i]
		rows[i] = row{
			m.Route, m.ID, m.Source, m.Topic, m.Type, m.Version, m.Key, m.Tenant, m.AggregateType, m.AggregateID,
			m.AggregateVersion, m.ContentType, m.CorrelationID, m.CausationID, m.TraceParent, m.TraceState,
			storedTime(m.OccurredAt), storedTime(m.AvailableAt), encodeHeaders(m.Headers), size + 1, len(m.Payload),
		}
		size += len(m.Payload)
	}
	list, err := json.Marshal(rows)
	if err != nil {
		return nil, err
	}
	payloads := make([]byte, 0, size)
	for i := range messages {
		payloads = append(payloads, messages[i].Payload...)
	}
	return in.many.exec(ctx, tx, cdcSuspects(messages), string(list), payloads)
}

// storedTime cuts a time as PostgreSQL stores it, since drivers round unalike.
func storedTime(t time.Time) time.Time { return t.UTC().Truncate(time.Microsecond) }

func encodeHeaders(headers map[string]string) string {
	if len(headers) == 0 {
		return ""
	}
	encoded, _ := json.Marshal(headers) // A map of strings always encodes.
	return string(encoded)
}
