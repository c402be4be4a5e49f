package reconcile

import (
	"context"
	"fmt"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

// unstartedCommands passes over a SCHEDULED command, which waits on purpose.
func unstartedCommands(ctx context.Context, p *pass) ([]ops.Finding, error) {
	return p.query(ctx, `
		SELECT route AS subject, count(*) AS count, (array_agg(id ORDER BY created_at))[:5] AS samples,
		       string_agg(DISTINCT status, ', ') AS detail
		FROM (SELECT route, id, status, created_at FROM @schema@.workflow_command
		      WHERE completed_at IS NULL AND status NOT IN ('DISCARDED', 'SCHEDULED')
		        AND (created_at < @cutoff::timestamptz OR status IN ('DEAD', 'MISROUTED'))
		      ORDER BY created_at LIMIT 10000) c
		GROUP BY 1 ORDER BY 1`,
		bounded.Args{"cutoff": p.status.At.Add(-p.cfg.PendingAfter)},
		func(g group) (string, string) {
			return fmt.Sprintf("the route %q has commands that committed but have not been carried out (%s)", g.Subject, g.Detail),
				"See why with " + p.command("trace", "--id", g.Samples[0]) + ". Retry a FAILED or DEAD one. " +
					"A MISROUTED one went to another transport: give the route to the workflow worker, then replay it."
		})
}

func doubledCommands(ctx context.Context, p *pass) ([]ops.Finding, error) {
	return p.query(ctx, `
		SELECT route AS subject, count(*) AS count, (array_agg(id ORDER BY created_at))[:5] AS samples,
		       array_to_string((array_agg(array_to_string(duplicate_instance_ids, ', ') ORDER BY created_at))[:5], ', ') AS detail
		FROM @schema@.workflow_record
		WHERE duplicate_instance_ids IS NOT NULL AND coalesce(completed_at, now()) > @since::timestamptz GROUP BY 1 ORDER BY 1`,
		bounded.Args{"since": p.status.At.Add(-p.cfg.Lookback)},
		func(g group) (string, string) {
			return fmt.Sprintf("the route %q has commands that started more than one process", g.Subject),
				"Cancel the extra instances in the engine, and undo what they did: " + g.Detail + "."
		})
}
