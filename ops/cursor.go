package ops

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Route is the state of one route.
type Route struct {
	Name string `json:"name"`
	// Holder is the relay that holds the route's lease, if one does.
	Holder     string     `json:"holder,omitempty"`
	LeaseUntil *time.Time `json:"lease_until,omitempty"`
	// Served is true if the route has a holder, or a running relay could take it.
	Served  bool `json:"served"`
	Paused  bool `json:"paused"`
	Retired bool `json:"retired,omitempty"`
	// Outage says why the destination is unavailable, while it is.
	Outage string `json:"outage,omitempty"`
	// HighWater is how far the route has read the log, as of CheckpointAt.
	HighWater    int64      `json:"high_water"`
	CheckpointAt *time.Time `json:"checkpoint_at,omitempty"`
	// Gaps counts the ranges below HighWater that are not settled.
	Gaps int64 `json:"gaps"`
	// Requests counts the repairs that the holder has yet to carry out.
	Requests int64 `json:"requests"`
	Counts
}

// State sums the route up in a word: retired, paused, unserved, outage,
// blocked (some event is FAILED or DEAD) or ok.
func (r Route) State() string {
	switch {
	case r.Retired && !r.Served && r.Undelivered() == 0:
		return "retired"
	case r.Paused:
		return "paused"
	case !r.Served:
		return "unserved"
	case r.Outage != "":
		return "outage"
	case r.Failed+r.Dead > 0:
		return "blocked"
	}
	return "ok"
}

// cursors is every route's progress through the log, in one snapshot.
type cursors struct {
	routes []Route
	// head is the log's highest position.
	head int64
	now  time.Time
}

// liveRelaySQL is true of a row i of relay_instance whose relay is running.
const liveRelaySQL = `i.seen_at > now() - interval '15 seconds'`

func readCursors(tx *bounded.Tx) (*cursors, error) {
	var c cursors
	err := tx.Row(`SELECT coalesce(max(position), 0), clock_timestamp() FROM @schema@.outbox`, nil).Scan(&c.head, &c.now)
	if err != nil {
		return nil, err
	}
	c.routes, err = bounded.Structs[Route](tx, `
		SELECT route AS name, coalesce(r.holder, '') AS holder, r.lease_until, coalesce(r.outage, '') AS outage,
		       coalesce(r.high_water, 0) AS high_water, r.checkpoint_at,
		       r.holder IS NOT NULL OR s.served IS NOT NULL AS served, p.route IS NOT NULL AS paused, t.route IS NOT NULL AS retired
		FROM @schema@.outbox_route r
		FULL JOIN (SELECT DISTINCT unnest(i.routes) COLLATE "C" AS route, true AS served
		           FROM @schema@.relay_instance i WHERE `+liveRelaySQL+`) s USING (route)
		FULL JOIN @schema@.outbox_pause p USING (route)
		LEFT JOIN @schema@.outbox_retired t USING (route)
		ORDER BY route`, nil)
	return &c, err
}

func (c *cursors) names() []string {
	names := make([]string, len(c.routes))
	for i, r := range c.routes {
		names[i] = r.Name
	}
	return names
}

func (c *cursors) route(name string) (*Route, error) {
	i := slices.IndexFunc(c.routes, func(r Route) bool { return r.Name == name })
	if i < 0 {
		return nil, unknown("route", name, c.names())
	}
	return &c.routes[i], nil
}

// only narrows c to the named route, if a name is given.
func (c *cursors) only(name string) (*cursors, error) {
	if name == "" {
		return c, nil
	}
	route, err := c.route(name)
	if err != nil {
		return nil, err
	}
	return &cursors{routes: []Route{*route}, head: c.head, now: c.now}, nil
}

// nearHead is how far behind a route may be to share one pass over the log's end.
const nearHead = 50_000

// unsettled returns queries that together give each outbox row that its
// route's cursor has not passed, and that read little else.
func (c *cursors) unsettled(w *bounded.Where) []string {
	queries := []string{`
		SELECT o.* FROM @schema@.outbox_gap g
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position BETWEEN g.first AND g.last OFFSET 0) o
		WHERE g.route = ANY(` + w.Arg(c.names()) + `::text[]) AND o.route = g.route
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position OFFSET 0)`}
	var names []string
	var marks []int64
	for _, r := range c.routes {
		if c.head-r.HighWater <= nearHead {
			names, marks = append(names, r.Name), append(marks, r.HighWater)
			continue
		}
		// The planner knows whether the route or the range has fewer rows.
		queries = append(queries, `SELECT * FROM @schema@.outbox WHERE route = `+w.Arg(r.Name)+
			` AND position > `+w.Arg(r.HighWater)+`::bigint`)
	}
	if len(names) > 0 {
		queries = append(queries, `SELECT * FROM @schema@.outbox WHERE position > `+w.Arg(slices.Min(marks))+`::bigint
			AND position > (`+w.Arg(marks)+`::bigint[])[array_position(`+w.Arg(names)+`::text[], route)]`)
	}
	return queries
}
