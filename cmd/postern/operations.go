package main

import (
	"context"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) operationsCommand() *cobra.Command {
	var limit int
	var before int64
	cmd := &cobra.Command{
		Use:   "operations",
		Short: "List the changes that operators have made",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			list, err := c.OperationsBefore(ctx, before, limit)
			if err != nil {
				return err
			}
			return a.report(map[string][]ops.Operation{"operations": list}, func(p *page) { p.operations(c, list, limit) })
		}),
	}
	cmd.Flags().IntVar(&limit, "limit", 50, "the most operations to show")
	cmd.Flags().Int64Var(&before, "before", 0, "show those with a lower `number`")
	var audit ops.Audit
	abandon := a.operationCommand("abandon ID", "Give up on the rest of a change that was interrupted",
		func(ctx context.Context, c *ops.Client, id int64) error { return a.result(c.Abandon(ctx, id, audit)) })
	a.auditFlags(abandon, &audit)
	cmd.AddCommand(abandon,
		a.operationCommand("continue ID", "Finish a change that was interrupted",
			func(ctx context.Context, c *ops.Client, id int64) error {
				return a.result(c.Continue(ctx, id, a.changeProgress()))
			}),
		a.operationCommand("show ID", "Show one change, and its first events",
			func(ctx context.Context, c *ops.Client, id int64) error {
				op, err := c.Operation(ctx, id)
				if err != nil {
					return err
				}
				return a.report(op, func(p *page) { p.operation(op) })
			}))
	return cmd
}

func (a *app) operationCommand(use, short string, run func(context.Context, *ops.Client, int64) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			id, err := strconv.ParseInt(args[0], 10, 64)
			if err != nil {
				return usagef("an operation's id is a number")
			}
			return run(ctx, c, id)
		}),
	}
}

func (p *page) operations(c *ops.Client, list []ops.Operation, limit int) {
	p.row("ID", "TIME", "ACTION", "ON", "ACTOR", "CHANGED", "REASON")
	for _, op := range list {
		p.row(number(op.ID), moment(&op.At), op.Action, subjectOf(op), op.Actor, progressOf(op.Scope), op.Reason)
	}
	for _, op := range list {
		if op.Scope.Unfinished {
			p.section()
			p.linef("To finish operation %d, run: %s", op.ID, c.Command("operations", "continue", number(op.ID)))
		}
	}
	if n := len(list); n > 0 && n == limit && list[n-1].ID > 1 {
		p.section()
		p.linef("For older ones, add: --before %d", list[n-1].ID)
	}
}

func (p *page) operation(op ops.OperationDetail) {
	for _, field := range [][2]string{
		{"operation", number(op.ID)}, {"action", op.Action}, {"on", subjectOf(op.Operation)}, {"time", moment(&op.At)},
		{"actor", op.Actor}, {"reason", op.Reason}, {"changed", progressOf(op.Scope)}, {"waiting for a relay", nonZero(op.Waiting)},
		{"to finish it", op.Continue}, {"to give it up", op.Abandon},
	} {
		p.field(field[0], field[1])
	}
	for _, e := range op.Scope.Events {
		p.field("event", e.ID+" of "+e.Route+e.Consumer)
	}
	if more := op.Scope.Changed - int64(len(op.Scope.Events)); more > 0 && len(op.Scope.Events) > 0 {
		p.field("other events", number(more))
	}
}

func subjectOf(op ops.Operation) string {
	var words strings.Builder
	for _, phrase := range op.Subject() {
		words.WriteString(phrase.Words + phrase.Value)
	}
	return words.String()
}

func progressOf(s ops.Scope) string {
	switch {
	case s.Unfinished:
		return number(s.Changed) + " of " + number(s.Matched) + ", unfinished"
	case s.Abandoned:
		return number(s.Changed) + " of " + number(s.Matched) + ", abandoned"
	}
	return number(s.Changed)
}
