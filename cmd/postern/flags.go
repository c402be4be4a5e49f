package main

import (
	"cmp"
	"errors"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/timetext"
	"github.com/postern/postern/ops"
)

// duration is a flag such as 30d or 90m. Zero is stored as the least duration
// that the database can hold, since to the library it would mean the default.
type duration struct{ time.Duration }

func (d *duration) Set(value string) error {
	parsed, err := timetext.ParseDuration(text.Trim(value))
	d.Duration = max(parsed, time.Microsecond)
	return err
}

func (d *duration) String() string {
	if d.Duration == 0 {
		return ""
	}
	return d.Duration.String()
}

func (*duration) Type() string { return "duration" }

// nonEmpty calls set with a flag's value. An empty one, as an unset shell
// variable gives, would otherwise widen a selection to everything.
func nonEmpty(flags *pflag.FlagSet, name, usage string, set func(string) error) {
	flags.Func(name, usage, func(value string) error {
		if text.Trim(value) == "" {
			return errors.New("it is empty")
		}
		return set(value)
	})
}

// textFlag takes one value: a second would silently replace the first.
func textFlag(flags *pflag.FlagSet, target *string, name, usage string) {
	nonEmpty(flags, name, usage, func(value string) error { return setOnce(target, value) })
}

// nameFlag is a textFlag for a name that nothing would report as unknown, so that
// an invisible character would silently select no event.
func nameFlag(flags *pflag.FlagSet, target *string, name, usage string) {
	nonEmpty(flags, name, usage, func(value string) error {
		return cmp.Or(text.CheckEnds("the name", value), setOnce(target, value))
	})
}

var errRepeated = errors.New("it takes one value, and already has one")

func setOnce(target *string, value string) error {
	if *target != "" && *target != value {
		return errRepeated
	}
	*target = value
	return nil
}

// spanFlags reads --since and --until together, since one may give the other its day.
func spanFlags(flags *pflag.FlagSet, f *ops.Filter) *timetext.Span {
	var span timetext.Span
	var since, until string
	now := time.Now()
	end := func(typed *string, name, usage string) {
		nonEmpty(flags, name, usage, func(value string) (err error) {
			if *typed != "" {
				return errRepeated
			}
			*typed = text.Trim(value)
			span, err = timetext.ParseSpan(since, until, now)
			f.Since, f.Until = span.Since, span.Until
			return err
		})
	}
	end(&since, "since", "enqueued or received at or after this `time`, in UTC unless it has an offset: 13:30, 'yesterday 2pm', 2026-03-31, 90m")
	end(&until, "until", "enqueued or received before this `time`; a date includes that day")
	return &span
}

func subjectFlags(flags *pflag.FlagSet, aggregateID, aggregateType, tenant *string) {
	textFlag(flags, aggregateID, "aggregate", "the aggregate's `id`, or a command's business key")
	textFlag(flags, aggregateType, "aggregate-type", "the aggregate's `type`")
	textFlag(flags, tenant, "tenant", "the tenant's `id`")
}

func erasureFlags(flags *pflag.FlagSet, f *ops.Filter) {
	subjectFlags(flags, &f.AggregateID, &f.AggregateType, &f.Tenant)
	flags.BoolVar(&f.NoTenant, "no-tenant", false, "the aggregate that has no tenant")
	flags.BoolVar(&f.NoAggregateType, "no-aggregate-type", false, "the aggregate that has no type")
	nonEmpty(flags, "scope", "a `pattern` for the tenant's idempotency scopes, with * for any text; repeat it for several", func(pattern string) error {
		f.Scopes = append(f.Scopes, pattern)
		return text.CheckEnds("the pattern", pattern)
	})
}

// ownerFlags offers a route, a consumer or, for no kind, both.
func ownerFlags(flags *pflag.FlagSet, kind ops.Kind, route, consumer *string) {
	if kind != ops.Inbox {
		textFlag(flags, route, "route", "the route's `name`")
	}
	if kind == ops.Inbox || kind == "" {
		textFlag(flags, consumer, "consumer", "the inbox consumer's `name`")
	}
}

// filterFlags returns the times as they will have been read.
func filterFlags(flags *pflag.FlagSet, f *ops.Filter) *timetext.Span {
	ownerFlags(flags, f.Kind, &f.Route, &f.Consumer)
	return selectionFlags(flags, f)
}

// selectionFlags is filterFlags for a command that names the route otherwise.
func selectionFlags(flags *pflag.FlagSet, f *ops.Filter) *timetext.Span {
	nonEmpty(flags, "id", "an event's `id`; repeat it for several", func(id string) error {
		f.IDs = append(f.IDs, id)
		return nil
	})
	statuses := f.Kind.Statuses()
	if f.Kind == "" {
		statuses = ops.Statuses()
	}
	nonEmpty(flags, "status", "a `list` of "+strings.ToLower(strings.Join(statuses, ", ")), func(list string) error {
		f.Statuses = append(f.Statuses, strings.Split(list, ",")...)
		return nil
	})
	subjectFlags(flags, &f.AggregateID, &f.AggregateType, &f.Tenant)
	nameFlag(flags, &f.Type, "type", "the event's `type`")
	nameFlag(flags, &f.Topic, "topic", "the `topic`, or a command's process or message")
	nameFlag(flags, &f.Source, "source", "the producer's `name`")
	textFlag(flags, &f.CorrelationID, "correlation", "the correlation `id`")
	nameFlag(flags, &f.ErrorCode, "error-code", "the last error's `code`")
	nameFlag(flags, &f.Cause, "cause", "the `fingerprint` of a last error, as status shows it")
	if f.Kind == "" || f.Kind == ops.Outbox {
		flags.BoolVar(&f.ByDelivery, "by-delivery", false, "apply --since and --until to when an event was sent, not enqueued")
	}
	return spanFlags(flags, f)
}
