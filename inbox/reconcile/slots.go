package reconcile

import (
	"context"
	"fmt"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

func debeziumSlots(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		handovers, err := outboxdb.Handovers(tx)
		for _, h := range handovers {
			if problem, next := p.slotProblem(h); problem != "" {
				findings = append(findings, ops.Finding{
					Subject: h.Route, Count: 1, Unit: "slots", Samples: []string{h.Slot}, NextStep: next,
					Summary: fmt.Sprintf("the Debezium slot of the route %q %s", h.Route, problem),
				})
			}
		}
		return err
	})
	return findings, err
}

// slotProblem returns the first that a hand-over has, if any.
func (p *pass) slotProblem(h outboxdb.Handover) (problem, next string) {
	stop := p.command("debezium", "stop", h.Route, "--reason", "WHY")
	switch {
	case h.State == "starting":
		return "holds WAL, but its hand-over is not finished",
			"Finish it with " + p.command("debezium", "start", h.Route, "--reason", "WHY") + ", or undo it with " + stop + "."
	case h.State == "stopping":
		return "is still being removed", "Delete the connector, and run " + stop + "."
	case h.State == "lost" || h.Health == "lost":
		return "is lost, so the relay delivers the route itself",
			"Delete the connector and run " + stop + ". Then hand the route over again, if you wish."
	case h.Health == "inactive":
		return "is inactive: no connector delivers its events, and it holds WAL",
			"Start the connector, or take the route back with " + stop + "."
	case h.LagBytes > p.cfg.MaxSlotLagBytes:
		return fmt.Sprintf("is lagging by more than %d bytes of WAL", p.cfg.MaxSlotLagBytes),
			"Look at the connector's task in Kafka Connect, or take the route back with " + stop + "."
	}
	return "", ""
}
