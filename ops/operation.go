package ops

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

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
	// To is the new name of a renamed route or consumer.
	To      string `json:"to,omitempty"`
	Matched int64  `json:"matched"`
	Changed int64  `json:"changed"`
	// Unfinished means that it is running, or was interrupted: see [Client.Continue].
	Unfinished bool `json:"unfinished,omitempty"`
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

func lockJob(tx *bounded.Tx, id int64) (action string, j job, err error) {
	err = tx.Row(`SELECT action, detail FROM @schema@.operation WHERE id = @id FOR NO KEY UPDATE`, bounded.Args{"id": id}).Scan(&action, &j)
	if errors.Is(err, sql.ErrNoRows) {
		err = errorf(ErrNotFound, "there is no operation %d; `postern operations` lists them", id)
	}
	j.unlisted = j.Digest == ""
	return action, j, err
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

func (a Audit) record(tx *bounded.Tx, action string, j job) (id int64, err error) {
	detail, err := json.Marshal(j)
	if err != nil {
		return 0, err
	}
	err = tx.Row(`INSERT INTO @schema@.operation (action, actor, reason, detail)
		VALUES (@action, @actor, @reason, @detail::jsonb) RETURNING id`,
		bounded.Args{"action": action, "actor": a.Actor, "reason": a.Reason, "detail": string(detail)}).Scan(&id)
	return id, err
}

func (j job) save(tx *bounded.Tx, id int64) error {
	detail, err := json.Marshal(j)
	if err == nil {
		_, err = tx.Exec(`UPDATE @schema@.operation SET detail = @detail::jsonb WHERE id = @id`, bounded.Args{"id": id, "detail": string(detail)})
	}
	return err
}

const operationsSQL = `SELECT id, action, actor, reason, created_at AS at, detail AS scope FROM @schema@.operation `

// Operations returns the latest changes, newest first. The default limit is 50.
func (c *Client) Operations(ctx context.Context, limit int) ([]Operation, error) {
	var list []Operation
	err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		if limit < 0 || limit > maxPage {
			return errorf(ErrInvalid, "the limit is %d; it must be from 1 to %d", limit, maxPage)
		}
		list, err = bounded.Structs[Operation](tx, operationsSQL+`ORDER BY id DESC LIMIT @limit::integer`, bounded.Args{"limit": cmp.Or(limit, 50)})
		return err
	})
	return list, wrap("operations", err)
}

// operationsOn returns the operations known to concern each event.
func operationsOn(tx *bounded.Tx, events []Event) ([][]Operation, error) {
	history := make([][]Operation, len(events))
	type link struct{ Position, Operation int64 }
	links, err := bounded.Structs[link](tx, `
		SELECT position, operation_id AS operation FROM @schema@.outbox_request WHERE position = ANY(@positions::bigint[])
		UNION SELECT position, discarded_by FROM @schema@.outbox_outcome
		WHERE position = ANY(@positions::bigint[]) AND discarded_by IS NOT NULL`, bounded.Args{"positions": positionsOf(events)})
	if err != nil {
		return history, err
	}
	linked := []int64{}
	for _, l := range links {
		linked = append(linked, l.Operation)
	}
	list, err := bounded.Structs[Operation](tx, operationsSQL+`
		WHERE id = ANY(@linked::bigint[]) OR (detail -> 'filter' -> 'ids') ?| @ids::text[] ORDER BY id`,
		bounded.Args{"linked": linked, "ids": idsOf(events)})
	for i, e := range events {
		history[i] = []Operation{}
		for _, op := range list {
			f := op.Scope.Filter
			named := slices.Contains(f.IDs, e.ID) && (f.Kind == Inbox) == (e.Kind == Inbox) && cmp.Or(f.Route, f.Consumer, e.Owner()) == e.Owner()
			if named || slices.Contains(links, link{e.Position, op.ID}) {
				history[i] = append(history[i], op)
			}
		}
	}
	return history, err
}
