package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

func (a *app) backfillCommand() *cobra.Command {
	b := ops.Backfill{Filter: ops.Filter{Kind: ops.Outbox}}
	var span *timetext.Span
	cmd := &cobra.Command{
		Use:   "backfill NEW --from OLD",
		Short: "Give a route the history that another still has",
		Long: "Copy to a route the events that it lacks, with the same ids, each key's in order with its live ones.\n" +
			"The route sends nothing until that is finished. Run it again if a writer still lacked the route.\n" +
			"A route's Match and Reshape are code: to apply them, call ops.Client.Backfill.",
		Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			if b.From == "" {
				return usagef("name the route to copy from, with --from")
			}
			a.showSpan(*span, b.Filter)
			b.Route.Name, b.Confirm, b.Progress = args[0], a.confirmer(ctx), a.changeProgress()
			result, err := c.Backfill(ctx, b)
			if typed := b.Filter; len(result.Notes) == 0 {
				typed.Route = b.From
				a.offerNear(ctx, c, typed, result.Matched, err)
			}
			return a.result(result, err)
		}),
	}
	textFlag(cmd.Flags(), &b.From, "from", "the `route` to copy from (required)")
	nameFlag(cmd.Flags(), &b.Route.Topic, "to-topic", "the copies' `topic` (default that of NEW's own events, or else NEW)")
	cmd.Flags().BoolVar(&b.KeepTopics, "keep-topics", false, "leave each copy the topic that it has on OLD")
	span = selectionFlags(cmd.Flags(), &b.Filter)
	a.auditFlags(cmd, &b.Audit)
	return cmd
}
