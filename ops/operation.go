package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Operation is the record of one change.
type Operation struct {
	ID     int64     `json:"id"`
	Action string    `json:"action"`
	Actor  string    `json:"actor"`
	Reason string    `json:"reason"`
	At     time.Time `json:"at"`
	Scope  Scope     `json:"scope"`
}

// job is an operation's stored detail: its scope, and what it needs to continue.
type job struct {
	Scope
	// Started leaves out the events that came after the selection was counted.
	Started time.Time `json:"started,omitzero"`
	After   *place    `json:"after,omitempty"`
	// Due is when the next event of a rate-limited change is due.
	Due   time.Time `json:"due,omitzero"`
	Phase phase     `json:"phase,omitempty"`
	// Digest stands for the events that were confirmed.
	Digest string `json:"digest,omitempty"`
	// Provisional means that Changed may count events that a relay was sending.
	Provisional bool `json:"provisional,omitempty"`

	Rename   *renaming    `json:"rename,omitempty"`
	Backfill *backfilling `json:"backfill,omitempty"`

	events selection
	// unlisted marks a job of format 1, which has only its filter to go by.
	unlisted bool
}

// phase says which statuses a job is going through.
type phase string

const (
	onlyPhase phase = ""
	heldPhase phase = "held"
	restPhase phase = "rest"
)

// readJob returns an operation with its detail.
func readJob(tx *bounded.Tx, id int64) (outboxdb.Operation, job, error) {
	return loadJob(tx, id, false)
}

// lockJob keeps others from a job until the transaction ends.
func lockJob(tx *bounded.Tx, id int64) (action string, j job, err error) {
	op, j, err := loadJob(tx, id, true)
	return op.Action, j, err
}

func loadJob(tx *bounded.Tx, id int64, lock bool) (op outboxdb.Operation, j job, err error) {
	if op, err = outboxdb.ReadOperation(tx, id, lock); err == nil {
		err = json.Unmarshal(op.Detail, &j)
	} else if errors.Is(err, outboxdb.ErrNotFound) {
		err = errorf(ErrNotFound, "there is no operation %d; `postern operations` lists them", id)
	}
	j.unlisted = j.Digest == ""
	return op, j, err
}

// Audit says who makes a change and why. Both are required.
type Audit struct {
	Actor  string
	Reason string
	// DryRun reports what would change, and changes and records nothing.
	DryRun bool
}

func (a Audit) validate() error {
	const most = 2000
	switch {
	case len(a.Actor) > most || len(a.Reason) > most:
		return errorf(ErrInvalid, "the actor and the reason may each have %d bytes at most", most)
	case a.DryRun:
		return nil
	case strings.TrimSpace(a.Reason) == "":
		return errorf(ErrInvalid, "a change needs a reason")
	case strings.TrimSpace(a.Actor) == "":
		return errorf(ErrInvalid, "a change needs an actor")
	}
	return storable(a.Actor, a.Reason)
}

func (a Audit) record(tx *bounded.Tx, action string, j job) (int64, error) {
	return outboxdb.RecordOperation(tx, action, a.Actor, a.Reason, j)
}

func (j job) save(tx *bounded.Tx, id int64) error { return outboxdb.UpdateOperation(tx, id, j) }

func operationsOf(stored []outboxdb.Operation) ([]Operation, error) {
	list := make([]Operation, len(stored))
	for i, op := range stored {
		list[i] = Operation{ID: op.ID, Action: op.Action, Actor: op.Actor, Reason: op.Reason, At: op.At}
		if err := json.Unmarshal(op.Detail, &list[i].Scope); err != nil {
			return nil, fmt.Errorf("operation %d: %w", op.ID, err)
		}
	}
	return list, nil
}

// Operations returns the latest changes, newest first. The default limit is 50.
func (c *Client) Operations(ctx context.Context, limit int) ([]Operation, error) {
	return c.OperationsBefore(ctx, 0, limit)
}

// OperationsBefore is [Client.Operations] for those with a lower number, unless that is zero.
func (c *Client) OperationsBefore(ctx context.Context, number int64, limit int) ([]Operation, error) {
	var list []Operation
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		if limit < 0 || limit > maxPage {
			return errorf(ErrInvalid, "the limit is %d; it must be from 1 to %d", limit, maxPage)
		} else if number < 0 {
			return errorf(ErrInvalid, "%d is no operation's number", number)
		}
		stored, err := outboxdb.OperationsBefore(tx, cmp.Or(number, math.MaxInt64), cmp.Or(limit, 50))
		if err == nil {
			list, err = operationsOf(stored)
		}
		return err
	})
	return list, wrap("operations", err)
}

// OperationDetail is an operation, and what remains of it.
type OperationDetail struct {
	Operation
	// Waiting counts its requests that no relay has taken up yet.
	Waiting int64 `json:"waiting"`
	// Continue is the command that finishes it, if it is unfinished, and Abandon
	// the one that gives up on the rest, if that can be done.
	Continue string `json:"continue,omitempty"`
	Abandon  string `json:"abandon,omitempty"`
}

// Operation returns one by its number, or [ErrNotFound].
func (c *Client) Operation(ctx context.Context, number int64) (OperationDetail, error) {
	var d OperationDetail
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		op, j, err := readJob(tx, number)
		if err != nil {
			return err
		}
		d.Operation = Operation{ID: op.ID, Action: op.Action, Actor: op.Actor, Reason: op.Reason, At: op.At, Scope: j.Scope}
		if repairs[op.Action] != nil && j.Filter.Kind != Inbox {
			d.Waiting, err = outboxdb.CountRequests(tx, number)
		}
		return err
	})
	if id := strconv.FormatInt(number, 10); d.Scope.Unfinished {
		d.Continue = c.Command("operations", "continue", id)
		if repairs[d.Action] != nil || d.Action == backfillAction {
			d.Abandon = c.Command("operations", "abandon", id, "--reason", "WHY")
		}
	}
	return d, wrap("operations", err)
}
