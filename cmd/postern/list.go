package main

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) listCommand(kind ops.Kind) *cobra.Command {
	filter := ops.Filter{Kind: kind}
	var at ops.Page
	cmd := &cobra.Command{Use: "list", Short: "List events, newest first", Args: cobra.NoArgs}
	if kind == "" {
		cmd.Short = "List the events of the outbox and the inbox, newest first"
	}
	span := filterFlags(cmd.Flags(), &filter)
	cmd.Flags().IntVar(&at.Limit, "limit", 50, "the most events to show")
	cmd.Flags().StringVar(&at.After, "after", "", "go on from the `page` that the last listing named")
	cmd.RunE = a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
		a.showSpan(*span, filter)
		found, err := c.Search(ctx, filter, at)
		if err == nil {
			err = a.report(found, func(p *page) { p.found(found) })
		}
		a.offerNear(ctx, c, filter, found.Total, err)
		return err
	})
	return cmd
}

func ownerHeading(e ops.Event) string {
	if e.Kind == ops.Inbox {
		return "consumer"
	}
	return "route"
}

func (p *page) found(found ops.Found) {
	if len(found.Events) == 0 {
		p.linef("No events match.")
	} else {
		p.listing(found.Events)
		p.section()
		total := counted(found.Total, "event")
		if found.AtLeast {
			total = "at least " + total
		}
		p.linef("Shown: %d of %s.", len(found.Events), total)
	}
	if found.Note != "" {
		p.row(found.Note)
	}
	if found.Previous != "" {
		p.linef("For newer ones, add: --after %s", found.Previous)
	}
	if found.Next != "" {
		p.linef("For more, add: --after %s", found.Next)
	}
}

func (p *page) listing(events []ops.Event) {
	owners := make([]string, len(events))
	for i, e := range events {
		owners[i] = strings.ToUpper(ownerHeading(e))
	}
	slices.Sort(owners)
	p.row("ID", strings.Join(slices.Compact(owners), " OR "), "STATUS", "TYPE", "TENANT", "AGGREGATE", "CREATED", "ATTEMPTS", "NOTE")
	for _, e := range events {
		note := cmp.Or(e.ErrorMessage, e.ErrorCode)
		if e.BlockedBy != "" {
			note = "blocked by " + e.BlockedBy
		} else if e.Status == ops.StatusHeld && e.ErrorCode == "" {
			note = "in a backlog"
		}
		p.row(e.ID, e.Owner(), e.Status, e.Type, e.Tenant, aggregateOf(e), moment(&e.CreatedAt), number(e.Attempts), brief(note))
	}
}

func aggregateOf(e ops.Event) string {
	if e.AggregateType == "" || e.AggregateID == "" {
		return e.AggregateID
	}
	return e.AggregateType + "/" + e.AggregateID
}
