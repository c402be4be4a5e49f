package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/retention"
)

// Cleanup says what one run of retention deletes, on every route and for every
// consumer. A table that it does not name is left alone, unless Stored is set.
type Cleanup struct {
	// Outbox, Inbox, Workflow and Archive are as in core.Retention.
	Outbox, Inbox, Workflow time.Duration
	Archive                 func(ctx context.Context, table string, rows []json.RawMessage) error
	// Idempotency deletes the idempotency records that have expired.
	Idempotency bool
	// Stored cleans the other tables by the policy that each owner has stored. It
	// leaves the rows of one that has stored none, or that archives while Archive
	// is nil, and tells Skipped.
	Stored  bool
	Skipped func(note string)
	// Confirm is shown how the tables named would be cleaned less carefully than
	// their owners want, and says whether to go on. Without it, such a run fails
	// with [ErrUnconfirmed].
	Confirm func(notes []string) bool
	// Actor and Reason go on the record of operations for a run that was confirmed.
	// Actor is by default the database user.
	Actor, Reason string
	// Progress, if set, is called after each batch.
	Progress func(Deleted)
}

// Deleted counts the rows that retention has deleted.
type Deleted struct {
	Outbox      int64 `json:"outbox"`
	Inbox       int64 `json:"inbox"`
	Workflow    int64 `json:"workflow"`
	Idempotency int64 `json:"idempotency"`
}

// Retain runs retention once. It deletes nothing undelivered or unprocessed, and
// slows down while others write. What it deleted before an error stays deleted.
func (c *Client) Retain(ctx context.Context, cleanup Cleanup) (Deleted, error) {
	var deleted Deleted
	policy := retention.Policy{Outbox: cleanup.Outbox, Inbox: cleanup.Inbox, Workflow: cleanup.Workflow, Archive: cleanup.Archive}
	if err := policy.Validate(); err != nil {
		return deleted, wrap("retention", errorf(ErrInvalid, "%v", err))
	}
	counts := map[string]*int64{
		retention.Outbox: &deleted.Outbox, retention.Inbox: &deleted.Inbox,
		retention.Workflow: &deleted.Workflow, retention.Idempotency: &deleted.Idempotency,
	}
	job := retention.Job{InTx: c.db.InTx, Schema: c.db.Schema, Policy: policy, Progress: func(table string, n int64) {
		if *counts[table] += n; cleanup.Progress != nil {
			cleanup.Progress(deleted)
		}
	}}
	rules, err := job.Rules(ctx)
	if err != nil {
		return deleted, wrap("retention", err)
	}
	rules, below := cleanup.plan(policy, rules)
	if len(below) == 0 {
		err = job.Sweep(ctx, rules)
		return deleted, wrap("retention", err)
	}
	summary := strings.Join(below[:min(len(below), 3)], " ")
	if cleanup.Confirm == nil || !cleanup.Confirm(below) {
		return deleted, wrap("retention", errorf(ErrUnconfirmed, "going below a stored policy was not confirmed, so nothing has changed. %s", summary))
	}
	if cleanup.Reason != "" {
		summary += " Reason: " + cleanup.Reason
	}
	err = c.recorded(ctx, Audit{Actor: cleanup.Actor, Reason: summary}, func() (int64, error) {
		err := job.Sweep(ctx, rules)
		return deleted.Outbox + deleted.Inbox + deleted.Workflow + deleted.Idempotency, err
	})
	return deleted, wrap("retention", err)
}

// recorded notes a sweep as an operation before it deletes, and its count afterwards.
func (c *Client) recorded(ctx context.Context, audit Audit, sweep func() (int64, error)) error {
	var id int64
	err := c.write(ctx, func(tx *bounded.Tx) (err error) {
		if audit.Actor == "" {
			err = tx.Row(`SELECT session_user::text`, nil).Scan(&audit.Actor)
		}
		if err = cmp.Or(err, audit.validate()); err == nil {
			id, err = audit.record(tx, "retention", job{})
		}
		return err
	})
	if err != nil {
		return err
	}
	n, err := sweep()
	return cmp.Or(err, c.write(ctx, func(tx *bounded.Tx) error { return job{Scope: Scope{Matched: n, Changed: n}}.save(tx, id) }))
}

// plan returns the rules to sweep by, and how they go below the owners' own.
func (c Cleanup) plan(policy retention.Policy, stored []retention.Rule) (rules []retention.Rule, below []string) {
	skip := func(format string, r retention.Rule) {
		if c.Skipped != nil {
			c.Skipped(fmt.Sprintf(format, r))
		}
	}
	for _, r := range stored {
		keep, unarchived := policy.Period(r.Table), r.Archives && c.Archive == nil
		switch {
		case keep > 0, c.Idempotency && r.Table == retention.Idempotency:
			if keep < r.Floor {
				below = append(below, fmt.Sprintf("The policy for %s keeps rows for %s, not %s.", r, Age(r.Floor), Age(keep)))
			}
			if unarchived {
				below = append(below, fmt.Sprintf("The policy for %s archives rows first, and this run would not.", r))
			}
			r.Keep = keep
			rules = append(rules, r)
		case !c.Stored:
		case !r.Known:
			skip("Left %s, for which no policy is stored. Run its owner once, or give a period.", r)
		case unarchived:
			skip("Left %s to an instance that archives.", r)
		default:
			rules = append(rules, r)
		}
	}
	return rules, below
}

// ResetRetention drops the policies that stopped instances stored for a route or a
// consumer, or for idempotency records if the target is empty. Use it after taking
// a period or an archive out of a configuration, which alone changes nothing.
func (c *Client) ResetRetention(ctx context.Context, target Target, audit Audit) (Result, error) {
	const action = "reset-retention"
	f, err := Filter{Route: target.Route, Consumer: target.Consumer}.clean()
	if err != nil {
		return Result{}, wrap(action, err)
	}
	return c.once(ctx, action, audit, Scope{Filter: f}, func(tx *bounded.Tx, result *Result) (err error) {
		tables := []string{retention.Idempotency}
		if f.Consumer != "" {
			tables = []string{retention.Inbox}
			_, err = consumerNames(tx, f.Consumer)
		} else if f.Route != "" {
			tables = []string{retention.Outbox, retention.Workflow}
			_, err = readCursors(tx, f.Route)
		}
		if err != nil {
			return err
		}
		result.Changed, err = retention.Reset(tx, tables, f.Route+f.Consumer)
		if result.Matched = result.Changed; result.Changed == 0 {
			result.Notes = []string{"No stopped instance has left a policy there. One that died counts as running for three minutes."}
		}
		return err
	})
}
