package main

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) statusCommand() *cobra.Command {
	var backlog bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show every route and consumer, what is wrong, and what to do",
		Long:  "Show every route and consumer, what is wrong, and what to do.\nIt exits with 0 whatever it shows; for a verdict, use reconcile.",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			d, err := c.Diagnose(ctx)
			if err != nil {
				return err
			}
			return a.report(d, func(p *page) {
				p.routes(d.Routes)
				p.consumers(d.Consumers)
				p.problems(d)
				p.instances(d.Instances)
				p.lanes(d.Status)
				if backlog {
					p.backlog(d.Status)
				}
				p.trouble(d.Trouble)
			})
		}),
	}
	cmd.Flags().BoolVar(&backlog, "backlog", false, "show the backlog by topic and by tenant too")
	return cmd
}

var countHeadings = []string{"PENDING", "OLDEST", "FAILED", "DEAD", "HELD", "SCHEDULED"}

func countCells(c ops.Counts) []string {
	return []string{number(c.Pending), age(c.OldestPending), number(c.Failed), number(c.Dead), number(c.Held), number(c.Scheduled)}
}

func (p *page) routes(routes []ops.Route) {
	if len(routes) == 0 {
		p.linef("No routes yet: nothing has been enqueued, and no relay has run.")
		return
	}
	p.row(slices.Concat([]string{"ROUTE", "STATE"}, countHeadings, flowHeadings, []string{"HOLDER"})...)
	for _, r := range routes {
		p.row(slices.Concat([]string{r.Name, strings.Join(r.States(), ",")}, countCells(r.Counts), flowCells(r.Flow), []string{r.Holder})...)
	}
	for _, r := range routes {
		if r.Requests > 0 {
			p.section()
			p.linef("%s: %s for a relay to carry out", r.Name, counted(r.Requests, "repair"))
		}
	}
}

func (p *page) consumers(consumers []ops.Consumer) {
	if len(consumers) == 0 {
		return
	}
	p.section()
	p.row(slices.Concat([]string{"CONSUMER", "STATE", "FAILED", "DEAD", "HELD", "SCHEDULED"}, flowHeadings, []string{"LAST PROCESSED"})...)
	for _, c := range consumers {
		cells := []string{c.Name, strings.Join(c.States(), ","), number(c.Failed), number(c.Dead), number(c.Held), number(c.Scheduled)}
		p.row(slices.Concat(cells, flowCells(c.Flow), []string{moment(c.LastProcessedAt)})...)
	}
	for _, c := range consumers {
		if c.Pause != nil && !c.Running { // No problem tells of its pause.
			p.section()
			p.linef("%s is not running; %s paused it at %s: %s", c.Name, c.Pause.Actor, moment(&c.Pause.Since), c.Pause.Reason)
		}
		if c.GivenUp > 0 {
			p.section()
			p.linef("%s has given up %s of its latest; see `postern inbox list --status GIVEN_UP`", c.Name, counted(c.GivenUp, "message"))
		}
	}
}

var flowHeadings = []string{"RATE", "TIME LEFT"}

func flowCells(f ops.Flow) []string { return []string{f.Rate.String(), age(f.TimeLeft)} }

func (p *page) problems(d ops.Diagnosis) {
	for _, problem := range d.Problems {
		p.section()
		if problem.Count > 0 {
			problem.Summary += " (" + counted(problem.Count, "event") + ")"
		}
		p.linef("%s: %s", strings.ToUpper(string(problem.Severity)), problem.Summary)
		p.field("  cause", problem.Cause)
		if !problem.Since.IsZero() {
			p.field("  since", moment(&problem.Since)+", "+ops.Age(max(d.At.Sub(problem.Since), 0)).String()+" ago")
		}
		if oldest := problem.Oldest; oldest != nil {
			p.field("  waiting", "its oldest event, "+oldest.ID+", has waited "+oldest.Waited.String())
		}
		p.field("  next step", problem.NextStep)
		p.field("  command", problem.Command)
	}
}

func waitingCells(oldest *ops.Waiting) []string {
	if oldest == nil {
		return []string{"", ""}
	}
	return []string{oldest.ID, age(oldest.Waited)}
}

// instances lists them only if one is in trouble.
func (p *page) instances(instances []ops.Instance) {
	if !slices.ContainsFunc(instances, func(i ops.Instance) bool { return i.State() != ops.StateOK }) {
		return
	}
	p.section()
	p.row("INSTANCE", "OF", "STATE", "LAST SEEN", "OLDEST EVENT", "WAITED")
	for _, i := range instances {
		p.row(append([]string{i.ID, i.Consumer, i.State(), moment(&i.SeenAt)}, waitingCells(i.Stalled)...)...)
	}
}

func (p *page) lanes(status ops.Status) {
	if len(status.Lanes) == 0 {
		return
	}
	p.section()
	p.row("LANE", "OF", "STATE", "SINCE", "OLDEST EVENT", "WAITED", "REASON")
	for _, l := range status.Lanes {
		name := l.Name
		if l.Tenant != "" {
			name = "(tenant " + l.Tenant + ")"
		}
		if l.Pause != nil {
			l.Reason = l.Pause.Actor + ": " + l.Reason
		}
		p.row(slices.Concat([]string{name, l.Owner(), l.State, moment(&l.Since)}, waitingCells(l.Oldest), []string{brief(l.Reason)})...)
	}
	if more := status.UnlistedLanes(); more > 0 {
		p.section()
		p.linef("Not listed: %s in trouble.", counted(more, "lane"))
	}
}

func (p *page) backlog(status ops.Status) {
	if len(status.Topics) == 0 {
		return
	}
	p.section()
	p.row(slices.Concat([]string{"ROUTE", "TOPIC"}, countHeadings)...)
	for _, b := range status.Topics {
		p.row(slices.Concat([]string{b.Route, b.Topic}, countCells(b.Counts))...)
	}
	p.section()
	p.row(slices.Concat([]string{"TENANT"}, countHeadings)...)
	for _, b := range append(status.Tenants, ops.Backlog{Tenant: "(others, or none)", Counts: status.OtherTenants}) {
		p.row(slices.Concat([]string{b.Tenant}, countCells(b.Counts))...)
	}
}

func (p *page) trouble(groups []ops.Trouble) {
	if len(groups) == 0 {
		return
	}
	p.section()
	p.row("TROUBLE IN", "STATUS", "EVENTS", "ERROR CODE", "CAUSE", "FIRST EVENT", "ITS ERROR")
	for _, t := range groups {
		if t.Examples != nil {
			t.ErrorMessage = "(a sample; others may differ) " + t.ErrorMessage
		}
		p.row(t.Route+t.Consumer, t.Status, number(t.Count), t.ErrorCode, t.Cause, t.Samples[0], brief(t.ErrorMessage))
	}
	for _, t := range groups {
		for _, r := range t.Requests {
			p.section()
			p.linef("%s: a %s of %s with the code %s waits for a relay; %s asked in operation %d: %s",
				t.Route, r.Action, counted(r.Events, "event"), t.ErrorCode, r.Actor, r.Operation, r.Reason)
		}
	}
}
