package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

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
	yesFlag(cmd.Flags(), new(bool))
	return cmd
}
