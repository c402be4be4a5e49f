package ops

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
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
	Tenants      []Backlog  `json:"tenants"`
	OtherTenants Counts     `json:"other_tenants"`
	Consumers    []Consumer `json:"consumers"`
	Relays       []Relay    `json:"relays"`
}

// Counts are exact numbers of undelivered events.
type Counts struct {
	// Pending includes the events being published for the first time.
	Pending   int64 `json:"pending"`
	Failed    int64 `json:"failed"`
	Dead      int64 `json:"dead"`
	Held      int64 `json:"held"`
	Scheduled int64 `json:"scheduled"`
	// OldestPending is how long the oldest pending event has been due.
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

func countOf(status string, n int64) Counts {
	var c Counts
	*map[string]*int64{pending: &c.Pending, failed: &c.Failed, dead: &c.Dead, held: &c.Held, scheduled: &c.Scheduled}[status] = n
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
func (c *Client) Status(ctx context.Context) (Status, error) {
	status := Status{Database: c.name}
	err := c.db.Read(ctx, func(tx *bounded.Tx) error {
		cursors, err := readCursors(tx)
		if err != nil {
			return err
		}
		if err := status.count(tx, cursors); err != nil {
			return err
		}
		if status.Consumers, err = readConsumers(tx, cursors.now); err != nil {
			return err
		}
		status.Relays, err = bounded.Structs[Relay](tx,
			`SELECT id, routes, seen_at FROM @schema@.relay_instance i WHERE `+liveRelaySQL+` ORDER BY id`, nil)
		return err
	})
	return status, wrap("status", err)
}

// share is a number of events with one status, under a topic or a tenant.
type share struct {
	Route, Dimension, Label, Status string
	Events                          int64
	Oldest                          *time.Time
}

// count fills in the status of the routes of c.
func (s *Status) count(tx *bounded.Tx, c *cursors) error {
	w := bounded.NewWhere()
	routes := w.Arg(c.names()) + "::text[]"
	shares, err := bounded.Structs[share](tx, `
		SELECT route, d.dimension, d.label, status, sum(events)::bigint AS events, min(oldest) AS oldest
		FROM (SELECT route, topic, tenant_id, CASE WHEN available_at > now() THEN 'SCHEDULED' ELSE 'PENDING' END AS status,
		             count(*) AS events, min(greatest(created_at, available_at)) AS oldest
		      FROM (`+strings.Join(c.unsettled(w), " UNION ALL ")+`) o GROUP BY 1, 2, 3, 4) o
		CROSS JOIN LATERAL (VALUES ('topic', topic COLLATE "C"), ('tenant', coalesce(tenant_id, ''))) d (dimension, label)
		GROUP BY 1, 2, 3, 4
		UNION ALL
		SELECT route, dimension, label, status, events, CASE WHEN dimension = 'error' THEN (
		           SELECT p.parked_at FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT 1) END
		FROM @schema@.outbox_tally t WHERE route = ANY(`+routes+`)`, w.Args)
	if err != nil {
		return err
	}
	byRoute, byTopic, byTenant := map[Backlog]Counts{}, map[Backlog]Counts{}, map[Backlog]Counts{}
	for _, share := range shares {
		counts := countOf(share.Status, share.Events)
		if share.Status == pending {
			counts.OldestPending = ageAt(c.now, share.Oldest)
		}
		switch {
		case share.Dimension == "topic":
			addTo(byRoute, Backlog{Route: share.Route}, counts)
			addTo(byTopic, Backlog{Route: share.Route, Topic: share.Label}, counts)
		case share.Dimension == "tenant" && share.Label == "":
			s.OtherTenants.add(counts)
		case share.Dimension == "tenant":
			addTo(byTenant, Backlog{Tenant: share.Label}, counts)
		case share.Status != scheduled:
			addTo(byRoute, Backlog{Route: share.Route}, Counts{OldestParked: ageAt(c.now, share.Oldest)})
		}
	}
	s.At, s.Position, s.Topics, s.Tenants = c.now, c.head, largestFirst(byTopic), largestFirst(byTenant)
	for len(s.Tenants) > maxTenants {
		last := len(s.Tenants) - 1
		s.OtherTenants.add(s.Tenants[last].Counts)
		s.Tenants = s.Tenants[:last]
	}

	work, err := bounded.Structs[Route](tx, `
		SELECT (SELECT count(*) FROM @schema@.outbox_gap g WHERE g.route = r.route) AS gaps,
		       (SELECT count(*) FROM @schema@.outbox_request q WHERE q.route = r.route) AS requests
		FROM unnest(`+routes+`) WITH ORDINALITY r (route, n) ORDER BY n`, w.Args)
	s.Routes = slices.Clone(c.routes)
	for i, open := range work {
		r := &s.Routes[i]
		r.Counts, r.Gaps, r.Requests = byRoute[Backlog{Route: r.Name}], open.Gaps, open.Requests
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
