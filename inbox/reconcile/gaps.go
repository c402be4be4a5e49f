package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wake"
	"github.com/postern/postern/ops"
)

// openGaps looks twice, a second apart: a busy route has many gaps for a moment,
// and only a transaction that lasts keeps them open.
func openGaps(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	crowded, before, err := p.readGaps(ctx)
	if err != nil || len(crowded) == 0 || len(before) == 0 {
		return nil, err
	}
	if !wake.Sleep(ctx, time.Second) {
		return nil, ctx.Err()
	}
	crowded, after, err := p.readGaps(ctx)
	var holders []string
	for _, e := range after {
		if slices.ContainsFunc(before, func(b outboxdb.Enqueuer) bool { return b.ID == e.ID }) {
			holders = append(holders, e.Description)
		}
	}
	if len(holders) == 0 {
		return nil, err
	}
	for _, g := range crowded {
		findings = append(findings, ops.Finding{
			Subject: g.Route, Count: g.Empty, Unit: "gaps", Samples: holders,
			Summary:  fmt.Sprintf("the route %q cannot close its gaps while a transaction that has enqueued stays open: %s", g.Route, holders[0]),
			NextStep: "Delivery goes on meanwhile. Have the application end the transaction, or roll it back with pg_terminate_backend(pid).",
		})
	}
	return findings, err
}

func (p *pass) readGaps(ctx context.Context) (crowded []outboxdb.Gaps, open []outboxdb.Enqueuer, err error) {
	routes := []string{}
	for _, r := range p.status.Routes {
		if r.Gaps > 0 && r.State() != ops.StateRetired {
			routes = append(routes, r.Name)
		}
	}
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		if crowded, err = outboxdb.CountGaps(tx, routes); err != nil {
			return err
		}
		if crowded = slices.DeleteFunc(crowded, func(g outboxdb.Gaps) bool { return g.Empty <= p.cfg.MaxGaps }); len(crowded) > 0 {
			open, err = outboxdb.Enqueuers(tx)
		}
		return err
	})
	return crowded, open, err
}
