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
					} else if op.Scope.Abandoned {
						changed += " of " + number(op.Scope.Matched) + ", abandoned"
					}
					on := op.Scope.Filter.Route + op.Scope.Filter.Consumer
					if op.Scope.Lane != "" {
						on += ", lane " + op.Scope.Lane
					} else if tenant := op.Scope.Filter.Tenant; tenant != "" && on != "" {
						on += ", tenant " + tenant
					}
					p.row(number(op.ID), moment(&op.At), op.Action, on, op.Actor, changed, op.Reason)
				}
			})
		}),
	}
	cmd.Flags().IntVar(&limit, "limit", 50, "the most operations to show")
	var audit ops.Audit
	abandon := a.operationCommand("abandon ID", "Give up on the rest of a change that was interrupted",
		func(ctx context.Context, c *ops.Client, id int64) (ops.Result, error) {
			return c.Abandon(ctx, id, audit)
		})
	a.auditFlags(abandon, &audit)
	cmd.AddCommand(abandon, a.operationCommand("continue ID", "Finish a change that was interrupted",
		func(ctx context.Context, c *ops.Client, id int64) (ops.Result, error) {
			return c.Continue(ctx, id, a.changeProgress())
		}))
	return cmd
}

func (a *app) operationCommand(use, short string, run func(context.Context, *ops.Client, int64) (ops.Result, error)) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			id, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return usagef("an operation's id is a number")
			}
			return a.result(run(ctx, c, id))
		}),
	}
}
