package reconcile

import (
	"context"
	"fmt"
	"strings"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

func unstartedCommands(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		groups, err := outboxdb.UnstartedCommands(tx, p.status.At.Add(-p.cfg.PendingAfter))
		for _, g := range groups {
			findings = append(findings, ops.Finding{
				Subject: g.Route, Count: g.Count, Samples: g.Samples, Filter: ops.Filter{Kind: ops.Workflow, Route: g.Route, IDs: g.Samples},
				Summary: fmt.Sprintf("the route %q has commands that committed but have not been carried out (%s)", g.Route, strings.Join(g.Details, ", ")),
				NextStep: "See why with " + p.command("trace", "--id", g.Samples[0]) + ". Retry a FAILED or DEAD one. " +
					"A MISROUTED one went to another transport: give the route to the workflow worker, then replay it.",
			})
		}
		return err
	})
	return findings, err
}

func doubledCommands(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		groups, err := outboxdb.DoubledCommands(tx, p.status.At.Add(-p.cfg.Lookback))
		for _, g := range groups {
			findings = append(findings, ops.Finding{
				Subject: g.Route, Count: g.Count, Samples: g.Samples, Filter: ops.Filter{Kind: ops.Workflow, Route: g.Route, IDs: g.Samples},
				Summary:  fmt.Sprintf("the route %q has commands that started more than one process", g.Route),
				NextStep: "Cancel the extra instances in the engine, and undo what they did: " + strings.Join(g.Details, ", ") + ".",
			})
		}
		return err
	})
	return findings, err
}
