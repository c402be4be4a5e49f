package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

// repairFunc is a method of ops.Client such as Retry.
type repairFunc func(*ops.Client, context.Context, ops.Change) (ops.Result, error)

// eventCommands returns the commands for one kind of event. With no kind, list
// and show cover all, and a change takes the outbox, or the inbox if given a consumer.
func (a *app) eventCommands(kind ops.Kind) []*cobra.Command {
	commands := []*cobra.Command{
		a.listCommand(kind), a.showCommand(kind),
		a.repairCommand(kind, "retry", "Try failed or dead events again now", (*ops.Client).Retry),
		a.repairCommand(kind, "discard", "Give up on parked events, or by id on any that waits, and release those behind them", (*ops.Client).Discard),
		a.targetCommand(kind, "pause", "Stop a route or a consumer, or one of its lanes or tenants, until it is resumed", (*ops.Client).Pause),
		a.targetCommand(kind, "resume", "Undo a pause", (*ops.Client).Resume),
	}
	if kind != ops.Inbox {
		commands = append(commands, a.repairCommand(kind, "replay", "Send published or discarded events again, with the same ids", (*ops.Client).Replay))
	}
	return commands
}

func (a *app) repairCommand(kind ops.Kind, name, short string, repair repairFunc) *cobra.Command {
	change := &ops.Change{Filter: ops.Filter{Kind: kind}}
	var span *timetext.Span
	cmd := a.changeCommand(name, short, change, func(c *ops.Client, ctx context.Context, ch ops.Change) (ops.Result, error) {
		a.showSpan(*span, ch.Filter)
		if kind == "" && name != "replay" {
			a.mentionInbox(ctx, c, ch.Filter, name, repair)
		}
		result, err := repair(c, ctx, ch)
		a.offerNear(ctx, c, withKind(ch.Filter), result.Matched, err)
		return result, err
	})
	span = filterFlags(cmd.Flags(), &change.Filter)
	if name == "retry" || name == "replay" {
		cmd.Flags().Float64Var(&change.Rate, "rate", 0, "the most `events` to send per second (default no limit)")
	}
	if name == "forget" {
		cmd.Flags().BoolVar(&change.Anew, "anew", false, "give the events that the handler enqueues new ids, so that they take effect again too")
	}
	if kind != ops.Inbox {
		change.Wait = 10 * time.Second
		nonEmpty(cmd.Flags(), "wait", "the `duration` to wait for a relay to take the change up (default 10s)", func(text string) (err error) {
			change.Wait, err = timetext.ParseDuration(text)
			return err
		})
	}
	return cmd
}

func (a *app) eraseCommand() *cobra.Command {
	var change ops.Change
	cmd := a.changeCommand("erase", "Remove the stored payloads, headers and errors of an aggregate or a tenant", &change, (*ops.Client).Erase)
	erasureFlags(cmd.Flags(), &change.Filter)
	return cmd
}

func (a *app) changeCommand(name, short string, change *ops.Change, repair repairFunc) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			change.Confirm, change.Progress = a.confirmer(ctx), a.changeProgress()
			return a.result(repair(c, ctx, *change))
		}),
	}
	a.auditFlags(cmd, &change.Audit)
	return cmd
}

// targetCommand returns a change to a route or a consumer, or to a part of one.
func (a *app) targetCommand(kind ops.Kind, name, short string, set func(*ops.Client, context.Context, ops.Target, ops.Audit) (ops.Result, error)) *cobra.Command {
	var target ops.Target
	var audit ops.Audit
	cmd := &cobra.Command{
		Use: name, Short: short, Args: cobra.NoArgs,
		RunE: a.withClient(func(ctx context.Context, c *ops.Client, _ []string) error {
			return a.result(set(c, ctx, target, audit))
		}),
	}
	ownerFlags(cmd.Flags(), kind, &target.Route, &target.Consumer)
	textFlag(cmd.Flags(), &target.Lane, "lane", "only the lane of this `name`, as status shows it; a topic covers all its tenants")
	textFlag(cmd.Flags(), &target.Tenant, "tenant", "only this `tenant`")
	a.auditFlags(cmd, &audit)
	return cmd
}

func (a *app) yesFlag(flags *pflag.FlagSet) {
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask for confirmation")
}

// auditFlags gives every change --yes, so that a script need not know which ones ask.
func (a *app) auditFlags(cmd *cobra.Command, audit *ops.Audit) {
	a.recordFlags(cmd, audit)
	cmd.Flags().BoolVar(&audit.DryRun, "dry-run", false, "say what would change, and change nothing")
	a.yesFlag(cmd.Flags())
}

// recordFlags asks who makes a change, and why.
func (a *app) recordFlags(cmd *cobra.Command, audit *ops.Audit) {
	cmd.Flags().StringVar(&audit.Reason, "reason", "", "why, for the record (required)")
	actorFlag(cmd.Flags(), &audit.Actor)
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !audit.DryRun && strings.TrimSpace(audit.Reason) == "" {
			return usagef("a change needs --reason")
		}
		audit.Actor = a.actor(audit.Actor)
		return nil
	}
}

func actorFlag(flags *pflag.FlagSet, actor *string) {
	flags.StringVar(actor, "actor", "", "who, for the record (default $POSTERN_ACTOR, or user@host)")
}

func (a *app) actor(given string) string {
	return cmp.Or(given, a.getenv("POSTERN_ACTOR"), localUser())
}

func localUser() string {
	name := "uid " + number(os.Getuid()) // A container's user may have no name.
	if u, err := user.Current(); err == nil {
		name = u.Username
	}
	host, _ := os.Hostname() // Only a label.
	return name + "@" + host
}

func (a *app) changeProgress() func(ops.Result) {
	notef := a.progress()
	return func(r ops.Result) {
		line := fmt.Sprintf("%s: %d of %d (operation %d)", r.Action, r.Changed, r.Matched, r.Operation)
		if r.Operation == 0 {
			line = r.Action + ": not yet begun"
		}
		if r.Action == "backfill" && len(r.Notes) > 0 { // What it waits for.
			line += ". " + r.Notes[0]
		}
		notef("%s", line)
	}
}

// result reports a change.
func (a *app) result(r ops.Result, err error) error {
	if errors.Is(err, ops.ErrUnconfirmed) {
		return fmt.Errorf("%w; add --yes to go on without being asked", err)
	} else if err != nil {
		return err
	}
	return a.report(r, func(p *page) {
		what := counted(r.Changed, "event")
		if r.DryRun {
			what = counted(r.Matched, "event")
		} else if r.Changed != r.Matched {
			what += " of the " + number(r.Matched) + " selected"
		}
		if r.Action == "pause" || r.Action == "resume" || r.Action == "reset-retention" || r.Action == "abandon" {
			what = "done"
			if r.DryRun {
				what = "possible"
			}
		}
		switch {
		case r.DryRun:
			p.linef("%s (dry run): %s. Nothing has changed.", r.Action, what)
		case r.Repeat:
			p.linef("%s: already recorded as operation %d.", r.Action, r.Operation)
		case r.Operation == 0:
			p.linef("%s: 0 events match. Nothing has changed.", r.Action)
		default:
			p.linef("%s: %s. Recorded as operation %d.", r.Action, what, r.Operation)
		}
		if r.DryRun {
			p.examples(r)
		}
		if r.Waiting > 0 {
			p.linef("Still to be taken up by a relay: %d.", r.Waiting)
		}
		for _, note := range r.Notes {
			p.row(note)
		}
	})
}
