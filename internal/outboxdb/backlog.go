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
// The tally's collation would keep the comparison from using their index.
const inErrorGroupSQL = `p.route = t.route AND p.status = t.status COLLATE "default"
	AND left(coalesce(p.last_error_code, ''), 255) = t.label COLLATE "default"`

// Tallies counts the routes' undelivered events. A replay or a delayed event is PENDING
// once it is due. Its cost follows the number of those, not that of published or parked ones.
func Tallies(tx *bounded.Tx, c Cursors) ([]Tally, error) {
	w := bounded.NewWhere()
	routes := w.Arg(c.Names()) + "::text[]"
	waiting := []string{`
		SELECT o.route, o.topic, o.tenant_id, q.due_at AS created_at, q.due_at AS available_at, NULL AS code, false AS cancelled
		FROM @schema@.outbox_request q
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = q.position OFFSET 0) o
		WHERE q.route = ANY(` + routes + `) AND q.action = 'replay'`, `
		SELECT o.route, o.topic, o.tenant_id, p.next_attempt_at, NULL, left(coalesce(p.last_error_code, ''), 255), false
		FROM (SELECT DISTINCT route FROM @schema@.outbox_tally WHERE route = ANY(` + routes + `) AND status = 'SCHEDULED') r
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox_parked p WHERE p.route = r.route AND p.next_attempt_at <= now() OFFSET 0) p
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = p.position OFFSET 0) o
		WHERE p.status = 'SCHEDULED' AND NOT ` + changedSQL, `
		SELECT o.route, o.topic, o.tenant_id, o.created_at, o.available_at, left(coalesce(p.last_error_code, ''), 255), ` + cancelledSQL + `
		FROM (SELECT DISTINCT route, position FROM @schema@.outbox_timer_change WHERE route = ANY(` + routes + `)) c
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox_parked p WHERE p.position = c.position OFFSET 0) p
		CROSS JOIN LATERAL (SELECT * FROM @schema@.outbox o WHERE o.position = p.position OFFSET 0) o
		WHERE p.route = c.route AND p.status = 'SCHEDULED'`}
	for _, rows := range c.unsettled(w) {
		waiting = append(waiting, `SELECT route, topic, tenant_id, created_at, available_at, NULL, false FROM (`+rows+`) o WHERE NOT `+cancelledSQL)
	}
	// The rows with a code are parked, and so are taken off the stored count of SCHEDULED ones.
	return bounded.Structs[Tally](tx, `
		SELECT route, dimension, label, status, sum(events)::bigint AS events, min(oldest) AS oldest FROM (
			SELECT route, d.dimension COLLATE "C", d.label, s.status COLLATE "C", s.events, s.oldest
			FROM (SELECT route, topic, tenant_id, code,
			             CASE WHEN cancelled THEN 'CANCELLED' WHEN available_at > now() THEN 'SCHEDULED' ELSE 'PENDING' END AS status,
			             count(*) AS events, min(greatest(created_at, available_at)) AS oldest
			      FROM (`+strings.Join(waiting, " UNION ALL ")+`) o GROUP BY 1, 2, 3, 4, 5) o
			CROSS JOIN LATERAL (VALUES ('topic', topic COLLATE "C"), ('tenant', coalesce(tenant_id, '')), ('error', code)) d (dimension, label)
			CROSS JOIN LATERAL (SELECT status, events, oldest UNION ALL SELECT 'SCHEDULED', -events, NULL WHERE code IS NOT NULL) s
			WHERE d.label IS NOT NULL AND s.status <> 'CANCELLED'
			UNION ALL
			SELECT route, dimension, label, status, events, CASE WHEN dimension = 'error' THEN (
			           SELECT p.parked_at FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT 1) END
			FROM @schema@.outbox_tally t WHERE route = ANY(`+routes+`)
		) t GROUP BY 1, 2, 3, 4 HAVING sum(events) > 0`, w.Args)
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
