package reconcile

import (
	"context"
	"fmt"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

// Each hand-over to Debezium gets the first of these problems that it has.
const slotsSQL = `SELECT * FROM (
	SELECT route AS subject, 1::bigint AS count, ARRAY[slot] AS samples, CASE
		WHEN state IN ('starting', 'stopping') THEN state
		WHEN state = 'lost' THEN 'lost'
		WHEN health IN ('lost', 'inactive') THEN health
		WHEN lag_bytes > @most::bigint THEN 'lagging' END AS detail
	FROM @schema@.outbox_cdc_slot) slots WHERE detail IS NOT NULL ORDER BY subject`

func debeziumSlots(ctx context.Context, p *pass) ([]ops.Finding, error) {
	return p.query(ctx, slotsSQL, bounded.Args{"most": p.cfg.MaxSlotLagBytes}, func(g group) (summary, next string) {
		slot := fmt.Sprintf("the Debezium slot of the route %q", g.Subject)
		stop := p.command("debezium", "stop", g.Subject, "--reason", "WHY")
		switch g.Detail {
		case "starting":
			return slot + " holds WAL, but its hand-over is not finished",
				"Finish it with " + p.command("debezium", "start", g.Subject, "--reason", "WHY") + ", or undo it with " + stop + "."
		case "stopping":
			return slot + " is still being removed", "Delete the connector, and run " + stop + "."
		case "lost":
			return slot + " is lost, so the relay delivers the route itself",
				"Delete the connector and run " + stop + ". Then hand the route over again, if you wish."
		case "inactive":
			return slot + " is inactive: no connector delivers its events, and it holds WAL",
				"Start the connector, or take the route back with " + stop + "."
		}
		return fmt.Sprintf("%s is lagging by more than %d bytes of WAL", slot, p.cfg.MaxSlotLagBytes),
			"Look at the connector's task in Kafka Connect, or take the route back with " + stop + "."
	})
}
