package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/text"
)

// maxPartBytes is room for a topic and a tenant.
const maxPartBytes = 1000

// Target names a route or a consumer; exactly one is set.
type Target struct {
	Route    string `json:"route,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	// Lane or Tenant narrows it, and need have no events yet. A lane is named as in
	// [Status.Lanes]; a topic's name covers its lanes of all tenants.
	Lane   string `json:"lane,omitempty"`
	Tenant string `json:"tenant_id,omitempty"`
}

// String names it, as in: lane "eu" of the route "quotes".
func (t Target) String() string {
	part := pause.Target{Owner: t.Route + t.Consumer, Lane: t.Lane, Tenant: t.Tenant}
	if t.Consumer != "" {
		return describePause("consumer", part)
	}
	return describePause("route", part)
}

// Flags names it on a command line.
func (t Target) Flags() []string {
	return flags("route", t.Route, "consumer", t.Consumer, "lane", t.Lane, "tenant", t.Tenant)
}

// Filter selects the events of its route or consumer that have some statuses. Without
// either, it selects from the whole outbox.
func (t Target) Filter(statuses ...string) Filter {
	if t.Consumer != "" {
		return Filter{Kind: Inbox, Consumer: t.Consumer, Statuses: statuses}
	}
	return Filter{Kind: Outbox, Route: t.Route, Statuses: statuses}
}

// Pause says who has paused a route or a consumer, why, and since when.
type Pause struct {
	Operation int64     `json:"operation"`
	Actor     string    `json:"actor"`
	Reason    string    `json:"reason"`
	Since     time.Time `json:"since"`
}

// PauseOf returns the pause of exactly a target, or nil.
func (s Status) PauseOf(t Target) *Pause {
	for _, r := range s.Routes {
		if r.Target() == t {
			return r.Pause
		}
	}
	for _, c := range s.Consumers {
		if c.Target() == t {
			return c.Pause
		}
	}
	for _, l := range s.Lanes {
		if l.Target() == t && l.Pause != nil {
			return l.Pause
		}
	}
	return nil
}

// Check refuses a target that is malformed, or whose route or consumer does not exist.
func (s Status) Check(t Target) error {
	if _, err := t.scope(); err != nil {
		return err
	}
	what, names := "route", []string{}
	for _, r := range s.Routes {
		names = append(names, r.Name)
	}
	if t.Consumer != "" {
		what, names = "consumer", nil
		for _, c := range s.Consumers {
			names = append(names, c.Name)
		}
	}
	if !slices.Contains(names, t.Route+t.Consumer) {
		return unknown(what, t.Route+t.Consumer, names)
	}
	return nil
}

// Pause stops a route from sending, or a consumer from beginning messages, until
// it is resumed. What is under way finishes, and writers are not affected. With a
// lane or a tenant only its events wait, and those behind them in their keys. A
// route that is handed to Debezium is refused.
func (c *Client) Pause(ctx context.Context, target Target, audit Audit) (Result, error) {
	return c.setPaused(ctx, "pause", target, audit)
}

// Resume undoes the [Client.Pause] of the same target, and no other.
func (c *Client) Resume(ctx context.Context, target Target, audit Audit) (Result, error) {
	return c.setPaused(ctx, "resume", target, audit)
}

func (t Target) scope() (Scope, error) {
	f, err := Filter{Route: t.Route, Consumer: t.Consumer}.clean()
	switch {
	case err != nil || f.empty():
		return Scope{}, errorf(ErrInvalid, "name either a route or a consumer")
	case t.Lane != "" && t.Tenant != "":
		return Scope{}, errorf(ErrInvalid, "name a lane or a tenant, not both; one tenant's part of a topic is the lane TOPIC/TENANT")
	}
	if err := cmp.Or(text.CheckName("the lane", t.Lane, maxPartBytes), text.CheckName("the tenant", t.Tenant, maxPartBytes)); err != nil {
		return Scope{}, errorf(ErrInvalid, "%v", err)
	}
	f.Tenant = t.Tenant
	return Scope{Filter: f, Lane: t.Lane}, nil
}

func (c *Client) setPaused(ctx context.Context, action string, target Target, audit Audit) (Result, error) {
	scope, err := target.scope()
	if err != nil {
		return Result{}, wrap(action, err)
	}
	t := pause.Target{Owner: target.Route + target.Consumer, Lane: target.Lane, Tenant: target.Tenant}
	return c.once(ctx, action, audit, scope, func(tx *bounded.Tx, result *Result) (err error) {
		what, add, remove, list := "route", outboxdb.Pause, outboxdb.Resume, outboxdb.Pauses
		if scope.Filter.Kind == Inbox {
			what, add, remove, list = "consumer", inboxdb.Pause, inboxdb.Resume, inboxdb.Pauses
			_, err = consumerNames(tx, t.Owner)
		} else if _, err = readCursors(tx, t.Owner); err == nil {
			if err = requireRelayed(tx, action, t.Owner); err == nil && t.Whole() {
				err = pauseBesideBackfill(tx, action, t.Owner)
			}
		}
		if err != nil {
			return err
		}
		changed, already := false, "already paused"
		if action == "pause" {
			changed, err = add(tx, t, result.Operation)
		} else {
			changed, err = remove(tx, t)
			already = "not paused"
		}
		if result.Matched = 1; changed {
			result.Changed = 1
		} else {
			result.Notes = []string{fmt.Sprintf("The %s was %s.", describePause(what, t), already)}
		}
		if err == nil && action == "pause" && !t.Whole() {
			var notes []string
			if scope.Filter.Kind == Inbox {
				notes, err = partialPauseNotes(tx, t.Owner)
			} else {
				notes, err = pauseWarnings(tx, t)
			}
			result.Notes = append(result.Notes, notes...)
		}
		if err != nil || action == "pause" {
			return err
		}
		left, err := list(tx)
		if left = slices.DeleteFunc(left, func(p pause.Pause) bool { return p.Owner != t.Owner }); len(left) > 0 {
			note := fmt.Sprintf("The %s stays paused", describePause(what, left[0].Target))
			if len(left) > 1 {
				note += fmt.Sprintf(", with %d more that `postern status` lists", len(left)-1)
			}
			result.Notes = append(result.Notes, note+".")
		}
		if err != nil || !changed || slices.ContainsFunc(left, func(p pause.Pause) bool { return p.Whole() }) {
			return err
		}
		notes, err := obstacles(tx, scope.Filter.Kind, map[string]bool{t.Owner: true})
		result.Notes = append(result.Notes, notes...)
		return err
	})
}

// describePause names the target of a pause, whose owner is a route or a consumer.
func describePause(owner string, t pause.Target) string {
	whole := fmt.Sprintf("%s %q", owner, t.Owner)
	switch {
	case t.Lane != "":
		return fmt.Sprintf("lane %q of the %s", t.Lane, whole)
	case t.Tenant != "":
		return fmt.Sprintf("tenant %q of the %s", t.Tenant, whole)
	}
	return whole
}

var errDryRun = errors.New("dry run")

// once makes and records a change in one transaction, which a dry run rolls back.
func (c *Client) once(ctx context.Context, action string, audit Audit, scope Scope, apply func(*bounded.Tx, *Result) error) (Result, error) {
	if err := audit.validate(); err != nil {
		return Result{}, wrap(action, err)
	}
	var result Result
	err := c.write(ctx, func(tx *bounded.Tx) (err error) {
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
