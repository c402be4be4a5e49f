package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

// RenameRoute gives a route's undelivered events, and those that await a replay,
// to another route, new or already running, and retires the old name. They keep
// their ids, topics and places in the log, and start again as pending. Delivered
// events stay under the old name until retention removes them.
//
// No relay may serve the old name, and no discard of its events may be unfinished.
// Run it again if a writer still used that name. A relay that serves the new name
// starts again from its last checkpoint, and repeats what it has sent since.
func (c *Client) RenameRoute(ctx context.Context, from, to string, audit Audit) (Result, error) {
	const action = "rename"
	if from == to || to == "" || len(to) > 255 {
		return Result{}, wrap(action, errorf(ErrInvalid, "the new name must differ from the old, and have from 1 to 255 bytes"))
	}
	if err := text.CheckEnds("the new name", to); err != nil {
		return Result{}, wrap(action, errorf(ErrInvalid, "%v", err))
	}
	if err := storable(from, to); err != nil {
		return Result{}, wrap(action, err)
	}
	return c.once(ctx, action, audit, Scope{Filter: Filter{Route: from}, To: to}, func(tx *bounded.Tx, result *Result) error {
		events, err := withdraw(tx, from, result)
		if err != nil {
			return err
		}
		if err := requireDiscardsFinished(tx, events.Positions); err != nil {
			return err
		}
		if err := events.MoveTo(tx, to); errors.Is(err, outboxdb.ErrDuplicate) {
			return errorf(ErrRefused, "%q already has an event with the id or the version of one of %q; retire %[2]q and discard its events instead", to, from)
		} else if err != nil {
			return err
		}
		result.Notes, err = obstacles(tx, Outbox, map[string]bool{to: true})
		return err
	})
}

// RetireRoute marks a route that no relay serves as no longer in use: nothing
// reports it as unserved, and any relay's retention removes its old events.
//
// If it has undelivered events, confirm is shown their count and says whether to
// discard them. With a nil confirm, such a route is refused.
func (c *Client) RetireRoute(ctx context.Context, name string, audit Audit, confirm func(Result) bool) (Result, error) {
	if err := storable(name); err != nil {
		return Result{}, wrap("retire", err)
	}
	// No lock is held while someone makes up their mind.
	var shown []int64
	counted, err := c.retire(ctx, name, Audit{DryRun: true}, func(positions []int64) bool {
		shown = positions
		return true
	})
	switch {
	case err != nil:
		return counted, err
	case counted.Matched > 0 && confirm == nil:
		return counted, wrap("retire", errorf(ErrRefused,
			"the route %q has undelivered events (%d); let a relay deliver them, rename the route, or retire it with --discard", name, counted.Matched))
	case audit.DryRun:
		return counted, nil
	}
	if err := audit.validate(); err != nil {
		return Result{}, wrap("retire", err)
	}
	if counted.DryRun = false; counted.Matched > 0 && !confirm(counted) {
		return counted, wrap("retire", errorf(ErrUnconfirmed, "the discard of %d was not confirmed, so nothing has changed", counted.Matched))
	}
	return c.retire(ctx, name, audit, func(positions []int64) bool {
		return !slices.ContainsFunc(positions, func(p int64) bool {
			_, counted := slices.BinarySearch(shown, p)
			return !counted
		})
	})
}

func (c *Client) retire(ctx context.Context, name string, audit Audit, mayDiscard func([]int64) bool) (Result, error) {
	return c.once(ctx, "retire", audit, Scope{Filter: Filter{Route: name}}, func(tx *bounded.Tx, result *Result) error {
		events, err := withdraw(tx, name, result)
		if err != nil {
			return err
		}
		if !mayDiscard(events.Positions) {
			return errorf(ErrRefused, "more events have arrived on %q; a writer still uses it", name)
		}
		return events.Discard(tx)
	})
}

// withdraw retires a route, and counts its undelivered events.
func withdraw(tx *bounded.Tx, name string, result *Result) (events outboxdb.Withdrawal, err error) {
	if name == "" {
		return events, errorf(ErrInvalid, "name a route")
	}
	if _, err := readCursors(tx, name); err != nil {
		return events, err
	}
	if err := cmp.Or(requireRelayed(tx, result.Action, name), requireNoBackfill(tx, name)); err != nil {
		return events, err
	}
	events, err = outboxdb.Withdraw(tx, name, result.Operation)
	if errors.Is(err, outboxdb.ErrServed) {
		err = errorf(ErrRefused, "a relay serves the route %q; take it out of the relays' configuration first", name)
	}
	result.Matched, result.Changed = int64(len(events.Positions)), int64(len(events.Positions))
	return events, err
}
