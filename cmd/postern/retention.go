package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

// period is a flag that says how long rows are kept.
type period struct{ duration }

func (p *period) Set(value string) error {
	err := p.duration.Set(value)
	if err == nil && p.Duration < time.Millisecond {
		return errors.New("that would keep nothing; give a period such as 30d")
	}
	return err
}

func (a *app) retentionCommand() *cobra.Command {
	var outbox, inbox, workflow period
	var idempotency bool
	var reason, actor string
	cmd := &cobra.Command{
		Use:   "retention",
		Short: "Delete old settled rows, once",
		Long: "Delete old settled rows, once, on every route and for every consumer; never what is\n" +
			"undelivered or unprocessed. With no flag, it follows the policy that each has stored.\n" +
			"With flags, it cleans the tables that they name, and asks before it goes below a policy.",
		Example: "  postern retention\n  postern retention --outbox 30d --inbox 60d",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			cleanup := ops.Cleanup{Outbox: outbox.Duration, Inbox: inbox.Duration, Workflow: workflow.Duration, Idempotency: idempotency}
			cleanup.Stored = max(cleanup.Outbox, cleanup.Inbox, cleanup.Workflow) == 0 && !idempotency
			cleanup.Reason, cleanup.Actor = reason, a.actor(actor)
			cleanup.Skipped = func(note string) { a.notef("%s", note) }
			cleanup.Confirm = func(notes []string) bool { return a.ask(ctx, notes) }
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
	cmd.Flags().Var(&inbox, "inbox", "delete the messages finished and last seen longer ago than this")
	cmd.Flags().Var(&workflow, "workflow", "forget the commands finished longer ago than this")
	cmd.Flags().BoolVar(&idempotency, "idempotency", false, "delete the idempotency records that have expired")
	cmd.Flags().StringVar(&reason, "reason", "", "why, for the record of a run that goes below a policy")
	actorFlag(cmd.Flags(), &actor)
	a.yesFlag(cmd.Flags())
	cmd.AddCommand(a.resetRetentionCommand())
	return cmd
}

func (a *app) resetRetentionCommand() *cobra.Command {
	cmd := a.targetCommand("", "reset", "Drop the retention policies that stopped instances left", (*ops.Client).ResetRetention)
	cmd.Flags().Bool("idempotency", false, "the demand to archive idempotency records")
	cmd.MarkFlagsOneRequired("route", "consumer", "idempotency")
	cmd.MarkFlagsMutuallyExclusive("route", "consumer", "idempotency")
	return cmd
}
