package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/outboxdb"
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
	err := p.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		since, err = outboxdb.CheckFrom(tx, name, p.status.At.Add(-p.cfg.Lookback))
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
	return p.remember(ctx, func(tx *bounded.Tx) error { return outboxdb.KeepCheckFrom(tx, name, since, found) })
}

func (m ReadModel) check(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.window(ctx, "read_model:"+m.Name, func(tx *bounded.Tx, since time.Time) (bool, error) {
		f := ops.Finding{
			Subject: m.Name, Unit: "aggregates", Summary: fmt.Sprintf("the read model %q is behind its aggregates", m.Name),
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

func (m MissingEvents) check(ctx context.Context, p *pass) ([]ops.Finding, error) {
	var rows []outboxdb.Expected
	var total int64
	err := p.window(ctx, m.checkName(), func(tx *bounded.Tx, since time.Time) (_ bool, err error) {
		rows, total, err = outboxdb.FindLacking(tx, subquery(m.Query), since, maxRepairs)
		return len(rows) > 0, err
	})
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	f := ops.Finding{
		Subject: m.Name, Count: total, Unit: "rows", Summary: fmt.Sprintf("rows of %q should have an event and have none", m.Name),
		NextStep: "Find the code that changes them without enqueuing, and enqueue their events.",
	}
	var repaired int
	var failure error
	for _, row := range rows {
		f.Samples = append(f.Samples, row.AggregateID)
		if m.Repair == nil || ctx.Err() != nil {
			continue
		}
		if err := m.repair(ctx, p.db, row); err != nil {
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
func (m MissingEvents) repair(ctx context.Context, db *bounded.DB, row outboxdb.Expected) error {
	anyRoute := row
	anyRoute.Route = ""
	return db.Write(ctx, func(tx *bounded.Tx) error {
		if _, err := tx.Exec(`SELECT pg_advisory_xact_lock(hashtextextended(@id, hashtextextended(@check, 0)))`,
			bounded.Args{"id": row.AggregateID, "check": m.checkName()}); err != nil {
			return err
		}
		if still, err := outboxdb.Lacks(tx, row); err != nil || !still {
			return err
		}
		if everywhere, err := outboxdb.Lacks(tx, anyRoute); err != nil || !everywhere {
			return cmp.Or(err, errors.New("another route has its event, so a new one could take effect twice"))
		}
		scope := ops.Scope{Filter: ops.Filter{AggregateID: row.AggregateID}, Matched: 1, Changed: 1}
		if _, err := outboxdb.RecordOperation(tx, "enqueue", "reconcile", m.checkName(), scope); err != nil {
			return err
		}
		if _, err := tx.Exec(userPlanningSQL, nil); err != nil {
			return err
		}
		if err := m.Repair(tx.Context(), tx.Raw, Missing(row)); err != nil {
			return err
		}
		if still, err := outboxdb.Lacks(tx, row); err != nil || still {
			return cmp.Or(err, errors.New("Repair enqueued no event that matches the query's columns, so it was rolled back"))
		}
		return nil
	})
}
