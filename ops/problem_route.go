package ops

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/stall"
)

func (d *diagnoser) routes() {
	abandoned := slices.DeleteFunc(slices.Clone(d.Routes), func(r Route) bool { return !slices.Contains(r.States(), StateUnserved) })
	noRelay := len(abandoned) > 1 && !slices.ContainsFunc(d.Routes, func(r Route) bool { return r.Served })
	if noRelay {
		d.noRelay(abandoned)
	}
	for _, r := range d.Routes {
		s, halted := subject{r.Target(), r.Counts, r.Flow, r.Lanes}, true
		var byFailures *Waiting
		switch {
		case r.State() == StateRetired:
			continue
		case r.Backfill != 0:
			d.backfill(s, r)
		case r.Pause != nil:
			d.paused(s, r.Pause, r.Served)
		case !r.Served && noRelay:
		case !r.Served:
			d.unserved(s, r)
		case r.Outage != "":
			d.outage(s, r)
		case r.Stalled != nil && (r.Failed+r.Dead == 0 || time.Duration(r.OldestPending) >= stall.After):
			d.stalled(s, r.Stalled, fmt.Sprintf("the relay %q", r.Holder))
		default:
			halted, byFailures = false, r.Stalled
			d.backlog(s, cmp.Or(r.OldestPending, r.OldestParked))
		}
		d.details(s, halted, byFailures)
	}
}

// noRelay makes one problem of what would be every route's.
func (d *diagnoser) noRelay(abandoned []Route) {
	p := Problem{
		State: StateUnserved, Severity: Warning, Summary: "No relay is running, so nothing is delivered",
		Cause: "Every relay has stopped, or cannot reach the database.", NextStep: "Start a relay. If one runs, look in its log.",
	}
	var all subject
	for _, r := range d.Routes {
		all.add(r.Counts)
	}
	for _, r := range abandoned {
		if r.Undelivered()+r.Requests > 0 {
			p.Severity = Critical
		}
		if r.CheckpointAt != nil && r.CheckpointAt.After(p.Since) {
			p.Since = *r.CheckpointAt
		}
		if r.Stalled != nil && (p.Oldest == nil || r.Stalled.Waited > p.Oldest.Waited) {
			p.Oldest = r.Stalled
		}
	}
	if p.Since.IsZero() {
		p.Cause, p.Since = "None has ever served these routes.", d.ago(all.OldestPending)
	}
	d.add(all, p, UndeliveredStatuses()...)
}

func (d *diagnoser) backfill(s subject, r Route) {
	p := Problem{
		State: StateBackfill, Severity: Warning, Summary: fmt.Sprintf("The %s is held until its backfill is finished", s.Target),
		Cause:    fmt.Sprintf("Operation %d is running, or was interrupted. Live events would overtake the old ones that it has yet to copy.", r.Backfill),
		NextStep: "Unless it is running, finish it.", Command: d.client.Command("operations", "continue", fmt.Sprint(r.Backfill)),
	}
	if r.Pause != nil && r.Pause.Operation == r.Backfill {
		p.Since = r.Pause.Since
	}
	d.add(s, p, UndeliveredStatuses()...)
}

func (d *diagnoser) unserved(s subject, r Route) {
	p := Problem{
		State: StateUnserved, Severity: Critical, Summary: fmt.Sprintf("No relay serves the %s", s.Target), Oldest: r.Stalled,
		Cause: "No relay is running, or none can reach the database.", Since: d.ago(r.OldestPending), NextStep: "Start a relay. If one runs, look in its log.",
	}
	if r.CheckpointAt != nil {
		p.Since = *r.CheckpointAt
	}
	if len(d.Relays) > 0 {
		p.Cause, p.NextStep = "The relays that run have no route of that name.", "Start one that has. If the name is wrong or has changed, rename the route."
		p.Command = d.changeRoute("rename", r.Name, "NEW")
	}
	if r.Undelivered()+r.Requests == 0 {
		p.Severity, p.NextStep = Warning, "Nothing waits yet. Start a relay that serves it, or retire the route if it is no longer in use."
		p.Command = d.changeRoute("retire", r.Name)
	}
	d.add(s, p, UndeliveredStatuses()...)
}

// changeRoute keeps a name that begins with a dash from being read as a flag.
func (d *diagnoser) changeRoute(action string, names ...string) string {
	if strings.HasPrefix(names[0], "-") {
		return d.client.Command(slices.Concat([]string{"route", action, "--reason", "WHY", "--"}, names)...)
	}
	return d.change("route", append([]string{action}, names...)...)
}

func (d *diagnoser) outage(s subject, r Route) {
	// Unlike the relay's own notion of the start, this outlasts a restart.
	since := d.ago(cmp.Or(r.OldestPending, r.OldestParked))
	if r.movedAt.After(since) {
		since = r.movedAt
	}
	d.add(s, Problem{
		State: StateOutage, Severity: Critical, Summary: fmt.Sprintf("The %s is down: the destination is unavailable", s.Target),
		Cause: r.Outage, Since: since, Oldest: r.Stalled,
		NextStep: "Mend the destination, the network or the credentials. No attempt is used up, and delivery resumes by itself.",
	}, UndeliveredStatuses()...)
}
