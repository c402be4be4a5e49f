package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) inboxCommand() *cobra.Command {
	return group("inbox", "Inspect and repair consumers' messages", append(a.eventCommands(ops.Inbox),
		a.repairCommand(ops.Inbox, "forget", "Let a consumer process an event again if it arrives again", (*ops.Client).Forget),
		a.repairCommand(ops.Inbox, "skip-gap", "Give up on the missing versions that messages wait for", (*ops.Client).SkipGap),
		a.repairCommand(ops.Inbox, "dismiss", "Delete the stored messages that reused an event's id", (*ops.Client).Dismiss),
		a.inboxRenameCommand(), a.dismissLossCommand(),
	)...)
}

func (a *app) inboxRenameCommand() *cobra.Command {
	var audit ops.Audit
	cmd := &cobra.Command{
		Use:   "rename OLD NEW",
		Short: "Give a consumer's parked messages and memory to another name",
		Long: "Give a consumer's parked messages, and all that it remembers, to another name, new or in use.\n" +
			"Instances of either name may be running. If it is interrupted, run it again.",
		Args: cobra.ExactArgs(2),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			return a.result(c.RenameConsumer(ctx, args[0], args[1], audit, a.confirmer(ctx)))
		}),
	}
	a.auditFlags(cmd, &audit)
	return cmd
}

func (a *app) dismissLossCommand() *cobra.Command {
	var audit ops.Audit
	cmd := &cobra.Command{
		Use:   "dismiss-loss NUMBER",
		Short: "End the report of messages that a broker dropped; reconcile gives the number",
		Args:  cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			id, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return usagef("dismiss-loss takes the number that `postern reconcile` gives the loss")
			}
			return a.result(c.DismissLoss(ctx, id, audit))
		}),
	}
	a.auditFlags(cmd, &audit)
	return cmd
}
