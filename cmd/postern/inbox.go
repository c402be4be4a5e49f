package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) inboxRenameCommand() *cobra.Command {
	var audit ops.Audit
	var yes bool
	cmd := &cobra.Command{
		Use:   "rename OLD NEW",
		Short: "Give a consumer's parked messages and memory to another name",
		Long: "Give a consumer's parked messages, and all that it remembers, to another name, new or in use.\n" +
			"Instances of either name may be running. If it is interrupted, run it again.",
		Args: cobra.ExactArgs(2),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			return a.result(c.RenameConsumer(ctx, args[0], args[1], audit, a.confirmer(ctx, yes)))
		}),
	}
	a.auditFlags(cmd, &audit)
	yesFlag(cmd.Flags(), &yes)
	return cmd
}
