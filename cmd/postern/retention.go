package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) retentionCommand() *cobra.Command {
	var outbox, inbox, workflow duration
	var idempotency bool
	cmd := &cobra.Command{
		Use:   "retention",
		Short: "Delete old settled rows, once",
		Long: "Delete old settled rows, once, on every route and for every consumer. It asks nothing,\n" +
			"and never deletes what is undelivered or unprocessed. It cleans the tables that flags\n" +
			"name; with no flag, it cleans all four by the defaults: 30d, 60d, 60d and expiry.",
		Example: "  postern retention --outbox 30d --inbox 60d",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			cleanup := ops.Cleanup{Outbox: outbox.Duration, Inbox: inbox.Duration, Workflow: workflow.Duration, Idempotency: idempotency}
			if max(cleanup.Outbox, cleanup.Inbox, cleanup.Workflow) == 0 && !idempotency {
				cleanup = ops.DefaultCleanup()
			}
			const counts = "%d outbox events, %d inbox rows, %d workflow commands and %d idempotency records"
			notef := a.progress()
			cleanup.Progress = func(d ops.Deleted) { notef("So far: "+counts, d.Outbox, d.Inbox, d.Workflow, d.Idempotency) }
			d, err := c.Retain(ctx, cleanup)
			if err != nil {
				return err
			}
			return a.report(map[string]ops.Deleted{"deleted": d}, func(p *page) {
				p.linef("Deleted "+counts+".", d.Outbox, d.Inbox, d.Workflow, d.Idempotency)
			})
		}),
	}
	cmd.Flags().Var(&outbox, "outbox", "delete the events published or discarded longer ago than this")
	cmd.Flags().Var(&inbox, "inbox", "forget the messages finished longer ago than this")
	cmd.Flags().Var(&workflow, "workflow", "forget the commands finished longer ago than this")
	cmd.Flags().BoolVar(&idempotency, "idempotency", false, "delete the idempotency records that have expired")
	return cmd
}
