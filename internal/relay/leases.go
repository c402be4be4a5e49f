package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/share"
	"github.com/postern/postern/internal/wake"
)

const (
	// A killed holder's route is taken within its lease and one heartbeat, and a
	// released one within one heartbeat.
	heartbeatEvery   = 600 * time.Millisecond
	instanceLifetime = 5 * time.Second

	// A route that its assigned instance leaves free for takeAfter is anyone's,
	// and stays with the taker for keepFor. One that declines it waits longer.
	takeAfter         = 2 * time.Second
	takeDeclinedAfter = 15 * time.Second
	keepFor           = time.Minute

	firstLoadTimeout = 10 * time.Second
)

// leases decides which routes this instance holds, and runs a worker for each.
type leases[M any] struct {
	in       *instance[M]
	reader   *reader[M]
	claims   map[string]*claim[M]
	former   map[string]string // by route, for those that have a former name
	holders  sync.WaitGroup
	joined   bool
	declines bool // the database has a list of routes that it declines
}

// claim is this instance's standing with one route.
type claim[M any] struct {
	route                *Route[M]
	worker               *worker[M]
	working              atomic.Bool
	standing             share.Standing
	freeSince, keepUntil time.Time
	loadTimeout          time.Duration // used by one worker at a time
}

func newLeases[M any](in *instance[M], reader *reader[M]) *leases[M] {
	l := &leases[M]{in: in, reader: reader, claims: map[string]*claim[M]{}, former: map[string]string{}}
	for _, route := range in.Routes {
		l.claims[route.Name] = &claim[M]{route: &route, loadTimeout: firstLoadTimeout}
		if route.Formerly != "" {
			l.former[route.Name] = route.Formerly
		}
	}
	return l
}

// run sends heartbeats until ctx ends. It calls connected once the schema is known
// to be there. Workers use the database under lasting.
func (l *leases[M]) run(ctx, lasting context.Context, connected func()) error {
	for ok := true; ok; ok = wake.Sleep(ctx, heartbeatEvery) {
		var err error
		if !l.joined {
			if err = l.in.db.RequireSchema(ctx); err == nil {
				l.joined = true
				connected()
			}
		}
		if err == nil {
			err = l.decline(ctx)
		}
		if err == nil {
			err = l.heartbeat(ctx, lasting)
		}
		if errors.Is(err, pg.ErrOutdated) {
			return err
		}
		l.in.health.report(ctx, taskLeases, err)
	}
	return nil
}

// heartbeat says that this instance is alive, learns who else is, and takes or
// gives up routes accordingly.
func (l *leases[M]) heartbeat(ctx, lasting context.Context) error {
	routes, err := l.in.db.Heartbeat(ctx, l.in.id, slices.Sorted(maps.Keys(l.claims)), instanceLifetime)
	if err == nil && len(l.former) > 0 {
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
		assigned, candidate := owners[r.Name] == l.in.id, slices.Contains(r.Candidates, l.in.id)
		working, wait := c.working.Load(), takeAfter
		if !working {
			c.standing.Wait(now, candidate)
		}
		if !candidate {
			wait = takeDeclinedAfter
		}
		switch {
		case working:
			c.worker.direct(r)
			if r.Holder == l.in.id && !assigned && now.After(c.keepUntil) && c.standing.Yields(candidate) {
				c.worker.stop()
			}
		case r.Holder == l.in.id || r.Holder == "" && assigned:
			l.start(ctx, lasting, c, r)
		case now.Sub(c.freeSince) > wait:
			c.keepUntil = now.Add(keepFor)
			l.start(ctx, lasting, c, r)
		case r.Holder != "":
			l.in.health.report(ctx, taskHold(r.Name), nil)
		}
	}
	return nil
}

// decline tells the other instances of the routes whose destinations this one cannot reach.
func (l *leases[M]) decline(ctx context.Context) error {
	var routes []string
	for name, c := range l.claims {
		if c.working.Load() {
			var contact share.Contact
			c.worker.view(func(s *state[M]) { contact = s.contact })
			if c.standing.Hold(time.Now(), contact) {
				c.keepUntil = time.Time{}
				c.worker.log.Warn("postern: every call fails; offering the route to any other instance")
			}
		}
		if c.standing.Declines() {
			routes = append(routes, name)
		}
	}
	if routes == nil && !l.declines {
		return nil
	}
	err := l.in.db.Decline(ctx, l.in.id, slices.Sorted(slices.Values(routes)))
	l.declines = routes != nil || err != nil
	return err
}

func (l *leases[M]) start(ctx, lasting context.Context, c *claim[M], r outboxdb.Route) {
	w := newWorker(lasting, l.in, c.route)
	w.direct(r)
	c.worker = w
	c.working.Store(true)
	l.holders.Go(func() {
		defer c.working.Store(false)
		defer w.cancel(nil)
		l.hold(ctx, lasting, c, &keeper[M]{worker: w, starts: lineStarts[M]{}})
	})
}

// hold takes a route's lease, and works until the route is handed over or lost.
func (l *leases[M]) hold(ctx, lasting context.Context, c *claim[M], k *keeper[M]) {
	last, err := k.load(ctx, c.loadTimeout)
	if errors.Is(err, context.DeadlineExceeded) {
		c.loadTimeout = min(2*c.loadTimeout, stuckAfter) // Very many parked rows, perhaps.
	} else {
		c.loadTimeout = firstLoadTimeout
	}
	if err == nil {
		err = k.checkpoint(lasting)
	}
	if outboxdb.Outbid(err) {
		return
	}
	if l.in.health.report(ctx, taskHold(c.route.Name), err); err != nil {
		return
	}
	if last == "" || last == l.in.id {
		l.announce(k.worker, LeaseAcquired, nil)
	} else {
		l.announce(k.worker, LeaseTakenOver, nil)
	}
	stopReading := l.reader.add(k.worker)
	err = k.keep(lasting)
	stopReading()
	if err = k.release(lasting, err); err != nil {
		l.announce(k.worker, LeaseLost, err)
	} else {
		l.announce(k.worker, LeaseReleased, nil)
	}
}

func (l *leases[M]) announce(w *worker[M], change LeaseChange, cause error) {
	if cause != nil {
		w.log.Warn("postern: lease changed", "lease", string(change), "reason", redact.Text(cause))
	} else {
		w.log.Info("postern: lease changed", "lease", string(change))
	}
	l.in.OnLease(w.route.Name, change)
}

// handOver stops every worker and waits for them.
func (l *leases[M]) handOver(ctx context.Context) {
	for _, c := range l.claims {
		if c.worker != nil {
			c.worker.stop()
		}
	}
	if l.joined {
		_ = l.in.db.Leave(ctx, l.in.id) // If this fails, the entry expires.
	}
	l.holders.Wait()
}

func taskHold(route string) string { return fmt.Sprintf("take route %q", route) }
