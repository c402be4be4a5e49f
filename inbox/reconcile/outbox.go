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
		case r.Paused:
			next = "The route is paused. Run " + p.command("resume", "--route", r.Name, "--reason", "WHY") + "."
		case !r.Served:
			next = "Start a relay that serves the route."
		case r.Outage != "":
			next = "Bring the destination back; delivery then resumes by itself. It is unavailable: " + r.Outage
		case r.Lanes != ops.LaneCounts{}:
			next = "Some of its lanes are slow, unavailable or paused; " + p.command("status") + " lists them."
		}
		samples, err := p.samples(ctx, ops.Filter{Route: r.Name, Statuses: []string{ops.StatusPending, ops.StatusPublishing}, Until: p.status.At.Add(-p.cfg.PendingAfter)})
		if err != nil {
			return findings, err
		}
		what, count := "pending events", r.Pending
		if len(samples) == 0 && r.Held > 0 {
			what, count = "a backlog that is set aside as HELD", r.Held
			if samples, err = p.samples(ctx, ops.Filter{Route: r.Name, Statuses: []string{ops.StatusHeld}}); err != nil {
				return findings, err
			}
		}
		findings = append(findings, ops.Finding{
			Subject: r.Name, Count: count, Samples: samples, NextStep: next,
			Summary: fmt.Sprintf("the route %q has %s, the oldest for %s", r.Name, what, r.OldestPending),
		})
	}
	return findings, nil
}

func (p *pass) samples(ctx context.Context, f ops.Filter) ([]string, error) {
	listing, err := p.client.List(ctx, f, ops.Page{Limit: maxSamples})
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
	selection := []string{"--" + owner, name, "--status", t.Status}
	if t.Kind == ops.Inbox && t.Status == ops.StatusDead && t.ErrorCode != "" {
		selection = append(selection, "--error-code", t.ErrorCode) // Others may be repeats.
	}
	all := func(action string) string {
		return p.command(append(append([]string{action}, selection...), "--reason", "WHY")...)
	}
	if t.Kind == ops.Inbox && t.Status == ops.StatusDead && t.ErrorCode == "forgotten" {
		return ops.Finding{
			Subject: name, Count: t.Count, Samples: t.Samples,
			Summary:  fmt.Sprintf("the consumer %q got messages from before what retention has deleted, which may be repeats", name),
			NextStep: "Retry, by --id, those whose effect is missing. Then run " + all("discard") + ".",
		}
	}
	return ops.Finding{
		Subject: name, Count: t.Count, Samples: t.Samples,
		Summary:  fmt.Sprintf("the %s %q has %s, which hold back their keys; %s: %s", owner, name, what, t.ErrorCode, t.ErrorMessage),
		NextStep: "Mend the cause, then run " + all("retry") + ". To give up on one, use discard with its --id.",
	}
}

// unservedRoutes passes over a route with nothing to deliver: no harm is done yet.
func unservedRoutes(ctx context.Context, p *pass) (findings []ops.Finding, err error) {
	for _, r := range p.status.Routes {
		if r.Served || r.Undelivered()+r.Requests == 0 {
			continue
		}
		samples, err := p.samples(ctx, ops.Filter{Route: r.Name, Statuses: []string{ops.StatusPending, ops.StatusFailed, ops.StatusDead, ops.StatusHeld, ops.StatusScheduled}})
		if err != nil {
			return findings, err
		}
		findings = append(findings, ops.Finding{
			Subject: r.Name, Count: max(r.Undelivered(), r.Requests), Samples: samples,
			Summary: fmt.Sprintf("no relay serves the route %q, which has undelivered events", r.Name),
			NextStep: "Start a relay that serves it. If the name is wrong or has changed, run " +
				p.command("route", "rename", r.Name, "NEW", "--reason", "WHY") + ".",
		})
	}
	return findings, nil
}
