package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
	"github.com/postern/postern/transports/debezium"
)

const debeziumStartHelp = `Hand a route to Debezium, while its writers and its relay run.

This makes a publication and a slot, waits until the relay has delivered every
older event, and prints the connector for Kafka Connect's POST /connectors.
The relay must serve the route as debezium+kafka://, and must keep running.
If the command is interrupted, run it again.`

const debeziumStopHelp = `Take a route back from Debezium.

The relay at once sends all that the slot has not confirmed. The command then
waits for you to delete the connector, and drops the slot and the publication.
If it is interrupted, run it again.`

// debeziumOptions are the flags of the debezium commands.
type debeziumOptions struct {
	app        *app
	audit      ops.Audit
	maxPayload int
	settings   map[string]string
}

func (a *app) debeziumCommand() *cobra.Command {
	o := &debeziumOptions{app: a, settings: map[string]string{}}
	start := &cobra.Command{
		Use: "start ROUTE", Short: "Hand a route to Debezium, and print its connector", Long: debeziumStartHelp,
		Args: cobra.ExactArgs(1), RunE: o.withAdmin(o.start),
	}
	config := &cobra.Command{
		Use: "config ROUTE", Short: "Print the connector of a route that is handed over",
		Args: cobra.ExactArgs(1), RunE: o.withAdmin(o.config),
	}
	stop := &cobra.Command{
		Use: "stop ROUTE", Short: "Take a route back from Debezium", Long: debeziumStopHelp,
		Args: cobra.ExactArgs(1), RunE: o.withAdmin(o.stop),
	}
	status := &cobra.Command{
		Use: "status", Short: "List the routes that are handed over, with their slots",
		Args: cobra.NoArgs, RunE: o.withAdmin(o.status),
	}
	start.Flags().IntVar(&o.maxPayload, "max-payload", 0, "the most `bytes` of payload that the route takes meanwhile (default 990000)")
	for _, cmd := range []*cobra.Command{start, stop} {
		a.recordFlags(cmd, &o.audit)
	}
	for _, cmd := range []*cobra.Command{start, config} {
		cmd.Flags().StringArray("set", nil, "a connector setting, as `NAME=VALUE`; repeat it for several")
	}
	return group("debezium", "Hand a Kafka route to Debezium, or take it back", start, config, stop, status)
}

func (o *debeziumOptions) withAdmin(fn func(context.Context, *debezium.Admin, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		// Read here, since cobra would quote a malformed one, which may be a password.
		pairs, _ := cmd.Flags().GetStringArray("set") // Some commands lack the flag.
		for i, pair := range pairs {
			name, value, found := strings.Cut(pair, "=")
			if name = strings.TrimSpace(name); !found || name == "" {
				return usagef("--set number %d is not of the form NAME=VALUE", i+1)
			}
			o.settings[name] = value
		}
		if err := debezium.CheckSettings(o.settings); err != nil {
			return usageError{err}
		}
		url, err := o.app.url()
		if err := cmp.Or(o.app.refuseTimeout("a hand-over waits until it is interrupted"), err); err != nil {
			return err
		}
		admin, err := debezium.NewAdmin(url, o.app.schema)
		if err != nil {
			return usageError{err}
		}
		defer admin.Close()
		return fn(cmd.Context(), admin, args)
	}
}

func (o *debeziumOptions) change(route string) debezium.Change {
	return debezium.Change{
		Route: route, Actor: o.audit.Actor, Reason: o.audit.Reason, MaxPayload: o.maxPayload,
		Waiting: func(what string) { o.app.notef("Waiting for %s.", what) },
	}
}

func (o *debeziumOptions) start(ctx context.Context, admin *debezium.Admin, args []string) error {
	h, err := admin.Start(ctx, o.change(args[0]))
	if err != nil {
		return err
	}
	o.app.notef("The route %q is handed over. Its events wait in slot %s until you create this connector.", h.Route, h.Slot)
	return o.config(ctx, admin, args)
}

func (o *debeziumOptions) config(ctx context.Context, admin *debezium.Admin, args []string) error {
	connector, err := admin.Connector(ctx, args[0], o.settings)
	if err != nil {
		return err
	}
	o.app.json = true // It is for Kafka Connect to read.
	return o.app.report(connector, nil)
}

func (o *debeziumOptions) stop(ctx context.Context, admin *debezium.Admin, args []string) error {
	if err := admin.Stop(ctx, o.change(args[0])); err != nil {
		return err
	}
	return o.app.report(map[string]string{"route": args[0], "state": "stopped"}, func(p *page) {
		p.linef("The relay delivers %q again, and its slot is dropped. Delete its connector if you have not.", args[0])
	})
}

func (o *debeziumOptions) status(ctx context.Context, admin *debezium.Admin, _ []string) error {
	list, err := admin.Handovers(ctx)
	if err != nil {
		return err
	}
	return o.app.report(list, func(p *page) {
		if len(list) == 0 {
			p.linef("No route is handed to Debezium.")
			return
		}
		p.row("ROUTE", "STATE", "SLOT", "HEALTH", "LAG BYTES")
		for _, h := range list {
			p.row(h.Route, string(h.State), h.Slot, h.Health, number(h.LagBytes))
		}
	})
}
