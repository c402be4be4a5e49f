package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

// maxRepairs bounds the rows that one run repairs for one check.
const maxRepairs = 1000

// MissingEvents finds business rows that should have an outbox event and have none.
type MissingEvents struct {
	// Name tells this check from others.
	Name string
	// Query selects the rows that should each have an event, with the columns
	// aggregate_id and changed_at, the time when the event was due. It may add
	// event_type, aggregate_version, aggregate_type, tenant_id and route, each of
	// which the event must then match.
	//
	// Only rows within [Config.Lookback] are read, so index changed_at. Rows old
	// enough for retention to have removed their events are left out.
	Query string
	// Repair, if set, is called for each such row, in a transaction of its own in
	// which to enqueue the event. It is recorded as an operation, and rolled back if
	// the row still has no event. It is not called if another route has the event.
	Repair func(ctx context.Context, tx pgx.Tx, row Missing) error
}

// Missing is a row without its event. A field is zero if the query has no such column.
type Missing struct {
	AggregateID      string
	AggregateVersion int64
	AggregateType    string
	EventType        string
	Tenant           string
	Route            string
}

// ReadModel finds the aggregates whose read model is behind them.
type ReadModel struct {
	// Name tells this check from others.
	Name string
	// Query selects aggregates with the columns aggregate_id, aggregate_version,
	// changed_at, and model_version: the version that the read model has, or null.
	// Those that changed within [Config.StuckAfter] are given time to catch up.
	// Only rows within [Config.Lookback] are read, so index changed_at.
	Query string
}

// subquery fits a user's query, as a file or an editor gives it, into another.
func subquery(query string) string {
	return "(\n" + strings.TrimRight(strings.TrimPrefix(query, "\ufeff"), "; \t\r\n") + "\n)"
}

// userPlanningSQL undoes the planner settings that are meant for Postern's queries.
const userPlanningSQL = `SET LOCAL enable_seqscan TO DEFAULT`

// window runs a check over the lookback. While it has findings the window's start
// stays where it is, so that they do not age out of sight.
func (p *pass) window(ctx context.Context, name string, find func(tx *bounded.Tx, since time.Time) (found bool, err error)) error {
	var since time.Time
	var found bool
	err := p.db.Read(ctx, func(tx *bounded.Tx) error {
		err := tx.Row(`SELECT least(@since::timestamptz, (SELECT open_since FROM @schema@.reconcile_check WHERE name = @name))`,
			bounded.Args{"since": p.status.At.Add(-p.cfg.Lookback), "name": name}).Scan(&since)
		if err == nil {
			_, err = tx.Exec(userPlanningSQL, nil)
		}
		if err == nil {
			found, err = find(tx, since)
		}
		return err
	})
	if err != nil {
		return err
	}
	return p.remember(ctx, `INSERT INTO @schema@.reconcile_check VALUES (@name, now(), '[]', CASE WHEN @found::boolean THEN @since::timestamptz END)
		ON CONFLICT (name) DO UPDATE SET open_since = excluded.open_since`, bounded.Args{"name": name, "found": found, "since": since})
}

func (m ReadModel) check(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.window(ctx, "read_model:"+m.Name, func(tx *bounded.Tx, since time.Time) (bool, error) {
		f := ops.Finding{
			Subject: m.Name, Summary: fmt.Sprintf("the read model %q is behind its aggregates", m.Name),
		}
		err := tx.Raw.QueryRow(tx.Context(), `
			SELECT count(*), (array_agg(q.aggregate_id::text ORDER BY q.changed_at))[:5] FROM `+subquery(m.Query)+` q
			WHERE q.changed_at >= $1::timestamptz AND q.changed_at < $2::timestamptz
			  AND (q.model_version IS NULL OR q.model_version < q.aggregate_version)`,
			since, p.status.At.Add(-p.cfg.StuckAfter)).Scan(&f.Count, &f.Samples)
		if f.Count > 0 && err == nil {
			f.NextStep = "See where its events stopped with " + p.command("trace", "--aggregate", f.Samples[0]) + "."
			findings = append(findings, f)
		}
		return f.Count > 0, err
	})
	return findings, err
}

func (m MissingEvents) checkName() string { return "missing_events:" + m.Name }

// noEventSQL is true if a row m, with the fields of Missing, has no event.
const noEventSQL = `NOT EXISTS (
	SELECT FROM @schema@.outbox o WHERE o.aggregate_id = m.aggregate_id
	AND (m.aggregate_version = 0 OR o.aggregate_version = m.aggregate_version)
	AND m.aggregate_type IN ('', o.aggregate_type) AND m.event_type IN ('', o.event_type)
	AND m.tenant IN ('', o.tenant_id) AND m.route IN ('', o.route) OFFSET 0)`

func (m MissingEvents) check(ctx context.Context, p *pass) ([]ops.Finding, error) {
	type counted struct {
		Missing
		Total int64
	}
	var rows []counted
	err := p.window(ctx, m.checkName(), func(tx *bounded.Tx, since time.Time) (bool, error) {
		err := tx.Row(`SELECT greatest(@since::timestamptz, (SELECT deleted_until FROM @schema@.outbox_horizon))`, bounded.Args{"since": since}).Scan(&since)
		if err != nil {
			return false, err
		}
		result, _ := tx.Raw.Query(tx.Context(), `
			SELECT m.*, count(*) OVER () AS total FROM `+subquery(m.Query)+` q
			CROSS JOIN LATERAL (SELECT to_jsonb(q) AS j OFFSET 0) optional
			CROSS JOIN LATERAL (SELECT q.aggregate_id::text, coalesce((j ->> 'aggregate_version')::bigint, 0) AS aggregate_version,
				coalesce(j ->> 'aggregate_type', '') AS aggregate_type, coalesce(j ->> 'event_type', '') AS event_type,
				coalesce(j ->> 'tenant_id', '') AS tenant, coalesce(j ->> 'route', '') AS route) m
			WHERE q.changed_at >= $1::timestamptz AND `+p.db.Schema.SQL(noEventSQL)+`
			ORDER BY q.changed_at LIMIT $2::integer`, since, maxRepairs) // CollectRows returns the error.
		rows, err = pgx.CollectRows(result, pgx.RowToStructByName[counted])
		return len(rows) > 0, err
	})
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	f := ops.Finding{
		Subject: m.Name, Count: rows[0].Total, Summary: fmt.Sprintf("rows of %q should have an event and have none", m.Name),
		NextStep: "Find the code that changes them without enqueuing, and enqueue their events.",
	}
	var repaired int
	var failure error
	for _, row := range rows {
		f.Samples = append(f.Samples, row.AggregateID)
		if m.Repair == nil || ctx.Err() != nil {
			continue
		}
		if err := m.repair(ctx, p.db, row.Missing); err != nil {
			failure = fmt.Errorf("repair %q: %w", row.AggregateID, err)
		} else {
			repaired++
		}
	}
	if repaired > 0 {
		f.Summary += fmt.Sprintf("; %d are now repaired", repaired)
		f.NextStep = "Find the code that changes them without enqueuing."
	}
	return []ops.Finding{f}, failure
}

// repair looks again under a lock, since another run may have got there first. It
// refuses whatever would give one change two events, which no inbox could tell apart.
func (m MissingEvents) repair(ctx context.Context, db *bounded.DB, row Missing) error {
	args := bounded.Args{
		"check": m.checkName(), "id": row.AggregateID, "version": row.AggregateVersion, "kind": row.AggregateType,
		"type": row.EventType, "tenant": row.Tenant,
	}
	missing := func(tx *bounded.Tx, route string) (missing bool, err error) {
		args["route"] = route
		err = tx.Row(`SELECT `+noEventSQL+` FROM (VALUES (@id::text, @version::bigint, @kind::text, @type::text, @tenant::text, @route::text))
			m (aggregate_id, aggregate_version, aggregate_type, event_type, tenant, route)`, args).Scan(&missing)
		return missing, err
	}
	return db.Write(ctx, func(tx *bounded.Tx) error {
		if _, err := tx.Exec(`SELECT pg_advisory_xact_lock(hashtextextended(@id, hashtextextended(@check, 0)))`, args); err != nil {
			return err
		}
		if still, err := missing(tx, row.Route); err != nil || !still {
			return err
		}
		if everywhere, err := missing(tx, ""); err != nil || !everywhere {
			return cmp.Or(err, errors.New("another route has its event, so a new one could take effect twice"))
		}
		_, err := tx.Exec(`INSERT INTO @schema@.operation (action, actor, reason, detail)
			VALUES ('enqueue', 'reconcile', @check, jsonb_build_object('matched', 1, 'changed', 1, 'filter', jsonb_build_object('aggregate_id', @id::text)))`, args)
		if err != nil {
			return err
		}
		if _, err := tx.Exec(userPlanningSQL, nil); err != nil {
			return err
		}
		if err := m.Repair(tx.Context(), tx.Raw, row); err != nil {
			return err
		}
		if still, err := missing(tx, row.Route); err != nil || still {
			return cmp.Or(err, errors.New("Repair enqueued no event that matches the query's columns, so it was rolled back"))
		}
		return nil
	})
}
