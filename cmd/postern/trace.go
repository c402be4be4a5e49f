package main

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	quoting "github.com/postern/postern/internal/shell"
	"github.com/postern/postern/ops"
)

var labelled = regexp.MustCompile(`(?s)^([\w.-]+)=(postgres(?:ql)?://.*|\$\{.*)$`)

func (a *app) traceCommand() *cobra.Command {
	var query ops.TraceQuery
	var also []string
	cmd := &cobra.Command{
		Use:   "trace [ID | TYPE/ID]",
		Short: "Show what became of an event, an aggregate or a correlation id",
		Example: "  postern trace 0199a1c2-7b7e-7c11-8f3a-5d2e9b6a4c10\n" +
			"  postern trace ORDER/O-17 --tenant acme\n" +
			"  postern trace --aggregate Q-1042 --also 'orders=${ORDERS_DATABASE_URL}'",
		Args: cobra.MaximumNArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			query.Text = strings.Join(args, "")
			others, closeOthers, err := a.otherClients(also)
			defer closeOthers()
			if err != nil {
				return err
			}
			timeline, err := ops.Trace(ctx, query, append([]*ops.Client{c}, others...)...)
			for _, near := range timeline.Near {
				words := []string{near.String()}
				if near.Tenant != "" {
					words = append(words, "--tenant", near.Tenant)
				}
				a.notef("Did you mean: %s", quoting.Join(words...))
			}
			if len(timeline.Steps) == 0 {
				return err
			}
			return cmp.Or(a.report(timeline, func(p *page) { p.timeline(timeline) }), err)
		}),
	}
	textFlag(cmd.Flags(), &query.EventID, "id", "an event's `id`")
	textFlag(cmd.Flags(), &query.CorrelationID, "correlation", "a correlation `id`")
	subjectFlags(cmd.Flags(), &query.AggregateID, &query.AggregateType, &query.Tenant)
	cmd.Flags().BoolVar(&query.NoTenant, "no-tenant", false, "start from the events that have no tenant")
	alsoFlag(cmd.Flags(), &also)
	return cmd
}

func alsoFlag(flags *pflag.FlagSet, also *[]string) {
	flags.StringArrayVar(also, "also", nil, "another database for traces, as `[NAME=]URL`; repeat it for several")
}

// otherClients opens the databases of --also. Call closeAll even after an error.
func (a *app) otherClients(also []string) (clients []*ops.Client, closeAll func(), err error) {
	closeAll = func() {
		for _, c := range clients {
			c.Close()
		}
	}
	for _, url := range also {
		var name string
		if parts := labelled.FindStringSubmatch(url); parts != nil {
			name, url = parts[1], parts[2]
		}
		if url, err = a.expand(url); err != nil {
			return clients, closeAll, usagef("--also: %w", err)
		}
		other, err := a.client(url, name)
		if err != nil {
			return clients, closeAll, err
		}
		clients = append(clients, other)
	}
	return clients, closeAll, nil
}

func (p *page) timeline(timeline ops.Timeline) {
	p.row("TIME", "DATABASE", "WHERE", "TENANT", "EVENT", "TYPE", "STEP", "DETAIL")
	for _, s := range timeline.Steps {
		what := strings.TrimSpace(s.What + " " + nonZero(s.Operation))
		p.row(moment(&s.At), s.Database, ownerHeading(s.Event)+" "+s.Event.Owner(), s.Event.Tenant, s.Event.ID, s.Event.Type, what, s.Detail)
	}
	for _, name := range timeline.Unread {
		p.section()
		p.linef("The database %s could not be read, so its steps are missing.", name)
	}
	if timeline.Truncated {
		p.section()
		p.linef("There are more events than a trace shows. These are the latest, and the first undelivered ones.")
	}
	if len(timeline.Tenants) > 0 {
		p.section()
		p.linef("These are the events of %d tenants. To choose one, add:", len(timeline.Tenants))
	}
	for _, tenant := range timeline.Tenants {
		if tenant == "" {
			p.linef("  --no-tenant")
		} else {
			p.linef("  --tenant %s", quoting.Join(tenant))
		}
	}
}
