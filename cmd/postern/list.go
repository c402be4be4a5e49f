package main

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) listCommand(kind ops.Kind) *cobra.Command {
	filter := ops.Filter{Kind: kind}
	var at ops.Page
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List events, newest first",
		Args:  cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			listing, err := c.List(ctx, filter, at)
			if err != nil {
				return err
			}
			return a.report(listing, func(p *page) { p.listing(listing) })
		}),
	}
	filterFlags(cmd.Flags(), &filter)
	cmd.Flags().IntVar(&at.Limit, "limit", 50, "the most events to show")
	cmd.Flags().StringVar(&at.After, "after", "", "go on from the `page` that the last listing named")
	return cmd
}

func ownerHeading(e ops.Event) string {
	if e.Kind == ops.Inbox {
		return "consumer"
	}
	return "route"
}

func (p *page) listing(listing ops.Listing) {
	if len(listing.Events) == 0 {
		p.linef("No events match.")
		return
	}
	p.row("ID", strings.ToUpper(ownerHeading(listing.Events[0])), "STATUS", "TYPE", "AGGREGATE", "CREATED", "ATTEMPTS", "NOTE")
	for _, e := range listing.Events {
		note := cmp.Or(e.ErrorMessage, e.ErrorCode)
		if e.BlockedBy != "" {
			note = "blocked by " + e.BlockedBy
		} else if e.Status == ops.StatusHeld && e.ErrorCode == "" {
			note = "in a backlog"
		}
		p.row(e.ID, e.Owner(), e.Status, e.Type, e.AggregateID, moment(&e.CreatedAt), number(e.Attempts), brief(note))
	}
	if listing.Next != "" {
		p.section()
		p.linef("For more, add: --after %s", listing.Next)
	}
}
