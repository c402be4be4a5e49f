package main

import (
	"context"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/ops"
)

var labelled = regexp.MustCompile(`(?s)^([\w.-]+)=(postgres(?:ql)?://.*|\$\{.*)$`)

func (a *app) traceCommand() *cobra.Command {
	var query ops.TraceQuery
	var also []string
	cmd := &cobra.Command{
		Use:   "trace [ID]",
		Short: "Show what became of an event, an aggregate or a correlation id",
		Example: "  postern trace 0199a1c2-7b7e-7c11-8f3a-5d2e9b6a4c10\n" +
			"  postern trace --aggregate Q-1042 --also 'orders=${ORDERS_DATABASE_URL}'",
		Args: cobra.MaximumNArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			if len(args) > 0 && query.EventID != "" {
				return usagef("give one event id")
			}
			query.EventID += strings.Join(args, "")
			others, closeOthers, err := a.otherClients(also)
			defer closeOthers()
			if err != nil {
				return err
			}
			timeline, err := ops.Trace(ctx, query, append([]*ops.Client{c}, others...)...)
			if err != nil {
				return err
			}
			return a.report(timeline, func(p *page) { p.timeline(timeline) })
		}),
	}
	textFlag(cmd.Flags(), &query.EventID, "id", "the event's `id`, in place of the argument")
	textFlag(cmd.Flags(), &query.CorrelationID, "correlation", "a correlation `id`")
	subjectFlags(cmd.Flags(), &query.AggregateID, &query.AggregateType, &query.Tenant)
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
	p.row("TIME", "DATABASE", "WHERE", "EVENT", "TYPE", "STEP", "DETAIL")
	for _, s := range timeline.Steps {
		p.row(moment(&s.At), s.Database, ownerHeading(s.Event)+" "+s.Event.Owner(), s.Event.ID, s.Event.Type, s.What, s.Detail)
	}
	if timeline.Truncated {
		p.section()
		p.linef("There are more events than a trace shows. These are the latest, and the first undelivered ones.")
	}
}
