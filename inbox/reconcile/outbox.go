package reconcile

import (
	"context"
	"fmt"
	"time"

	"github.com/postern/postern/ops"
)

func pendingEvents(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	for _, r := range p.status.Routes {
		if time.Duration(r.OldestPending) <= p.cfg.PendingAfter {
			continue
		}
		next := "The relay is behind. Look at its log, and at how fast the destination answers."
		switch {
		case r.Backfill != 0:
			next = "A backfill holds the route. Unless it is running, run " + p.command("operations", "continue", fmt.Sprint(r.Backfill)) + "."
		case r.Paused:
			next = "The route is paused. Run " + p.command("resume", "--route", r.Name, "--reason", "WHY") + "."
		case !r.Served:
			next = "Start a relay that serves the route."
		case r.Outage != "":
			next = "Bring the destination back; delivery then resumes by itself. It is unavailable: " + r.Outage
		case r.Lanes != ops.LaneCounts{}:
			next = "Some of its lanes are slow, unavailable or paused; " + p.command("status") + " lists them."
		}
		old, err := p.samples(ctx, ops.Filter{Kind: ops.Outbox, Route: r.Name, Statuses: []string{ops.StatusPending}, Until: p.status.At.Add(-p.cfg.PendingAfter)})
		if err != nil {
			return findings, err
		}
		f, what := ops.Finding{Subject: r.Name, NextStep: next}, "pending events"
		f.Count, f.Samples, f.Filter = r.Pending, old, r.Target().Filter(ops.StatusPending)
		if len(old) == 0 && r.Held > 0 {
			what = "a backlog that is set aside as HELD"
			if err := p.count(ctx, &f, r.Target(), r.Counts, ops.StatusHeld); err != nil {
				return findings, err
			}
		}
		f.Summary = fmt.Sprintf("the route %q has %s, the oldest for %s", r.Name, what, r.OldestPending)
		findings = append(findings, f)
	}
	return findings, nil
}

// count makes a finding count a route's or a consumer's events of some statuses, if it has any.
func (p *pass) count(ctx context.Context, f *ops.Finding, of ops.Target, counts ops.Counts, statuses ...string) (err error) {
	if n := counts.Of(statuses...); n > 0 {
		f.Count, f.Unit, f.Filter = n, "", of.Filter(statuses...)
		f.Samples, err = p.samples(ctx, f.Filter)
	}
	return err
}

func (p *pass) samples(ctx context.Context, f ops.Filter) ([]string, error) {
	listing, err := p.client.Search(ctx, f, ops.Page{Limit: maxSamples})
	ids := make([]string, len(listing.Events))
	for i, e := range listing.Events {
		ids[i] = e.ID
	}
	return ids, err
}

func failingEvents(_ context.Context, p *pass) (findings []ops.Finding, err error) {
	for _, t := range p.trouble {
		if t.Kind == ops.Outbox && t.Status == ops.StatusFailed && p.status.At.Sub(t.Since) > p.cfg.PendingAfter {
			findings = append(findings, p.troubleFinding(t, "events that keep failing"))
		}
	}
	return findings, nil
}

func deadEvents(_ context.Context, p *pass) (findings []ops.Finding, err error) {
	for _, t := range p.trouble {
		if t.Status == ops.StatusDead {
			findings = append(findings, p.troubleFinding(t, "dead events"))
		}
	}
	return findings, nil
}

func (p *pass) troubleFinding(t ops.Trouble, what string) ops.Finding {
	owner, name := "route", t.Route
	if t.Kind == ops.Inbox {
		owner, name = "consumer", t.Consumer
	}
	all := func(action string) string {
		return p.command(append(append([]string{action}, t.Flags()...), "--reason", "WHY")...)
	}
	if t.Kind == ops.Inbox && t.Status == ops.StatusDead && t.ErrorCode == "forgotten" {
		return ops.Finding{
			Subject: name, Count: t.Count, Samples: t.Samples, Filter: t.Filter(),
			Summary:  fmt.Sprintf("the consumer %q got messages from before what retention has deleted, which may be repeats", name),
			NextStep: "Retry, by --id, those whose effect is missing. Then run " + all("discard") + ".",
		}
	}
	cause := t.ErrorCode + ": " + t.ErrorMessage
	if t.Examples != nil {
		cause = "one of their errors is " + cause
	}
	return ops.Finding{
		Subject: name, Count: t.Count, Samples: t.Samples, Filter: t.Filter(),
		Summary:  fmt.Sprintf("the %s %q has %s, which hold back their keys; %s", owner, name, what, cause),
		NextStep: "Mend the cause, then run " + all("retry") + ". To give up on one, use discard with its --id.",
	}
}

// unservedRoutes passes over a route with nothing to deliver: no harm is done yet.
func unservedRoutes(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	for _, r := range p.status.Routes {
		if r.Served || r.Undelivered()+r.Requests == 0 {
			continue
		}
		f := ops.Finding{
			Subject: r.Name, Count: r.Requests, Unit: "requests",
			Summary: fmt.Sprintf("no relay serves the route %q, which has undelivered events", r.Name),
			NextStep: "Start a relay that serves it. If the name is wrong or has changed, run " +
				p.command("route", "rename", r.Name, "NEW", "--reason", "WHY") + ".",
		}
		if err := p.count(ctx, &f, r.Target(), r.Counts, ops.UndeliveredStatuses()...); err != nil {
			return findings, err
		}
		findings = append(findings, f)
	}
	return findings, nil
}
