package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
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

// Scope is what an operation applied to, and how far it got.
type Scope struct {
	Filter Filter  `json:"filter"`
	Rate   float64 `json:"rate,omitempty"`
	Anew   bool    `json:"anew,omitempty"`
	// Lane is the one that was paused or resumed.
	Lane string `json:"lane,omitempty"`
	// To is the new name of a renamed route or consumer.
	To      string `json:"to,omitempty"`
	Matched int64  `json:"matched"`
	Changed int64  `json:"changed"`
	// Unfinished means that it is running, or was interrupted: see [Client.Continue].
	Unfinished bool `json:"unfinished,omitempty"`
	// Abandoned means that [Client.Abandon] ended it.
	Abandoned bool `json:"abandoned,omitempty"`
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

	Rename *renaming `json:"rename,omitempty"`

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
	var list []Operation
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		if limit < 0 || limit > maxPage {
			return errorf(ErrInvalid, "the limit is %d; it must be from 1 to %d", limit, maxPage)
		}
		stored, err := outboxdb.LatestOperations(tx, cmp.Or(limit, 50))
		if err == nil {
			list, err = operationsOf(stored)
		}
		return err
	})
	return list, wrap("operations", err)
}

// operationsOn returns the operations known to concern each event.
func operationsOn(tx *bounded.Tx, events []Event) ([][]Operation, error) {
	history := make([][]Operation, len(events))
	stored, links, err := outboxdb.OperationsOn(tx, positionsOf(events), idsOf(events))
	if err != nil {
		return history, err
	}
	list, err := operationsOf(stored)
	for i, e := range events {
		history[i] = []Operation{}
		for _, op := range list {
			f := op.Scope.Filter
			named := slices.Contains(f.IDs, e.ID) && (f.Kind == Inbox) == (e.Kind == Inbox) && cmp.Or(f.Route, f.Consumer, e.Owner()) == e.Owner()
			if named || slices.Contains(links, outboxdb.Link{Position: e.Position, Operation: op.ID}) {
				history[i] = append(history[i], op)
			}
		}
	}
	return history, err
}
