package core

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/share"
)

const (
	// A killed holder's route is taken within leaseLength and one survey, and a
	// released one within one survey.
	leaseLength = 8 * time.Second
	surveyEvery = 600 * time.Millisecond
	renewAfter  = leaseLength / 2
	// sendFor ends before the lease does, to allow for a slow clock.
	sendFor          = leaseLength - time.Second
	instanceLifetime = 5 * time.Second

	// A route that its assigned instance leaves free for takeAfter is anyone's,
	// and stays with the taker for keepFor.
	takeAfter = 2 * time.Second
	keepFor   = time.Minute

	firstLoadTimeout = 10 * time.Second
)

// leases decides which routes this instance holds, and runs a term for each.
type leases struct {
	in     *instance
	claims map[string]*claim
	former []string // the routes' former names
	terms  sync.WaitGroup
	joined bool
}

// claim is this instance's standing with one route.
type claim struct {
	term                 *term
	freeSince, keepUntil time.Time
	loadTimeout          time.Duration // used by one term at a time
}

func newLeases(in *instance) *leases {
	l := &leases{in: in, claims: map[string]*claim{}}
	for name, route := range in.routes {
		l.claims[name] = &claim{loadTimeout: firstLoadTimeout}
		if route.Formerly != "" {
			l.former = append(l.former, route.Formerly)
		}
	}
	return l
}

// run surveys the routes until ctx ends. It calls connected once the schema is
// known to be there. Terms use the database under lasting.
func (l *leases) run(ctx, lasting context.Context, connected func()) error {
	for ok := true; ok; ok = sleep(ctx, surveyEvery) {
		var err error
		if !l.joined {
			if err = l.in.db.RequireSchema(ctx); err == nil {
				l.joined = true
				connected()
			}
		}
		if err == nil {
			err = l.survey(ctx, lasting)
		}
		if errors.Is(err, ErrSchema) {
			return err
		}
		l.in.health.report(ctx, taskLeases, err)
	}
	return nil
}

func (l *leases) survey(ctx, lasting context.Context) error {
	routes, err := l.in.db.Survey(ctx, l.in.id, slices.Sorted(maps.Keys(l.claims)), instanceLifetime)
	if err == nil && l.former != nil {
		err = l.in.db.Supersede(ctx, l.in.id, l.former)
	}
	if err != nil {
		return err
	}
	shared := make([]share.Route, len(routes))
	for i, r := range routes {
		shared[i] = r.Route
	}
	owners, now := share.Assign(shared), time.Now()
	for _, r := range routes {
		c := l.claims[r.Name]
		if c == nil {
			continue
		}
		if r.Holder != "" || c.freeSince.IsZero() {
			c.freeSince = now
		}
		assigned := owners[r.Name] == l.in.id
		switch {
		case c.term != nil && !c.term.over.Load():
			c.term.direct(r.Paused, r.Requested)
			if r.Holder == l.in.id && !assigned && now.After(c.keepUntil) {
				c.term.stop()
			}
		case r.Holder == l.in.id || r.Holder == "" && assigned:
			l.start(ctx, lasting, c, r)
		case now.Sub(c.freeSince) > takeAfter:
			c.keepUntil = now.Add(keepFor)
			l.start(ctx, lasting, c, r)
		case r.Holder != "":
			l.in.health.report(ctx, taskHold(r.Name), nil)
		}
	}
	return nil
}

func (l *leases) start(ctx, lasting context.Context, c *claim, r outboxdb.Route) {
	t := newTerm(lasting, l.in, l.in.routes[r.Name])
	t.direct(r.Paused, r.Requested)
	c.term = t
	l.terms.Go(func() {
		defer t.over.Store(true)
		defer t.cancel(nil)
		state, err := l.in.db.Load(ctx, r.Name, c.loadTimeout)
		var overtaken []cursor.Range
		if err == nil {
			overtaken, err = t.overtaken(ctx, state.High, c.loadTimeout)
		}
		if errors.Is(err, context.DeadlineExceeded) {
			c.loadTimeout = min(2*c.loadTimeout, stuckAfter) // Very many parked rows, perhaps.
		} else {
			c.loadTimeout = firstLoadTimeout
		}
		if err == nil {
			err = t.acquire(lasting, state, overtaken)
		}
		if outboxdb.Outbid(err) {
			return
		}
		if l.in.health.report(ctx, taskHold(r.Name), err); err != nil {
			return
		}
		if state.Holder == "" || state.Holder == l.in.id {
			l.announce(t, LeaseAcquired, nil)
		} else {
			l.announce(t, LeaseTakenOver, nil)
		}
		if err := t.run(lasting); err != nil {
			l.announce(t, LeaseLost, err)
		} else {
			l.announce(t, LeaseReleased, nil)
		}
	})
}

func (l *leases) announce(t *term, change LeaseChange, cause error) {
	if cause != nil {
		t.log.Warn("postern: lease changed", "lease", string(change), "reason", redact.Text(cause))
	} else {
		t.log.Info("postern: lease changed", "lease", string(change))
	}
	if hook := l.in.cfg.Hooks.Lease; hook != nil {
		hook(t.route.Name, change)
	}
}

// handOver stops every term and waits for them.
func (l *leases) handOver(ctx context.Context) {
	for _, c := range l.claims {
		if c.term != nil {
			c.term.stop()
		}
	}
	if l.joined {
		_ = l.in.db.Leave(ctx, l.in.id) // If this fails, the entry expires.
	}
	l.terms.Wait()
}

func taskHold(route string) string { return fmt.Sprintf("take route %q", route) }
