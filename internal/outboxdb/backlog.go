package outboxdb

import (
	"strings"
	"time"

	"github.com/postern/postern/internal/pg/bounded"
)

// Dimension is what undelivered events are counted by. Each is in one count of each.
type Dimension string

// The dimensions. Only parked events are counted ByError.
const (
	ByTopic  Dimension = "topic"
	ByTenant Dimension = "tenant"
	ByError  Dimension = "error"
)

// Tally is a route's undelivered events of one status and one topic, tenant or error code.
type Tally struct {
	Route     string
	Dimension Dimension
	Label     string
	Status    Status
	Events    int64
	// Oldest is when the first fell due, if they are not parked. For an error code, it is
	// when the first was parked.
	Oldest *time.Time
}

// inErrorGroupSQL is true of the parked rows p that a row t of the tally counts.
const inErrorGroupSQL = `p.route = t.route AND p.status = t.status AND left(coalesce(p.last_error_code, ''), 255) = t.label COLLATE "default"`

// Tallies counts the routes' undelivered events. Its cost follows the number of
// pending ones, not that of published or parked ones.
func Tallies(tx *bounded.Tx, c Cursors) ([]Tally, error) {
	w := bounded.NewWhere()
	routes := w.Arg(c.Names()) + "::text[]"
	// A holder takes up a replay within a second, and parks its event.
	var unserved []string
	for _, r := range c.Routes {
		if !r.Served {
			unserved = append(unserved, r.Name)
		}
	}
	waiting := []string{`
		SELECT o.route, o.topic, o.tenant_id, q.due_at AS created_at, q.due_at AS available_at FROM @schema@.outbox_request q
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = q.position OFFSET 0) o
		WHERE q.route = ANY(` + w.Arg(unserved) + `::text[]) AND q.action = 'replay'`}
	for _, rows := range c.unsettled(w) {
		waiting = append(waiting, `SELECT route, topic, tenant_id, created_at, available_at FROM (`+rows+`) o`)
	}
	return bounded.Structs[Tally](tx, `
		SELECT route, d.dimension, d.label, status, sum(events)::bigint AS events, min(oldest) AS oldest
		FROM (SELECT route, topic, tenant_id, CASE WHEN available_at > now() THEN 'SCHEDULED' ELSE 'PENDING' END AS status,
		             count(*) AS events, min(greatest(created_at, available_at)) AS oldest
		      FROM (`+strings.Join(waiting, " UNION ALL ")+`) o GROUP BY 1, 2, 3, 4) o
		CROSS JOIN LATERAL (VALUES ('topic', topic COLLATE "C"), ('tenant', coalesce(tenant_id, ''))) d (dimension, label)
		GROUP BY 1, 2, 3, 4
		UNION ALL
		SELECT route, dimension, label, status, events, CASE WHEN dimension = 'error' THEN (
		           SELECT p.parked_at FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT 1) END
		FROM @schema@.outbox_tally t WHERE route = ANY(`+routes+`)`, w.Args)
}

// Work is what a route's holder has yet to deal with, apart from events.
type Work struct{ Gaps, Requests int64 }

// OpenWork returns that of each route, in the order of c.
func OpenWork(tx *bounded.Tx, c Cursors) ([]Work, error) {
	return bounded.Structs[Work](tx, `
		SELECT (SELECT count(*) FROM @schema@.outbox_gap g WHERE g.route = r.route) AS gaps,
		       (SELECT count(*) FROM @schema@.outbox_request q WHERE q.route = r.route) AS requests
		FROM unnest(@routes::text[]) WITH ORDINALITY r (route, n) ORDER BY n`, bounded.Args{"routes": c.Names()})
}

// Trouble is the FAILED or the DEAD events of a route that have one error code.
// The fields are those of ops.Trouble.
type Trouble struct {
	Route, ErrorCode, ErrorMessage string
	Status                         Status
	Count                          int64
	Since                          time.Time
	Samples                        []string
}

// Troubles returns every such group.
func Troubles(tx *bounded.Tx) ([]Trouble, error) {
	return bounded.Structs[Trouble](tx, `
		SELECT t.route, t.status, t.label AS error_code, t.events AS count, s.*
		FROM @schema@.outbox_tally t CROSS JOIN LATERAL (
			SELECT coalesce((array_agg(p.last_error_message ORDER BY p.position))[1], '') AS error_message,
			       min(p.parked_at) AS since,
			       array_agg((SELECT o.id FROM @schema@.outbox o WHERE o.position = p.position) ORDER BY p.position) AS samples
			FROM (SELECT * FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT 5) p) s
		WHERE t.dimension = 'error' AND t.status IN ('FAILED', 'DEAD')
		ORDER BY t.route, t.status, t.label`, nil)
}

// Backlog looks at a route's events up to a position that hold a place
// in line. A delayed one that is parked holds none.
func Backlog(tx *bounded.Tx, route string, through int64) (parked int64, unsent bool, err error) {
	c, err := ReadCursors(tx)
	if err != nil {
		return 0, false, err
	}
	w := bounded.NewWhere()
	w.And("position <= " + w.Arg(through) + "::bigint")
	err = tx.Row(`SELECT count(*), EXISTS (SELECT FROM (`+strings.Join(c.Only(route).unsettled(w), " UNION ALL ")+`) o WHERE `+w.String()+`)
		FROM @schema@.outbox_parked WHERE route = `+w.Arg(route)+` AND status <> 'SCHEDULED' AND `+w.String(), w.Args).Scan(&parked, &unsent)
	return parked, unsent, err
}
