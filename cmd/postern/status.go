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
		Short: "Show every route and consumer, and the errors that hold them up",
		Long:  "Show every route and consumer, and the errors that hold them up.\nIt exits with 0 whatever it shows; for a verdict, use reconcile.",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			status, err := c.Status(ctx)
			if err != nil {
				return err
			}
			trouble, err := c.Trouble(ctx)
			if err != nil {
				return err
			}
			return a.report(struct {
				ops.Status
				Trouble []ops.Trouble `json:"trouble"`
			}{status, trouble}, func(p *page) {
				p.routes(status.Routes)
				p.consumers(status.Consumers)
				p.instances(status.Instances)
				p.lanes(status)
				if backlog {
					p.backlog(status)
				}
				p.trouble(trouble)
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
	p.row(slices.Concat([]string{"ROUTE", "STATE"}, countHeadings, []string{"HOLDER"})...)
	for _, r := range routes {
		p.row(slices.Concat([]string{r.Name, strings.Join(r.States(), ",")}, countCells(r.Counts), []string{r.Holder})...)
	}
	for _, r := range routes {
		p.stall(r.Name, r.Stalled)
		if r.Outage != "" {
			p.section()
			p.linef("%s: the destination is unavailable: %s", r.Name, r.Outage)
		}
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
	p.row("CONSUMER", "STATE", "FAILED", "DEAD", "HELD", "SCHEDULED", "LAST PROCESSED")
	for _, c := range consumers {
		p.row(c.Name, strings.Join(c.States(), ","), number(c.Failed), number(c.Dead), number(c.Held), number(c.Scheduled), moment(c.LastProcessedAt))
	}
	for _, c := range consumers {
		p.stall(c.Name, c.Stalled)
		if c.Lost > 0 {
			p.section()
			p.linef("%s: a broker has dropped messages that it had not read; to see what to replay, run: postern reconcile", c.Name)
		}
		if c.Format1 && !c.Paused && c.Lanes.Paused > 0 {
			p.section()
			p.linef("%s: an instance runs format 1, and handles nothing in any lane while one is paused; upgrade it, or resume", c.Name)
		}
		if c.Stranded() {
			p.section()
			p.linef("%s: no instance runs to handle its parked messages; if it has a new name, run: postern inbox rename OLD NEW", c.Name)
		}
	}
}

func (p *page) stall(name string, oldest *ops.Waiting) {
	if oldest != nil {
		p.section()
		p.linef("%s: stalled; its oldest event, %s, has waited %s", name, oldest.ID, oldest.Waited.String())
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
		p.row(slices.Concat([]string{name, l.Owner(), l.State, moment(&l.Since)}, waitingCells(l.Oldest), []string{brief(l.Reason)})...)
	}
	if more := status.UnlistedLanes(); more > 0 {
		p.section()
		p.linef("Not listed: %s in trouble.", counted(more, "lane"))
	}
}

func (p *page) backlog(status ops.Status) {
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
	p.row("TROUBLE IN", "STATUS", "EVENTS", "ERROR CODE", "FIRST EVENT", "ITS ERROR")
	for _, t := range groups {
		var first string
		if len(t.Samples) > 0 {
			first = t.Samples[0]
		}
		p.row(t.Route+t.Consumer, t.Status, number(t.Count), t.ErrorCode, first, brief(t.ErrorMessage))
	}
}
