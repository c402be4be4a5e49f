package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) routeCommand() *cobra.Command {
	var audit ops.Audit
	var discard bool
	rename := &cobra.Command{
		Use:   "rename OLD NEW",
		Short: "Give a route's undelivered events to another name",
		Long:  "Give a route's undelivered events to another name, new or in use, and retire the old one.\nNo relay may serve the old name. Run it again if a writer still used that name.",
		Args:  cobra.ExactArgs(2),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			return a.result(c.RenameRoute(ctx, args[0], args[1], audit))
		}),
	}
	retire := &cobra.Command{
		Use:   "retire NAME",
		Short: "Mark a route that no relay serves as no longer in use",
		Args:  cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			var confirm func(ops.Result) bool
			if discard {
				confirm = a.confirmer(ctx)
			}
			return a.result(c.RetireRoute(ctx, args[0], audit, confirm))
		}),
	}
	retire.Flags().BoolVar(&discard, "discard", false, "discard its undelivered events, rather than refuse")
	for _, cmd := range []*cobra.Command{rename, retire} {
		a.auditFlags(cmd, &audit)
	}
	return group("route", "Fill, rename or retire a route", a.backfillCommand(), rename, retire)
}
