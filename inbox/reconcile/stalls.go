package reconcile

import (
	"context"
	"fmt"
	"slices"

	"github.com/postern/postern/ops"
)

// stalls has one finding for each route or consumer that is stalled, or has lanes that are.
func stalls(_ context.Context, p *pass) (findings []ops.Finding, err error) {
	for _, r := range p.status.Routes {
		next := "Look in its relay's log, and restart the relay if that shows no cause."
		switch {
		case !r.Served:
			next = "Start a relay that serves the route."
		case r.Outage != "":
			next = "Bring the destination back. It is unavailable: " + r.Outage + "."
		case slices.ContainsFunc(p.status.Lanes, func(l ops.Lane) bool { return l.Route == r.Name && l.Reason != "" && l.State == ops.StateStalled }):
			next = p.mendLane()
		}
		f := stalled{Target: r.Target(), owner: "route", name: r.Name, whole: r.Stalled, lanes: r.Lanes.Stalled, next: next}
		findings = append(findings, p.stallFinding(f, func(l ops.Lane) bool { return l.Route == r.Name })...)
	}
	for _, c := range p.status.Consumers {
		f := stalled{Target: c.Target(), owner: "consumer", name: c.Name, whole: c.Stalled, lanes: c.Lanes.Stalled, next: lookInto}
		if !c.Running {
			f.next = "Start it."
		}
		if i := slices.IndexFunc(p.status.Instances, func(i ops.Instance) bool { return i.Stalled != nil && i.Stalled == c.Stalled }); i >= 0 {
			f.where = fmt.Sprintf(" in its instance %q", p.status.Instances[i].ID)
		}
		findings = append(findings, p.stallFinding(f, func(l ops.Lane) bool { return l.Consumer == c.Name })...)
	}
	return findings, nil
}

func (p *pass) mendLane() string {
	return "Mend what the lane depends on; " + p.command("status") + " lists the lanes and their errors."
}

// stalled is a route or a consumer that may be.
type stalled struct {
	ops.Target
	owner, name, where, next string
	whole                    *ops.Waiting
	lanes                    int64
}

func (p *pass) stallFinding(s stalled, owns func(ops.Lane) bool) []ops.Finding {
	f, oldest := ops.Finding{Subject: s.name, Count: 1}, s.whole
	stored := s.where == "" // What an instance reports may be in its memory alone.
	what := fmt.Sprintf("the %s %q is stalled%s", s.owner, s.name, s.where)
	if oldest != nil {
		f.Samples = []string{oldest.ID}
	}
	for _, l := range p.status.Lanes {
		if s.whole != nil || !owns(l) || l.State != ops.StateStalled || l.Oldest == nil {
			continue
		}
		stored = stored && l.Instance == ""
		if f.Count, f.Samples = s.lanes, append(f.Samples, l.Oldest.ID); oldest == nil || l.Oldest.Waited > oldest.Waited {
			oldest, what = l.Oldest, fmt.Sprintf("the %s %q has stalled lanes, such as %q", s.owner, s.name, l.Name)
			s.next = p.mendLane()
		}
	}
	if oldest == nil {
		return nil
	}
	if f.Unit = "lanes"; stored {
		f.Unit, f.Filter = "", s.Filter()
		f.Filter.IDs = f.Samples
	}
	f.Summary = fmt.Sprintf("%s: nothing has finished for a minute or more, and the event %q has waited %s", what, oldest.ID, oldest.Waited)
	f.NextStep = s.next + " To give up on the event, run " + p.command(slices.Concat([]string{"discard"}, s.Flags(), oldest.Flags(), []string{"--reason", "WHY"})...) + "."
	return []ops.Finding{f}
}
