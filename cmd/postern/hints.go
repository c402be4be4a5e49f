package main

import (
	"context"
	"errors"
	"slices"

	quote "github.com/postern/postern/internal/shell"
	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

// showSpan says how --since and --until were read.
func (a *app) showSpan(span timetext.Span, f ops.Filter) {
	if span.String() == "" {
		return
	}
	when := "Enqueued or received"
	if f.ByDelivery {
		when = "Sent"
	}
	a.notef("%s %s.", when, span)
	for _, note := range span.Notes {
		a.notef("%s", note)
	}
}

// offerNear names the near matches of a selection that matched nothing. It never acts on one.
func (a *app) offerNear(ctx context.Context, c *ops.Client, typed ops.Filter, matched int64, err error) {
	if matched > 0 || err != nil && !errors.Is(err, ops.ErrNotFound) {
		return
	}
	near, _ := c.Near(ctx, typed) // The command has its answer, with or without a hint.
	for _, f := range near {
		was, is := textArgs(typed), textArgs(f)
		a.notef("In place of %s, did you mean: %s", joinArgs(was, is), joinArgs(is, was))
	}
}

// textArgs returns the flags, with their values, that a near match may differ in.
func textArgs(f ops.Filter) [][2]string {
	args := [][2]string{
		{"--route", f.Route}, {"--consumer", f.Consumer}, {"--tenant", f.Tenant}, {"--aggregate-type", f.AggregateType}, {"--aggregate", f.AggregateID},
		{"--correlation", f.CorrelationID}, {"--type", f.Type}, {"--topic", f.Topic}, {"--source", f.Source}, {"--error-code", f.ErrorCode},
	}
	for _, id := range f.IDs {
		args = append(args, [2]string{"--id", id})
	}
	return args
}

// joinArgs leaves out those that are empty, or among the others.
func joinArgs(args, others [][2]string) string {
	var words []string
	for _, arg := range args {
		if arg[1] != "" && !slices.Contains(others, arg) {
			words = append(words, arg[:]...)
		}
	}
	return quote.Join(words...)
}

// mentionInbox says what a repair of the outbox leaves out of the events that list shows
// for the same flags.
func (a *app) mentionInbox(ctx context.Context, c *ops.Client, f ops.Filter, name string, repair repairFunc) {
	for _, part := range f.Split()[1:] {
		if part.Kind != ops.Inbox {
			continue
		}
		if r, err := repair(c, ctx, ops.Change{Filter: part, Audit: ops.Audit{DryRun: true}}); err == nil && r.Matched > 0 {
			a.notef("This leaves out %s in the inbox. For those, use: postern inbox %s", counted(r.Matched, "event"), name)
		}
	}
}

// withKind gives a filter the kind that a repair takes it for.
func withKind(f ops.Filter) ops.Filter {
	if f.Kind == "" && f.Consumer == "" {
		f.Kind = ops.Outbox
	}
	return f
}
