package outboxdb

import (
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg/bounded"
)

// wholeSQL is true of a row of outbox_pause that pauses a whole route.
const wholeSQL = `lane = '' AND tenant = ''`

// Pause stops a route, or a part of it, from sending, and reports whether that was running.
func Pause(tx *bounded.Tx, t pause.Target, operation int64) (bool, error) {
	n, err := tx.Exec(`INSERT INTO @schema@.outbox_pause VALUES (@owner, @operation, @lane, @tenant) ON CONFLICT DO NOTHING`,
		bounded.Args{"owner": t.Owner, "lane": t.Lane, "tenant": t.Tenant, "operation": operation})
	return n > 0, err
}

// Resume undoes [Pause], and reports whether there was such a pause.
func Resume(tx *bounded.Tx, t pause.Target) (bool, error) {
	n, err := tx.Exec(`DELETE FROM @schema@.outbox_pause WHERE route = @owner AND lane = @lane AND tenant = @tenant`,
		bounded.Args{"owner": t.Owner, "lane": t.Lane, "tenant": t.Tenant})
	return n > 0, err
}

// Pauses returns those of all routes, in order.
func Pauses(tx *bounded.Tx) ([]pause.Pause, error) {
	return bounded.Structs[pause.Pause](tx, `SELECT route AS owner, lane, tenant, o.created_at AS since, o.id AS operation, o.actor, o.reason
		FROM @schema@.outbox_pause p JOIN @schema@.operation o ON o.id = p.operation_id ORDER BY 1, 2, 3`, nil)
}

// RecentLanes returns the topics and tenants of a route's events among the newest in the
// log, the first after its mark, and the first that are parked.
func RecentLanes(tx *bounded.Tx, route string) ([]lanes.ID, error) {
	return bounded.Structs[lanes.ID](tx, `SELECT DISTINCT topic AS name, coalesce(tenant_id, '') AS tenant FROM (
			(SELECT route, topic, tenant_id FROM @schema@.outbox ORDER BY position DESC LIMIT @most)
			UNION ALL
			(SELECT route, topic, tenant_id FROM @schema@.outbox
			 WHERE position > (SELECT high_water FROM @schema@.outbox_route WHERE route = @route) ORDER BY position LIMIT @most)
			UNION ALL
			SELECT o.* FROM (SELECT position FROM @schema@.outbox_parked WHERE route = @route LIMIT @most) p,
				LATERAL (SELECT route, topic, tenant_id FROM @schema@.outbox WHERE position = p.position LIMIT 1) o
		) e WHERE route = @route ORDER BY 1, 2`, bounded.Args{"route": route, "most": 2000})
}

// HeldByFormat1 reports whether a route's holder has had it for some seconds without a
// report, which a later one makes at once.
func HeldByFormat1(tx *bounded.Tx, route string) (bool, error) {
	return bounded.Value[bool](tx, `SELECT EXISTS (
		SELECT FROM @schema@.outbox_route r WHERE route = @route AND lease_until > now()
			AND NOT EXISTS (SELECT FROM @schema@.outbox_report p WHERE p.route = r.route AND p.holder = r.holder)
			AND r.holder = (SELECT holder FROM @schema@.outbox_checkpoint c
				WHERE c.route = r.route AND created_at < now() - interval '3 s' ORDER BY n DESC LIMIT 1))`, bounded.Args{"route": route})
}
