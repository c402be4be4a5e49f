package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/ops"
)

const lookInto = "Look in its log for a handler that hangs, or a broker or dependency that is unavailable."

func stuckConsumers(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	unseen := maps.Clone(p.cfg.ExpectProgress)
	for _, c := range p.status.Consumers {
		delete(unseen, c.Name)
		why, next := p.whyStuck(c)
		if why == "" {
			continue
		}
		f := ops.Finding{Subject: c.Name, Count: 1, Unit: "consumers", Summary: fmt.Sprintf("the consumer %q %s", c.Name, why), NextStep: next}
		if err := p.count(ctx, &f, c.Target(), c.Counts, ops.StatusFailed, ops.StatusDead, ops.StatusHeld, ops.StatusScheduled); err != nil {
			return findings, err
		}
		findings = append(findings, f)
	}
	for _, name := range slices.Sorted(maps.Keys(unseen)) {
		findings = append(findings, ops.Finding{
			Subject: name, Count: 1, Unit: "consumers", Summary: fmt.Sprintf("the consumer %q has never run on this database", name),
			NextStep: "Start it, or correct its name; " + p.command("status") + " lists the consumers.",
		})
	}
	for _, t := range p.trouble {
		if t.Kind == ops.Inbox && t.Status == ops.StatusFailed && p.status.At.Sub(t.Since) > p.cfg.StuckAfter {
			findings = append(findings, p.troubleFinding(t, "messages that keep failing"))
		}
	}
	return findings, nil
}

func (p *pass) whyStuck(c ops.Consumer) (why, next string) {
	since := func(t time.Time) ops.Age { return ops.Age(p.status.At.Sub(t)) }
	quiet, expected := p.cfg.ExpectProgress[c.Name]
	rename := "If it has a new name, run " + p.command("inbox", "rename", c.Name, "NEW", "--reason", "WHY") + ". "
	switch {
	case c.Stranded() && since(c.SeenAt) > ops.Age(p.cfg.StuckAfter): // A pause does not excuse this.
		return fmt.Sprintf("has parked messages, and has not run for %s", since(c.SeenAt)),
			"Start it. " + rename + "If it is gone for good, discard them."
	case c.Running && c.PausedAt != nil && since(*c.PausedAt) > ops.Age(p.cfg.StuckAfter):
		return fmt.Sprintf("has been paused for %s", since(*c.PausedAt)),
			"Run " + p.command("resume", "--consumer", c.Name, "--reason", "WHY") + "."
	case c.Paused:
	case !c.Running && since(c.SeenAt) > ops.Age(p.cfg.StuckAfter):
		return fmt.Sprintf("has not run for %s", since(c.SeenAt)),
			"Start it. " + rename + "If it is gone for good, say so with " + p.command("pause", "--consumer", c.Name, "--reason", "WHY") + "."
	case c.Overdue > ops.Age(p.cfg.StuckAfter):
		return fmt.Sprintf("is %s late with a retry", c.Overdue), lookInto
	case expected && c.LastProcessedAt == nil:
		return "has finished no message", lookInto
	case expected && since(*c.LastProcessedAt) > ops.Age(quiet):
		return fmt.Sprintf("has finished no message for %s", since(*c.LastProcessedAt)), lookInto
	}
	return "", ""
}

func excessDuplicates(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		groups, err := inboxdb.ExcessDuplicates(tx, p.status.At.Add(-p.cfg.Lookback), p.cfg.MaxDuplicates)
		for _, g := range groups {
			f := consumerFinding(g.Group, fmt.Sprintf("was sent %d duplicates of its last %d events", g.Count, g.Events),
				"None took effect twice. Unless someone replayed them, look for a relay or consumer that keeps restarting, "+
					"or for acknowledgements that time out.")
			f.Unit, f.Filter = "duplicates", ops.Filter{}
			findings = append(findings, f)
		}
		return err
	})
	return findings, err
}

func versionGaps(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		groups, err := inboxdb.OverdueGaps(tx, p.status.At.Add(-p.cfg.StuckAfter))
		for _, g := range groups {
			findings = append(findings, consumerFinding(g.Group,
				fmt.Sprintf("holds messages whose previous version has not come, such as version %d of %s", g.Missing, g.AggregateID),
				"Trace the aggregate in its producer's database, and retry or replay the missing event. To go on without it, run "+
					p.command("inbox", "skip-gap", "--consumer", g.Consumer, "--id", g.Samples[0], "--reason", "WHY")+"."))
		}
		return err
	})
	return findings, err
}

func reusedIDs(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	err = p.db.Read(ctx, func(tx *bounded.Tx) error {
		groups, err := inboxdb.Conflicts(tx)
		for _, g := range groups {
			findings = append(findings, consumerFinding(g, "got other payloads, types or tenants under ids that it knew, and did not handle them",
				"Read one with "+p.command("inbox", "show", "--id", g.Samples[0], "--payload")+
					", have its producer send it under a new id, then run "+
					p.command("inbox", "dismiss", "--consumer", g.Consumer, "--id", g.Samples[0], "--reason", "WHY")+"."))
		}
		return err
	})
	return findings, err
}

func consumerFinding(g inboxdb.Group, what, next string) ops.Finding {
	return ops.Finding{
		Subject: g.Consumer, Count: g.Count, Samples: g.Samples, Filter: ops.Filter{Kind: ops.Inbox, Consumer: g.Consumer, IDs: g.Samples},
		Summary: fmt.Sprintf("the consumer %q %s", g.Consumer, what), NextStep: next,
	}
}
