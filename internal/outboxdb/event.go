package outboxdb

import (
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
)

// Status is the state of an event or a command.
type Status string

// The states. A parked row has one of the first four, and only a command the last two.
const (
	Failed     Status = "FAILED"
	Dead       Status = "DEAD"
	Held       Status = "HELD"
	Scheduled  Status = "SCHEDULED"
	pending    Status = "PENDING"
	publishing Status = "PUBLISHING"
	published  Status = "PUBLISHED"
	discarded  Status = "DISCARDED"
	cancelled  Status = "CANCELLED"
	expired    Status = "EXPIRED"
	succeeded  Status = "SUCCEEDED"
	misrouted  Status = "MISROUTED"
)

// Event is a row of the log or a command, as reports show it. The fields are those of ops.Event.
type Event struct {
	ID, Route, Type, Source, Topic, Key string
	Status                              Status
	Tenant, AggregateType, AggregateID  string
	CorrelationID, CausationID, TraceID string
	Position, AggregateVersion          int64
	CreatedAt                           time.Time
	SettledAt, UpdatedAt, NextAttemptAt *time.Time
	ExpiresAt, MovedAt                  *time.Time
	Attempts                            int
	ErrorCode, ErrorMessage, BlockedBy  string
	Erased                              bool
	ProcessInstanceID                   string
}

// settledAtSQL is when a row e of outbox_event ended.
const settledAtSQL = `CASE WHEN e.status = 'CANCELLED' THEN e.cancelled_at
	WHEN e.status IN ('DISCARDED', 'EXPIRED') THEN (SELECT d.settled_at FROM @schema@.outbox_outcome d WHERE d.position = e.position)
	ELSE e.published_at END`

// eventColumnsSQL makes an Event of a row e of outbox_event.
const eventColumnsSQL = `e.id, e.route, e.status, e.event_type AS type, e.source, e.topic,
	coalesce(e.partition_key, '') AS key, coalesce(e.tenant_id, '') AS tenant,
	coalesce(e.aggregate_type, '') AS aggregate_type, coalesce(e.aggregate_id, '') AS aggregate_id,
	coalesce(e.aggregate_version, 0) AS aggregate_version, coalesce(e.correlation_id, '') AS correlation_id,
	coalesce(e.causation_id, '') AS causation_id, coalesce(e.trace_id, '') AS trace_id, e.created_at,
	` + settledAtSQL + ` AS settled_at, e.expires_at, e.moved_at,
	(SELECT p.updated_at FROM @schema@.outbox_parked p WHERE p.position = e.position) AS updated_at,
	coalesce(e.next_attempt_at, CASE WHEN e.status = 'SCHEDULED' THEN e.available_at END) AS next_attempt_at,
	e.attempt_count AS attempts, coalesce(e.last_error_code, '') AS error_code,
	coalesce(e.last_error_message, '') AS error_message, coalesce(e.blocked_by, '') AS blocked_by,
	e.content_type = '` + erasedType + `' AS erased, e.position`

// Content is an event's body, and the attributes that no listing needs.
type Content struct {
	Type    string
	Bytes   int
	Headers map[string]string
	Payload []byte

	Version    int
	OccurredAt *time.Time
}

// ReadContent returns the type and size of an event's body and, if whole is set, the
// body too. An event that is gone has none.
func ReadContent(tx *bounded.Tx, route, id string, whole bool) (c Content, err error) {
	err = tx.Row(`
		SELECT content_type, octet_length(payload), CASE WHEN @whole::boolean THEN headers::jsonb END,
		       CASE WHEN @whole::boolean THEN payload END, event_version, occurred_at
		FROM @schema@.outbox WHERE route = @route AND id = @id`,
		bounded.Args{"route": route, "id": id, "whole": whole}).Scan(&c.Type, &c.Bytes, &c.Headers, &c.Payload, &c.Version, &c.OccurredAt)
	if errors.Is(err, pgx.ErrNoRows) {
		return c, nil
	}
	return c, err
}

// Effects returns the ids of up to limit events that have a cause and one of the
// correlation ids, or that are commands caused by one of the events.
func Effects(tx *bounded.Tx, correlationIDs, eventIDs []string, limit int) ([]string, error) {
	return bounded.Values[string](tx, `
		SELECT id FROM @schema@.outbox_by_correlation(VARIADIC @chains::text[]) WHERE causation_id IS NOT NULL
		UNION SELECT id FROM @schema@.workflow_record WHERE source_event_id = ANY(@ids::text[]) LIMIT @most::integer`,
		bounded.Args{"chains": correlationIDs, "ids": eventIDs, "most": limit})
}

// TenantsOf returns the tenants that have an aggregate, with "" for none. An empty type is any.
func TenantsOf(tx *bounded.Tx, aggregateType, id string) ([]string, error) {
	return bounded.Values[string](tx, `SELECT DISTINCT coalesce(tenant_id, '') FROM @schema@.outbox_by_aggregate(@id::text)
		WHERE aggregate_id = @id AND @type::text IN ('', aggregate_type)`, bounded.Args{"type": aggregateType, "id": id})
}
