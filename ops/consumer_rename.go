package ops

import (
	"context"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

// RenameConsumer gives all that is stored for a consumer to another name, new or
// already in use. An event that either name has finished stays finished, and
// follow-up ids stay as they were. Instances that still have the old name work on
// under the new one.
//
// The consumer begins no message while its parked messages and versions move,
// and runs while its record of finished events does. If the call is interrupted,
// make it again, or use [Client.Continue].
//
// confirm is shown the count of parked messages, and says whether to go on.
func (c *Client) RenameConsumer(ctx context.Context, from, to string, audit Audit, confirm func(Result) bool) (Result, error) {
	const action = "rename"
	result := Result{Action: action, DryRun: audit.DryRun}
	if from == "" || from == to || to == "" || len(to) > 255 {
		return result, wrap(action, errorf(ErrInvalid, "give the old name, and a new one that differs from it and has from 1 to 255 bytes"))
	}
	if err := text.CheckEnds("the new name", to); err != nil {
		return result, wrap(action, errorf(ErrInvalid, "%v", err))
	}
	err := storable(from, to)
	if err == nil {
		err = audit.validate()
	}
	if err == nil {
		err = c.db.Read(ctx, func(tx *bounded.Tx) error {
			_, _, err := checkRename(tx, from, to, &result)
			return err
		})
	}
	if err != nil || audit.DryRun {
		result.Operation = 0
		return result, wrap(action, err)
	}
	if result.Operation == 0 {
		if confirm == nil || !confirm(result) {
			return result, wrap(action, errorf(ErrUnconfirmed, "the rename was not confirmed, so nothing has changed"))
		}
		err = c.write(ctx, func(tx *bounded.Tx) error { return beginRename(tx, from, to, audit, &result) })
		if err != nil {
			return Result{Action: action}, wrap(action, err)
		}
	}
	if err = c.carryOut(ctx, &result, nil, nil); err == nil {
		err = c.db.Read(ctx, func(tx *bounded.Tx) error { return explainRename(tx, to, &result) })
	}
	return result, wrap(action, err)
}

// checkRename refuses a rename or counts it, and returns both names' lineages. If it
// has begun already, the result gets its operation.
func checkRename(tx *bounded.Tx, from, to string, result *Result) (old, target inboxdb.Lineage, err error) {
	result.Operation, result.Notes = 0, nil
	if old, err = inboxdb.ReadLineage(tx, from); err == nil {
		target, err = inboxdb.ReadLineage(tx, to)
	}
	const unfinished = "another rename is unfinished; first run: postern operations continue %d"
	switch {
	case err != nil:
	case old.Successor == to:
		result.Operation, result.Repeat = target.Operation, target.Predecessor == ""
		if result.Repeat {
			result.Notes = []string{fmt.Sprintf("%q is already a former name of %q.", from, to)}
		}
	case old.Predecessor != "":
		err = errorf(ErrRefused, unfinished, old.Operation)
	case target.Predecessor != "":
		err = errorf(ErrRefused, unfinished, target.Operation)
	case target.Successor != "" && target.Successor != from:
		err = errorf(ErrRefused, "%q is a former name of %q; choose another", to, target.Successor)
	default:
		err = countRename(tx, from, to, result)
	}
	return old, target, err
}

func countRename(tx *bounded.Tx, from, to string, result *Result) error {
	if _, err := consumerNames(tx, from); err != nil {
		return err
	}
	names, err := inboxdb.ConsumerNames(tx)
	if err != nil {
		return err
	}
	if slices.Contains(names, to) {
		result.Notes = []string{fmt.Sprintf("%q has run already. The two become one consumer, which cannot be undone.", to)}
	}
	result.Matched, err = inboxdb.Rename{From: from, To: to}.CountParked(tx)
	return err
}

func beginRename(tx *bounded.Tx, from, to string, audit Audit, result *Result) error {
	if err := inboxdb.AwaitHandlers(tx, from, to); err != nil {
		return err
	}
	old, target, err := checkRename(tx, from, to, result)
	if err != nil || result.Operation != 0 {
		return err
	}
	result.Notes = nil
	j := job{
		Scope:  Scope{Filter: Filter{Kind: Inbox, Consumer: from}, To: to, Matched: result.Matched, Unfinished: true},
		Rename: &renaming{Seed: target.Original},
	}
	if j.Started, err = tx.Now(); err != nil {
		return err
	}
	if result.Operation, err = audit.record(tx, result.Action, j); err != nil {
		return err
	}
	return j.consumerRename().Begin(tx, old.Original, result.Operation)
}

func (j *job) consumerRename() inboxdb.Rename {
	return inboxdb.Rename{From: j.Filter.Consumer, To: j.To, Started: j.Started}
}

// renaming is how far the rename of a consumer has got.
type renaming inboxdb.RenameProgress

func (r *renaming) step(tx *bounded.Tx, operation int64, j *job) error {
	parked, more, err := j.consumerRename().Step(tx, (*inboxdb.RenameProgress)(r))
	if err != nil {
		return err
	}
	j.Changed, j.Unfinished = j.Changed+parked, more
	return j.save(tx, operation)
}

func explainRename(tx *bounded.Tx, to string, result *Result) error {
	_, j, err := readJob(tx, result.Operation)
	if err != nil || j.Rename == nil {
		return err
	}
	if result.Repeat {
		result.Matched, result.Changed = 0, 0
		return nil
	}
	result.Notes = append(result.Notes, "The count is of parked messages. All else that was stored has moved too.")
	if j.Changed < j.Matched {
		result.Notes = append(result.Notes, fmt.Sprintf("%q had finished the others, so they are not handled again.", to))
	}
	if j.Rename.Twice > 0 {
		result.Notes = append(result.Notes, fmt.Sprintf("Events that both names had processed before the rename: %d, such as %s.",
			j.Rename.Twice, quoted(j.Rename.TwiceSamples)))
	}
	notes, err := consumerObstacles(tx, map[string]bool{to: true})
	result.Notes = append(result.Notes, notes...)
	return err
}
