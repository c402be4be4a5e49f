package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

const (
	emptyPositionsSQL = `
		SELECT route AS subject, sum(last - first + 1 - (
		           SELECT count(*) FROM @schema@.outbox o WHERE o.position BETWEEN g.first AND g.last))::bigint AS count
		FROM @schema@.outbox_gap g WHERE route = ANY(@routes::text[]) GROUP BY route ORDER BY route`

	// A transaction that has enqueued keeps the sequence's lock until it ends. Its
	// query is left out, since that may hold a payload.
	enqueuersSQL = `
		SELECT l.virtualtransaction AS id, CASE WHEN l.pid IS NULL THEN 'a prepared transaction (see pg_prepared_xacts)'
		       ELSE concat_ws(', ', 'pid ' || l.pid, 'user ' || a.usename, 'application ' || nullif(a.application_name, ''),
		                      a.state, 'open for ' || date_trunc('second', clock_timestamp() - a.xact_start)) END AS description
		FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid
		WHERE l.relation = '@schema@.outbox_position'::regclass AND l.mode = 'RowExclusiveLock'
		  AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
		ORDER BY a.xact_start NULLS FIRST`
)

type enqueuer struct{ ID, Description string }

// openGaps looks twice, a second apart: a busy route has many gaps for a moment,
// and only a transaction that lasts keeps them open.
func openGaps(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	crowded, before, err := p.readGaps(ctx)
	if err != nil || len(crowded) == 0 || len(before) == 0 {
		return nil, err
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(time.Second):
	}
	crowded, after, err := p.readGaps(ctx)
	var holders []string
	for _, e := range after {
		if slices.ContainsFunc(before, func(b enqueuer) bool { return b.ID == e.ID }) {
			holders = append(holders, e.Description)
		}
	}
	if len(holders) == 0 {
		return nil, err
	}
	for _, g := range crowded {
		findings = append(findings, ops.Finding{
			Subject: g.Subject, Count: g.Count, Samples: holders,
			Summary:  fmt.Sprintf("the route %q cannot close its gaps while a transaction that has enqueued stays open: %s", g.Subject, holders[0]),
			NextStep: "Delivery goes on meanwhile. Have the application end the transaction, or roll it back with pg_terminate_backend(pid).",
		})
	}
	return findings, err
}

func (p *pass) readGaps(ctx context.Context) (crowded []group, open []enqueuer, err error) {
	routes := []string{}
	for _, r := range p.status.Routes {
		if r.Gaps > 0 && r.State() != "retired" {
			routes = append(routes, r.Name)
		}
	}
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		if crowded, err = bounded.Structs[group](tx, emptyPositionsSQL, bounded.Args{"routes": routes}); err != nil {
			return err
		}
		if crowded = slices.DeleteFunc(crowded, func(g group) bool { return g.Count <= p.cfg.MaxGaps }); len(crowded) > 0 {
			open, err = bounded.Structs[enqueuer](tx, enqueuersSQL, nil)
		}
		return err
	})
	return crowded, open, err
}
