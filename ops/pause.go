package ops

import (
	"context"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Target names a route or a consumer; exactly one is set.
type Target struct {
	Route    string
	Consumer string
}

// Pause stops a route from sending, or a consumer from beginning messages, until
// it is resumed. What is under way finishes, and writers are not affected. A route
// that is handed to Debezium is refused.
func (c *Client) Pause(ctx context.Context, target Target, audit Audit) (Result, error) {
	return c.setPaused(ctx, "pause", target, audit)
}

// Resume undoes [Client.Pause].
func (c *Client) Resume(ctx context.Context, target Target, audit Audit) (Result, error) {
	return c.setPaused(ctx, "resume", target, audit)
}

func (c *Client) setPaused(ctx context.Context, action string, target Target, audit Audit) (Result, error) {
	f, err := Filter{Route: target.Route, Consumer: target.Consumer}.clean()
	if err != nil || f.empty() {
		return Result{}, wrap(action, errorf(ErrInvalid, "name either a route or a consumer"))
	}
	return c.once(ctx, action, audit, Scope{Filter: f}, func(tx *bounded.Tx, result *Result) error {
		what, name, pause, resume := "route", f.Route, outboxdb.Pause, outboxdb.Resume
		if f.Kind == Inbox {
			what, name, pause, resume = "consumer", f.Consumer, inboxdb.Pause, inboxdb.Resume
			_, err = consumerNames(tx, name)
		} else if _, err = readCursors(tx, name); err == nil {
			err = requireRelayed(tx, action, name)
		}
		if err != nil {
			return err
		}
		changed, already := false, "already paused"
		if action == "pause" {
			changed, err = pause(tx, name, result.Operation)
		} else {
			changed, err = resume(tx, name)
			already = "not paused"
		}
		if result.Matched = 1; changed {
			result.Changed = 1
		} else {
			result.Notes = []string{fmt.Sprintf("The %s %q was %s.", what, name, already)}
		}
		return err
	})
}

var errDryRun = errors.New("dry run")

// once makes and records a change in one transaction, which a dry run rolls back.
func (c *Client) once(ctx context.Context, action string, audit Audit, scope Scope, apply func(*bounded.Tx, *Result) error) (Result, error) {
	if err := audit.validate(); err != nil {
		return Result{}, wrap(action, err)
	}
	var result Result
	err := c.db.Retry(ctx, func(tx *bounded.Tx) (err error) {
		result = Result{Action: action, DryRun: audit.DryRun}
		if result.Operation, err = audit.record(tx, action, job{Scope: scope}); err != nil {
			return err
		}
		if err := apply(tx, &result); err != nil {
			return err
		}
		if audit.DryRun {
			return errDryRun
		}
		scope.Matched, scope.Changed = result.Matched, result.Changed
		return job{Scope: scope}.save(tx, result.Operation)
	})
	if err != nil {
		result.Operation, result.Changed = 0, 0
	}
	if errors.Is(err, errDryRun) {
		err = nil
	}
	return result, wrap(action, err)
}
