package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// carryOut runs an operation's batches on its events, which it loads if they are
// nil. Each batch locks the record and stores its progress there, so an
// interruption or a second caller repeats nothing.
func (c *Client) carryOut(ctx context.Context, result *Result, events selection, progress func(Result)) error {
	j := job{Scope: Scope{Unfinished: true}}
	var verify func(*bounded.Tx, Filter) error
	for j.Unfinished {
		err := c.write(ctx, func(tx *bounded.Tx) (err error) {
			result.Action, j, err = lockJob(tx, result.Operation)
			if err == nil && j.Unfinished && j.Rename != nil {
				return j.Rename.step(tx, result.Operation, &j)
			}
			r := repairs[result.Action]
			if err != nil || !j.Unfinished || r == nil {
				j.Unfinished = false
				return err
			}
			if events == nil && !j.unlisted {
				if events, err = loadSelection(tx, result.Operation); err != nil {
					events = nil
					return err
				}
			}
			j.events, verify = events, r.verify
			return r.step(tx, result.Operation, &j)
		})
		if errors.Is(err, ErrNotFound) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w; to finish the work, run: postern operations continue %d", err, result.Operation)
		}
		result.Matched, result.Changed = j.Matched, j.Changed
		if progress != nil {
			progress(*result)
		}
	}
	if j.Abandoned {
		return errAbandoned(result.Operation, j)
	} else if verify == nil {
		return nil
	}
	return c.db.Read(ctx, func(tx *bounded.Tx) error { return verify(tx, j.Filter) })
}

func errAbandoned(operation int64, j job) error {
	return errorf(ErrRefused, "operation %d was abandoned at %d of %d events", operation, j.Changed, j.Matched)
}

// Continue finishes an operation that was interrupted, from where it stopped.
// It does nothing to a finished one. progress may be nil.
func (c *Client) Continue(ctx context.Context, operation int64, progress func(Result)) (Result, error) {
	result := Result{Operation: operation}
	op, err := c.Operation(ctx, operation)
	if op.Action == backfillAction {
		result.Action = op.Action
		err := (&backfiller{Client: c, result: &result, progress: progress}).finish(ctx)
		return result, wrap("continue", err)
	} else if err != nil {
		return result, wrap("continue", errors.Unwrap(err))
	}
	if err = c.carryOut(ctx, &result, nil, progress); err == nil {
		err = c.await(ctx, &result, 0)
	}
	if err == nil {
		result.explainShortfall()
	}
	return result, wrap("continue", err)
}

// Abandon gives up on the rest of a repair that was interrupted. What it has changed
// stays changed. A backfill puts what it has copied in order, and releases its route.
func (c *Client) Abandon(ctx context.Context, operation int64, audit Audit) (Result, error) {
	var backfill bool
	result, err := c.once(ctx, "abandon", audit, Scope{Operation: operation}, func(tx *bounded.Tx, result *Result) error {
		action, j, err := lockJob(tx, operation)
		switch {
		case err != nil:
			return err
		case !j.Unfinished:
			return errorf(ErrRefused, "operation %d is finished", operation)
		case repairs[action] == nil && j.Backfill == nil:
			return errorf(ErrRefused, "a %s cannot be left half done; run: postern operations continue %d", action, operation)
		}
		result.Matched, result.Changed = 1, 1
		result.Notes = []string{fmt.Sprintf("Operation %d ends at %d of %d events.", operation, j.Changed, j.Matched)}
		if backfill = j.Backfill != nil; backfill {
			return j.abandonBackfill(tx, operation)
		}
		j.Unfinished, j.Abandoned = false, true
		return cmp.Or(outboxdb.DropSelection(tx, operation), j.save(tx, operation))
	})
	if err == nil && backfill && !audit.DryRun {
		_, err = (&backfiller{Client: c, result: &Result{Operation: operation}}).carryOut(ctx)
		err = wrap("abandon", err)
	}
	return result, err
}

// requireDiscardsFinished refuses to make events pending again that an unfinished
// discard has yet to reach, since it would no longer apply to them.
func requireDiscardsFinished(tx *bounded.Tx, positions []int64) error {
	unfinished, err := outboxdb.Unfinished(tx, discard.name)
	for _, operation := range unfinished {
		events, err := loadSelection(tx, operation)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(positions, func(p int64) bool { return events.hasMember(uint64(p)) }) {
			return errorf(ErrRefused, "an unfinished discard has some of these events, which would be sent; "+
				"first run `postern operations continue %d`, or `postern operations abandon %[1]d` to keep them", operation)
		}
	}
	return err
}
