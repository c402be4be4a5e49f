package ops

import (
	"context"
	"errors"
	"slices"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Erase removes what is stored about an aggregate or a tenant: the payloads,
// headers and error messages of its events, commands and inbox messages, and for a
// whole tenant its idempotent responses. Ids, keys and times stay, so
// deduplication still works. An erased event cannot be replayed or retried.
//
// The filter sets AggregateID, with whatever tells it from others of that id, or
// Tenant, with Scopes if need be. Erase fails with [ErrRefused], and says why, if
// that is ambiguous, or while any such event is undelivered or unprocessed.
func (c *Client) Erase(ctx context.Context, ch Change) (Result, error) {
	f, rest := ch.Filter, ch.Filter
	rest.Tenant, rest.AggregateID, rest.AggregateType = "", "", ""
	aggregate := f.AggregateID != "" && len(f.Scopes) == 0
	tenant := f.AggregateID == "" && f.Tenant != "" && f.AggregateType == "" && !f.NoAggregateType
	if !rest.empty() || rest.Kind != "" && rest.Kind != Outbox || !aggregate && !tenant {
		return Result{}, wrap(erase.name, errorf(ErrInvalid, "select an aggregate by its id, or a whole tenant and its scopes, and nothing else"))
	}
	return c.change(ctx, &erase, ch)
}

var erase = repair{
	name: "erase", statuses: map[Kind][]string{Outbox: endedStatuses},
	skip: whyErased, notes: scopeNotes, verify: requireErased,
	check: func(tx *bounded.Tx, f Filter) (int64, error) {
		if err := requireErasable(tx, f); err != nil {
			return 0, err
		}
		return remnants.Count(tx, f.subject())
	},
	apply: func(tx *bounded.Tx, _ int64, _ *job, batch []Event) (int64, error) {
		positions := positionsOf(batch)
		copies, err := outboxdb.ReshapedCopies(tx, positions)
		if err != nil {
			return 0, err
		}
		for _, c := range fromOutbox(Outbox, copies) {
			if !slices.Contains(endedStatuses, c.Status) {
				return 0, undelivered(c.ID, c.Route, c.Status)
			}
			positions = append(positions, c.Position)
		}
		if err = outboxdb.Erase(tx, positions); errors.Is(err, outboxdb.ErrMovedOn) {
			return 0, errorf(ErrRefused, "%v", err)
		}
		return int64(len(batch)), err
	},
	finish: func(tx *bounded.Tx, f Filter) (int64, error) {
		changed, err := remnants.Erase(tx, f.subject())
		if err != nil {
			return 0, err
		}
		// This comes second, so that it sees a message that a retry took back first.
		if err := requireErasable(tx, f); err != nil {
			return 0, err
		}
		if err := inboxdb.EraseReports(tx); err != nil {
			return 0, err
		}
		return changed, outboxdb.EraseOutages(tx)
	},
}

var remnants = slices.Concat(outboxdb.Remnants, inboxdb.Remnants)

func requireErasable(tx *bounded.Tx, f Filter) error {
	for _, require := range []func(*bounded.Tx, Filter) error{requireKnownScopes, requireOneSubject, requireDelivered} {
		if err := require(tx, f); err != nil {
			return err
		}
	}
	return nil
}

// requireErased reports the events that an erasure left, because they came after
// its count or were being replayed as it passed them.
func requireErased(tx *bounded.Tx, f Filter) error {
	left, err := outboxdb.FirstUnerased(tx, f.subject())
	if left != "" {
		return errorf(ErrRefused, "the rest is erased, but event %q, and maybe others, came or was replayed after the count; erase again", left)
	}
	return err
}

// requireDelivered refuses a subject that has an event whose payload is still needed.
func requireDelivered(tx *bounded.Tx, f Filter) error {
	f.Statuses = append([]string{StatusPending, StatusPublishing}, parkedStatuses...)
	events, err := find(tx, f, walk{limit: 1, ascending: true})
	if err != nil {
		return err
	} else if len(events) > 0 {
		return undelivered(events[0].ID, events[0].Route, events[0].Status)
	}
	parked, err := inboxdb.FirstUnfinished(tx, f.subject())
	if err != nil {
		return err
	} else if parked != nil {
		return undelivered(parked.ID, parked.Consumer, parked.Status)
	}
	waiting, err := outboxdb.FirstReplay(tx, f.subject())
	if waiting != "" {
		return errorf(ErrRefused, "event %q is undelivered: it awaits a replay", waiting)
	}
	return err
}

func undelivered(id, owner, status string) error {
	return errorf(ErrRefused, "event %q of %q is undelivered (%s); let it be delivered, or discard it, first", id, owner, status)
}
