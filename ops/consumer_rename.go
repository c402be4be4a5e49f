package ops

import (
	"context"
	"fmt"
	"slices"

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
		err = c.db.Read(ctx, func(tx *bounded.Tx) error { return surveyRename(tx, from, to, &result) })
	}
	if err != nil || audit.DryRun {
		result.Operation = 0
		return result, wrap(action, err)
	}
	if result.Operation == 0 {
		if confirm == nil || !confirm(result) {
			return result, wrap(action, errorf(ErrUnconfirmed, "the rename was not confirmed, so nothing has changed"))
		}
		err = c.db.Retry(ctx, func(tx *bounded.Tx) error { return beginRename(tx, from, to, audit, &result) })
		if err != nil {
			return Result{Action: action}, wrap(action, err)
		}
	}
	if err = c.carryOut(ctx, &result, nil, nil); err == nil {
		err = c.db.Read(ctx, func(tx *bounded.Tx) error { return explainRename(tx, to, &result) })
	}
	return result, wrap(action, err)
}

// lineage is a row of inbox_lineage, or what stands for it if there is none.
type lineage struct {
	Original, Successor, Predecessor string
	Operation                        int64
}

func readLineage(tx *bounded.Tx, name string) (l lineage, err error) {
	err = tx.Row(`SELECT coalesce(original, name), coalesce(successor, ''), coalesce(predecessor, ''), coalesce(operation_id, 0)
		FROM (SELECT @name::text AS name) n LEFT JOIN @schema@.inbox_lineage ON consumer = name`,
		bounded.Args{"name": name}).Scan(&l.Original, &l.Successor, &l.Predecessor, &l.Operation)
	return l, err
}

// surveyRename refuses a rename or counts it. If it has begun already, the result
// gets its operation.
func surveyRename(tx *bounded.Tx, from, to string, result *Result) error {
	result.Operation, result.Notes = 0, nil
	old, err := readLineage(tx, from)
	if err != nil {
		return err
	}
	target, err := readLineage(tx, to)
	switch {
	case err != nil:
		return err
	case old.Successor == to:
		result.Operation, result.Repeat = target.Operation, target.Predecessor == ""
		if result.Repeat {
			result.Notes = []string{fmt.Sprintf("%q is already a former name of %q.", from, to)}
		}
		return nil
	case old.Predecessor != "", target.Predecessor != "":
		unfinished := old.Operation
		if old.Predecessor == "" {
			unfinished = target.Operation
		}
		return errorf(ErrRefused, "another rename is unfinished; first run: postern operations continue %d", unfinished)
	case target.Successor != "" && target.Successor != from:
		return errorf(ErrRefused, "%q is a former name of %q; choose another", to, target.Successor)
	}
	if _, err := consumerNames(tx, from); err != nil {
		return err
	}
	names, err := consumerNames(tx, "")
	if err != nil {
		return err
	}
	if slices.Contains(names, to) {
		result.Notes = []string{fmt.Sprintf("%q has run already. The two become one consumer, which cannot be undone.", to)}
	}
	return tx.Row(`SELECT count(*) FROM @schema@.inbox_parked WHERE consumer = @from`, bounded.Args{"from": from}).Scan(&result.Matched)
}

// beginRename leads the old name to the new, and holds both.
func beginRename(tx *bounded.Tx, from, to string, audit Audit, result *Result) error {
	for _, name := range []string{min(from, to), max(from, to)} {
		if err := awaitHandlers(tx, name); err != nil {
			return err
		}
	}
	if err := surveyRename(tx, from, to, result); err != nil || result.Operation != 0 {
		return err
	}
	result.Notes = nil
	old, err := readLineage(tx, from)
	if err != nil {
		return err
	}
	target, err := readLineage(tx, to)
	if err != nil {
		return err
	}
	j := job{
		Scope:  Scope{Filter: Filter{Kind: Inbox, Consumer: from}, To: to, Matched: result.Matched, Unfinished: true},
		Rename: &renaming{Seed: target.Original},
	}
	if err := tx.Row(`SELECT clock_timestamp()`, nil).Scan(&j.Started); err != nil {
		return err
	}
	if result.Operation, err = audit.record(tx, result.Action, j); err != nil {
		return err
	}
	return tx.ExecAll(bounded.Args{"from": from, "to": to, "original": old.Original, "operation": result.Operation},
		`UPDATE @schema@.inbox_lineage SET successor = @to WHERE successor = @from`,
		`DELETE FROM @schema@.inbox_lineage WHERE consumer IN (@from, @to)`,
		`INSERT INTO @schema@.inbox_lineage (consumer, original, successor, predecessor, held, operation_id)
		 VALUES (@from, @original, @to, NULL, false, NULL), (@to, @original, NULL, @from, true, @operation::bigint)`,
		moveConsumerSQL, movePauseSQL, moveBookmarksSQL, copyPolicySQL)
}

func explainRename(tx *bounded.Tx, to string, result *Result) error {
	var j job
	err := tx.Row(`SELECT detail FROM @schema@.operation WHERE id = @id`, bounded.Args{"id": result.Operation}).Scan(&j)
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
