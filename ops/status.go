package ops

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// The states of a [Route], a [Consumer], an [Instance] or a [Lane].
const (
	StateOK       = "ok"       // nothing is in the way
	StateBlocked  = "blocked"  // some event is FAILED or DEAD
	StatePaused   = "paused"   // an operator has paused it
	StateBackfill = "backfill" // an unfinished backfill holds the route
	StateStalled  = "stalled"  // work has waited a minute, and none has finished
	StateDegraded = "degraded" // some of its lanes are stalled or out
	StateDraining = "draining" // it has a backlog, which shrinks
	StateBehind   = "behind"   // it has a backlog, which does not

	StateOutage   = "outage"   // the destination of a route or a lane is unavailable
	StateUnserved = "unserved" // no running relay has the route
	StateRetired  = "retired"  // the route is no longer in use

	StateStopped = "stopped" // no instance of the consumer runs
	StateLost    = "lost"    // a broker has dropped messages that the consumer had not read

	StateSilent  = "silent"  // an instance has died, or cannot reach the database
	StateBacklog = "backlog" // a slow lane's events are set aside as HELD

	StateHeld = "held" // of a [Problem] alone: some events are HELD
)

// maxTenants bounds [Status.Tenants], and so the labels of a metric made from it.
const maxTenants = 20

// Status is the state of a database at one moment.
type Status struct {
	Database string    `json:"database"`
	At       time.Time `json:"at"`
	// Position is the log's highest. It grows by one for each event enqueued on
	// each route, and for each that is rolled back.
	Position int64   `json:"position"`
	Routes   []Route `json:"routes"`
	// Topics lists the topics of each route that have undelivered events.
	Topics []Backlog `json:"topics"`
	// Tenants lists the 20 tenants with the most undelivered events, most first.
	// OtherTenants sums the rest, and the events without a tenant.
	Tenants      []Backlog `json:"tenants"`
	OtherTenants Counts    `json:"other_tenants"`
	// NoTenant is the part of OtherTenants that has no tenant.
	NoTenant  Counts     `json:"no_tenant"`
	Consumers []Consumer `json:"consumers"`
	Relays    []Relay    `json:"relays"`
	// Instances are those of the consumers. One of format 1 is not listed.
	Instances []Instance `json:"instances"`
	// Lanes lists the paused lanes and tenants, and for each route and consumer instance
	// up to 100 lanes in trouble, worst first.
	Lanes []Lane `json:"lanes"`
}

// Counts are exact numbers of undelivered events.
type Counts struct {
	// Pending includes the events being published for the first time, and the
	// replays and delayed events that are due.
	Pending int64 `json:"pending"`
	Failed  int64 `json:"failed"`
	Dead    int64 `json:"dead"`
	// Held events wait behind a FAILED or DEAD one, or in the backlog of a slow key or lane.
	Held      int64 `json:"held"`
	Scheduled int64 `json:"scheduled"`
	// OldestPending is how long the oldest pending event has been due. For a route, that
	// takes in a backlog that is set aside.
	OldestPending Age `json:"oldest_pending_seconds"`
	// OldestParked is how long ago the first FAILED, DEAD or HELD event was
	// parked. It is known for routes and consumers only.
	OldestParked Age `json:"oldest_parked_seconds"`
}

// Undelivered returns the sum of the counts.
func (c Counts) Undelivered() int64 { return c.Pending + c.Failed + c.Dead + c.Held + c.Scheduled }

func (c *Counts) add(other Counts) {
	c.Pending += other.Pending
	c.Failed += other.Failed
	c.Dead += other.Dead
	c.Held += other.Held
	c.Scheduled += other.Scheduled
	c.OldestPending = max(c.OldestPending, other.OldestPending)
	c.OldestParked = max(c.OldestParked, other.OldestParked)
}

// UndeliveredStatuses returns the statuses that [Counts] counts.
func UndeliveredStatuses() []string { return append([]string{StatusPending}, parkedStatuses...) }

// Of returns the sum of the counts of some of [UndeliveredStatuses].
func (c Counts) Of(statuses ...string) (n int64) {
	for _, status := range statuses {
		if count := c.byStatus()[status]; count != nil {
			n += *count
		}
	}
	return n
}

func (c *Counts) byStatus() map[string]*int64 {
	return map[string]*int64{StatusPending: &c.Pending, StatusFailed: &c.Failed, StatusDead: &c.Dead, StatusHeld: &c.Held, StatusScheduled: &c.Scheduled}
}

func countOf(status string, n int64) Counts {
	var c Counts
	*c.byStatus()[status] = n
	return c
}

// Backlog is the undelivered events of a route's topic, or of a tenant.
type Backlog struct {
	Route  string `json:"route,omitempty"`
	Topic  string `json:"topic,omitempty"`
	Tenant string `json:"tenant_id,omitempty"`
	Counts
}

// Relay is a running relay.
type Relay struct {
	ID string `json:"id"`
	// Routes are those that it can serve, whether or not it holds them now.
	Routes []string  `json:"routes"`
	SeenAt time.Time `json:"seen_at"`
}

// Status reports on every route and consumer. Its cost follows the number of
// pending events, not that of published or parked ones.
func (c *Client) Status(ctx context.Context) (status Status, err error) {
	err = c.db.Read(ctx, func(tx *bounded.Tx) error {
		status, err = c.readStatus(tx)
		return err
	})
	return status, wrap("status", err)
}

// Total sums the routes' events and the consumers' parked messages.
func (s Status) Total() (total Counts) {
	for _, r := range s.Routes {
		total.add(r.Counts)
	}
	for _, c := range s.Consumers {
		total.add(c.Counts)
	}
	return total
}

func (c *Client) readStatus(tx *bounded.Tx) (Status, error) {
	s := Status{Database: c.name, Instances: []Instance{}, Lanes: []Lane{}}
	cursors, err := outboxdb.ReadCursors(tx)
	if err != nil {
		return s, err
	}
	tallies, err := outboxdb.Tallies(tx, cursors)
	if err != nil {
		return s, err
	}
	if err := s.count(tx, cursors, tallies); err != nil {
		return s, err
	}
	if s.Consumers, err = readConsumers(tx, cursors.Now); err != nil {
		return s, err
	}
	if err := s.watchRoutes(tx, tallies); err != nil {
		return s, err
	}
	if err := s.watchConsumers(tx); err != nil {
		return s, err
	}
	instances, err := outboxdb.Instances(tx)
	s.Relays = make([]Relay, len(instances))
	for i, instance := range instances {
		s.Relays[i] = Relay(instance)
	}
	return s, err
}

// count fills in the status of the routes of c.
func (s *Status) count(tx *bounded.Tx, c outboxdb.Cursors, tallies []outboxdb.Tally) error {
	byRoute, byTopic, byTenant := map[Backlog]Counts{}, map[Backlog]Counts{}, map[Backlog]Counts{}
	for _, t := range tallies {
		counts := countOf(string(t.Status), t.Events)
		if counts.Pending > 0 {
			counts.OldestPending = ageAt(c.Now, t.Oldest)
		}
		switch {
		case t.Dimension == outboxdb.ByTopic:
			addTo(byRoute, Backlog{Route: t.Route}, counts)
			addTo(byTopic, Backlog{Route: t.Route, Topic: t.Label}, counts)
		case t.Dimension == outboxdb.ByTenant && t.Label == "":
			s.OtherTenants.add(counts)
			s.NoTenant.add(counts)
		case t.Dimension == outboxdb.ByTenant:
			addTo(byTenant, Backlog{Tenant: t.Label}, counts)
		case counts.Of(stuckStatuses...) > 0:
			addTo(byRoute, Backlog{Route: t.Route}, Counts{OldestParked: ageAt(c.Now, t.Oldest)})
		}
	}
	s.At, s.Position, s.Topics, s.Tenants = c.Now, c.Head, largestFirst(byTopic), largestFirst(byTenant)
	for len(s.Tenants) > maxTenants {
		last := len(s.Tenants) - 1
		s.OtherTenants.add(s.Tenants[last].Counts)
		s.Tenants = s.Tenants[:last]
	}

	work, err := outboxdb.OpenWork(tx, c)
	s.Routes = make([]Route, len(work))
	for i, open := range work {
		r := c.Routes[i]
		if r.Paused {
			r.Outage = "" // Nothing probes the destination, so this is as old as the pause.
		}
		s.Routes[i] = Route{
			Name: r.Name, Holder: r.Holder, LeaseUntil: r.LeaseUntil, Served: r.Served, Paused: r.Paused, Retired: r.Retired,
			Outage: r.Outage, HighWater: r.HighWater, CheckpointAt: r.CheckpointAt,
			Gaps: open.Gaps, Requests: open.Requests, Counts: byRoute[Backlog{Route: r.Name}],
		}
	}
	return err
}

func addTo(sums map[Backlog]Counts, key Backlog, counts Counts) {
	counts.add(sums[key])
	sums[key] = counts
}

func largestFirst(sums map[Backlog]Counts) []Backlog {
	list := slices.AppendSeq([]Backlog{}, maps.Keys(sums))
	for i, key := range list {
		list[i].Counts = sums[key]
	}
	slices.SortFunc(list, func(a, b Backlog) int {
		return cmp.Or(cmp.Compare(b.Undelivered(), a.Undelivered()),
			cmp.Compare(a.Route, b.Route), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Tenant, b.Tenant))
	})
	return list
}
