package main

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/postern/postern/ops"
)

func (a *app) showCommand(kind ops.Kind) *cobra.Command {
	lookup := ops.Lookup{Kind: kind}
	cmd := &cobra.Command{
		Use:   "show ID",
		Short: "Show all that is stored about one event",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, args []string) error {
			if (lookup.ID == "") == (len(args) == 0) {
				return usagef("give one event id")
			}
			lookup.ID += strings.Join(args, "")
			details, err := c.Show(ctx, lookup)
			if err != nil {
				a.offerNear(ctx, c, ops.Filter{Kind: kind, IDs: []string{lookup.ID}, Route: lookup.Route, Consumer: lookup.Consumer, Source: lookup.Source}, 0, err)
				return err
			}
			return a.report(map[string][]ops.Detail{"events": details}, func(p *page) {
				for _, d := range details {
					p.detail(d)
				}
			})
		}),
	}
	textFlag(cmd.Flags(), &lookup.ID, "id", "the event's `id`, in place of the argument")
	textFlag(cmd.Flags(), &lookup.Source, "source", "the producer's `name`")
	ownerFlags(cmd.Flags(), kind, &lookup.Route, &lookup.Consumer)
	cmd.Flags().BoolVar(&lookup.Content, "payload", false, "show the payload and the headers too")
	return cmd
}

func (p *page) detail(d ops.Detail) {
	p.section()
	for _, field := range [][2]string{
		{"id", d.ID}, {"stored in", string(d.Kind)}, {ownerHeading(d.Event), d.Owner()}, {"status", d.Status},
		{"blocked by", d.BlockedBy}, {"type", d.Type}, {"event version", nonZero(d.EventVersion)},
		{"source", d.Source}, {"topic", d.Topic}, {"key", d.Key},
		{"tenant", d.Tenant}, {"aggregate type", d.AggregateType}, {"aggregate", d.AggregateID},
		{"aggregate version", nonZero(d.AggregateVersion)}, {"correlation", d.CorrelationID}, {"caused by", d.CausationID},
		{"trace", d.TraceID}, {"occurred", moment(d.OccurredAt)}, {"created", moment(&d.CreatedAt)}, {"settled", moment(d.SettledAt)},
		{"attempts", number(d.Attempts)}, {"next attempt", moment(d.NextAttemptAt)}, {"moved", moment(d.MovedAt)}, {"expires", moment(d.ExpiresAt)},
		{"error code", d.ErrorCode}, {"last error", d.ErrorMessage}, {"receipt", d.Receipt},
		{"duplicates", nonZero(d.Duplicates)}, {"conflicts", nonZero(d.Conflicts)},
		{"process instance", d.ProcessInstanceID}, {"content type", d.ContentType}, {"payload bytes", nonZero(d.PayloadBytes)},
	} {
		p.field(field[0], field[1])
	}
	for _, op := range d.Operations {
		p.field("operation "+number(op.ID), op.Action+" by "+op.Actor+" at "+moment(&op.At)+": "+op.Reason)
	}
	for _, r := range d.Requests {
		p.field("waits for a relay", r.Action+", of operation "+number(r.Operation))
	}
	for _, name := range slices.Sorted(maps.Keys(d.Headers)) {
		p.field("header", name+": "+d.Headers[name])
	}
	p.field("payload", string(d.Payload))
	for _, payload := range d.Conflicting {
		p.field("other payload", string(payload))
	}
}
