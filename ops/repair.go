package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Retry makes FAILED, DEAD and SCHEDULED events due now, and DISCARDED inbox
// messages too. A filter with neither ids nor statuses leaves out the SCHEDULED
// and DISCARDED ones. Only ids or their code select the "forgotten" ones.
func (c *Client) Retry(ctx context.Context, ch Change) (Result, error) {
	return c.change(ctx, &retry, ch)
}

// Replay sends PUBLISHED or DISCARDED events again, with the same id, each at
// the back of its key's line. A filter with neither ids nor statuses leaves out
// the DISCARDED ones. To have a consumer take one again, [Client.Forget] it first.
// Asking a route for events from before its time is [ErrNotFound]: see [Client.Backfill].
func (c *Client) Replay(ctx context.Context, ch Change) (Result, error) {
	result, err := c.change(ctx, &replay, ch)
	if f, _ := ch.Filter.clean(); f.Kind == Outbox && f.Route != "" && result.Matched == 0 && !result.Repeat && (err == nil || errors.Is(err, ErrNotFound)) {
		err = c.pointToBackfill(ctx, f, err)
	}
	return result, err
}

// Forget deletes the inbox's record of finished events, so that a consumer
// processes them again if they arrive again. The filter must name the consumer.
func (c *Client) Forget(ctx context.Context, ch Change) (Result, error) {
	if ch.Filter.Consumer == "" {
		return Result{}, wrap(forget.name, c.db.Read(ctx, func(tx *bounded.Tx) error {
			names, err := consumerNames(tx, "")
			if err != nil {
				return err
			}
			return errorf(ErrInvalid, "name the consumer that is to forget; the consumers are: %s", quoted(names))
		}))
	}
	return c.change(ctx, &forget, ch)
}

// SkipGap gives up on the missing versions that inbox messages wait for, so
// that those messages run.
func (c *Client) SkipGap(ctx context.Context, ch Change) (Result, error) {
	ch.Filter.Kind = Inbox
	return c.change(ctx, &skipGap, ch)
}

// Dismiss deletes the stored messages that reused the selected events' ids for
// another payload, type or tenant. They were never handled.
func (c *Client) Dismiss(ctx context.Context, ch Change) (Result, error) {
	ch.Filter.Kind = Inbox
	return c.change(ctx, &dismiss, ch)
}

// repairs finds a repair by the name in its record.
var repairs = map[string]*repair{
	retry.name: &retry, discard.name: &discard, replay.name: &replay, forget.name: &forget,
	skipGap.name: &skipGap, dismiss.name: &dismiss, erase.name: &erase,
}

func everywhere(statuses ...string) map[Kind][]string {
	return map[Kind][]string{Outbox: statuses, Inbox: statuses, Workflow: statuses}
}

var retry = repair{
	name: "retry", explicit: []string{StatusScheduled, StatusDiscarded}, parkedOnly: true, paced: true, skip: whyNotRestorable,
	statuses: map[Kind][]string{Outbox: {StatusFailed, StatusDead, StatusScheduled}, Workflow: {StatusFailed, StatusDead, StatusScheduled}, Inbox: {StatusFailed, StatusDead, StatusScheduled, StatusDiscarded}},
	apply: func(tx *bounded.Tx, operation int64, j *job, batch []Event) (int64, error) {
		if j.Filter.Kind != Inbox {
			return request(tx, outboxdb.Retry, operation, j, batch)
		}
		due, err := j.schedule(tx, len(batch))
		if err != nil {
			return 0, err
		}
		return retryInbox(tx, batch, due)
	},
}

var discard = repair{
	name: "discard", statuses: everywhere(parkedStatuses...), explicit: []string{StatusHeld, StatusScheduled}, parkedOnly: true, releases: true,
	byID: []string{StatusPending, StatusPublishing},
	apply: func(tx *bounded.Tx, operation int64, j *job, batch []Event) (int64, error) {
		if j.Filter.Kind == Inbox {
			return inboxdb.Discard(tx, inboxRefs(batch))
		}
		j.Provisional = true
		return request(tx, outboxdb.Discard, operation, j, batch)
	},
}

var replay = repair{
	name: "replay", explicit: []string{StatusDiscarded}, paced: true, notes: replayNotes,
	statuses: map[Kind][]string{Outbox: {StatusPublished, StatusDiscarded}, Workflow: {StatusSucceeded, StatusMisrouted, StatusDiscarded}},
	skip: func(e Event) string {
		if e.ExpiresAt != nil && !e.ExpiresAt.After(time.Now()) {
			return "it has not been worth sending since " + stamp(*e.ExpiresAt)
		}
		return whyErased(e)
	},
	apply: func(tx *bounded.Tx, operation int64, j *job, batch []Event) (int64, error) {
		return request(tx, outboxdb.Replay, operation, j, batch)
	},
}

func whyErased(e Event) string {
	if e.Erased {
		return "its payload has been erased"
	}
	return ""
}

var forget = repair{
	name: "forget", statuses: map[Kind][]string{Inbox: {StatusProcessed, StatusSkipped, StatusStale, StatusGivenUp, StatusDiscarded}},
	skip: func(e Event) string {
		if e.Conflicts > 0 {
			return "another message reused its id; look at that one, then run `postern inbox dismiss`"
		}
		return ""
	},
	apply: func(tx *bounded.Tx, _ int64, j *job, batch []Event) (int64, error) {
		if j.Anew {
			lineage, err := inboxdb.ReadLineage(tx, j.Filter.Consumer)
			if err == nil {
				err = inboxdb.Reseed(tx, cmp.Or(lineage.Successor, j.Filter.Consumer), inboxRefs(batch))
			}
			if err != nil {
				return 0, err
			}
		}
		return inboxdb.Forget(tx, inboxRefs(batch))
	},
}

var skipGap = repair{
	name: "skip-gap", statuses: map[Kind][]string{Inbox: {StatusHeld}}, parkedOnly: true,
	skip: func(e Event) string {
		if !slices.Contains([]string{"early_version", "version_gap"}, e.ErrorCode) {
			return "it waits for no missing version"
		}
		return ""
	},
	apply: func(tx *bounded.Tx, _ int64, _ *job, batch []Event) (int64, error) {
		return inboxdb.SkipGaps(tx, inboxRefs(batch))
	},
}

var dismiss = repair{
	name: "dismiss", statuses: map[Kind][]string{Inbox: Inbox.Statuses()},
	skip: func(e Event) string {
		if e.Conflicts == 0 {
			return "no other message reused its id"
		}
		return ""
	},
	apply: func(tx *bounded.Tx, _ int64, j *job, batch []Event) (int64, error) {
		return inboxdb.DismissConflicts(tx, inboxRefs(batch), j.Started)
	},
}
