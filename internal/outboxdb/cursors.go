package outboxdb

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Cursor is a route's progress through the log, and what holds it up. The fields
// are those of ops.Route.
type Cursor struct {
	Name, Holder, Outage     string
	LeaseUntil, CheckpointAt *time.Time
	Served, Paused, Retired  bool
	HighWater                int64
	// Successor is the route that a running relay says was formerly this one.
	Successor string
}

// Cursors is the cursors of some routes, by name.
type Cursors struct {
	Routes []Cursor
	// Head is the log's highest position.
	Head int64
	Now  time.Time
}

// liveRelaySQL is true of a row i of relay_instance whose relay is running.
const liveRelaySQL = `i.seen_at > now() - interval '15 seconds'`

// ReadCursors returns every route that has events, a cursor, a relay or a pause.
func ReadCursors(tx *bounded.Tx) (Cursors, error) {
	var c Cursors
	err := tx.Row(`SELECT coalesce(max(position), 0), clock_timestamp() FROM @schema@.outbox`, nil).Scan(&c.Head, &c.Now)
	if err != nil {
		return c, err
	}
	c.Routes, err = bounded.Structs[Cursor](tx, `
		SELECT route AS name, coalesce(r.holder, '') AS holder, r.lease_until, coalesce(r.outage, '') AS outage,
		       coalesce(r.high_water, 0) AS high_water, r.checkpoint_at,
		       r.holder IS NOT NULL OR s.served IS NOT NULL AS served, p.whole IS TRUE AS paused, t.route IS NOT NULL AS retired,
		       coalesce((SELECT min(i.routes[array_position(i.former, route)]) FROM @schema@.relay_instance i WHERE `+liveRelaySQL+`), '') AS successor
		FROM @schema@.outbox_route r
		FULL JOIN (SELECT DISTINCT unnest(i.routes) COLLATE "C" AS route, true AS served
		           FROM @schema@.relay_instance i WHERE `+liveRelaySQL+`) s USING (route)
		FULL JOIN (SELECT route, bool_or(`+wholeSQL+`) AS whole FROM @schema@.outbox_pause GROUP BY route) p USING (route)
		LEFT JOIN @schema@.outbox_retired t USING (route)
		ORDER BY route`, nil)
	return c, err
}

// Names returns the routes' names.
func (c Cursors) Names() []string {
	names := make([]string, len(c.Routes))
	for i, r := range c.Routes {
		names[i] = r.Name
	}
	return names
}

// Route returns a route's cursor, if it is among them.
func (c Cursors) Route(name string) (Cursor, bool) {
	i := slices.IndexFunc(c.Routes, func(r Cursor) bool { return r.Name == name })
	if i < 0 {
		return Cursor{}, false
	}
	return c.Routes[i], true
}

// Only narrows c to one route.
func (c Cursors) Only(name string) Cursors {
	c.Routes = slices.DeleteFunc(slices.Clone(c.Routes), func(r Cursor) bool { return r.Name != name })
	return c
}

// nearHead is how far behind a route may be to share one pass over the log's end.
const nearHead = 50_000

// unsettled returns queries that together give each outbox row that its
// route's cursor has not passed, as outbox_passed has it, and that read little else.
func (c Cursors) unsettled(w *bounded.Where) []string {
	queries := []string{`
		SELECT o.* FROM @schema@.outbox_gap g
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position BETWEEN g.first AND g.last OFFSET 0) o
		WHERE g.route = ANY(` + w.Arg(c.Names()) + `::text[]) AND o.route = g.route
		  AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = o.position OFFSET 0)`}
	var names []string
	var marks []int64
	for _, r := range c.Routes {
		if c.Head-r.HighWater <= nearHead {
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

// Instance is a running relay.
type Instance struct {
	ID     string
	Routes []string
	SeenAt time.Time
}

// Instances returns the running relays, by id.
func Instances(tx *bounded.Tx) ([]Instance, error) {
	return bounded.Structs[Instance](tx, `SELECT id, routes, seen_at FROM @schema@.relay_instance i WHERE `+liveRelaySQL+` ORDER BY id`, nil)
}
