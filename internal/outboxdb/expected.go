package outboxdb

import (
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
)

// Expected is an event that a business row should have. A field that is zero matches any.
type Expected struct {
	AggregateID      string
	AggregateVersion int64
	AggregateType    string
	EventType        string
	Tenant           string
	Route            string
}

// noEventSQL is true if a row m, with the fields of Expected, has no event.
const noEventSQL = `NOT EXISTS (
	SELECT FROM @schema@.outbox_by_aggregate(m.aggregate_id, nullif(m.aggregate_version, 0)) o
	WHERE m.aggregate_type IN ('', o.aggregate_type) AND m.event_type IN ('', o.event_type)
	AND m.tenant IN ('', o.tenant_id) AND m.route IN ('', o.route) OFFSET 0)`

// Lacks reports whether the log has no such event.
func Lacks(tx *bounded.Tx, e Expected) (bool, error) {
	return bounded.Value[bool](tx, `SELECT `+noEventSQL+`
		FROM (VALUES (@id::text, @version::bigint, @kind::text, @type::text, @tenant::text, @route::text))
		m (aggregate_id, aggregate_version, aggregate_type, event_type, tenant, route)`, bounded.Args{
		"id": e.AggregateID, "version": e.AggregateVersion, "kind": e.AggregateType, "type": e.EventType, "tenant": e.Tenant, "route": e.Route,
	})
}

// FindLacking returns the first events that the log lacks of those that an application's
// subquery expects since a time, and how many there are in all. It leaves out those
// that retention may have removed. The subquery is as reconcile.MissingEvents has it.
func FindLacking(tx *bounded.Tx, subquery string, since time.Time, limit int) (lacking []Expected, total int64, err error) {
	deleted, err := DeletedUntil(tx)
	if err != nil {
		return nil, 0, err
	}
	// The application's text is sent as it is, with no @ of it taken for a name.
	rows, _ := tx.Raw.Query(tx.Context(), `
		SELECT m.*, count(*) OVER () FROM `+subquery+` q
		CROSS JOIN LATERAL (SELECT to_jsonb(q) AS j OFFSET 0) optional
		CROSS JOIN LATERAL (SELECT q.aggregate_id::text, coalesce((j ->> 'aggregate_version')::bigint, 0) AS aggregate_version,
			coalesce(j ->> 'aggregate_type', '') AS aggregate_type, coalesce(j ->> 'event_type', '') AS event_type,
			coalesce(j ->> 'tenant_id', '') AS tenant, coalesce(j ->> 'route', '') AS route) m
		WHERE q.changed_at >= greatest($1::timestamptz, $2::timestamptz) AND `+tx.Schema.SQL(noEventSQL)+`
		ORDER BY q.changed_at LIMIT $3::integer`, since, deleted, limit) // CollectRows returns the error.
	lacking, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (e Expected, err error) {
		err = row.Scan(&e.AggregateID, &e.AggregateVersion, &e.AggregateType, &e.EventType, &e.Tenant, &e.Route, &total)
		return e, err
	})
	return lacking, total, err
}
