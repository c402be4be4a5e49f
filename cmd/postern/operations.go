package main

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) operationsCommand() *cobra.Command {
	var limit int
	cmd := &cobra.Command{
		Use:   "operations",
		Short: "List the changes that operators have made",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			list, err := c.Operations(ctx, limit)
			if err != nil {
				return err
			}
			return a.report(map[string][]ops.Operation{"operations": list}, func(p *page) {
				p.row("ID", "TIME", "ACTION", "ON", "ACTOR", "CHANGED", "REASON")
				for _, op := range list {
					changed := number(op.Scope.Changed)
					if op.Scope.Unfinished {
						changed += " of " + number(op.Scope.Matched) + ", unfinished"
					}
					p.row(number(op.ID), moment(&op.At), op.Action, op.Scope.Filter.Route+op.Scope.Filter.Consumer, op.Actor, changed, op.Reason)
				}
			})
		}),
	}
	cmd.Flags().IntVar(&limit, "limit", 50, "the most operations to show")
	cmd.AddCommand(&cobra.Command{
		Use:   "continue ID",
		Short: "Finish a change that was interrupted",
		Args:  cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			id, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return usagef("an operation's id is a number")
			}
			return a.result(c.Continue(ctx, id, a.changeProgress()))
		}),
	})
	return cmd
}
