package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/share"
)

// Route is a route that some live instance serves.
type Route struct {
	share.Route
	// Paused says that operators have, and Requested that there is work for [Checkpoint.Requests].
	Paused, Requested          bool
	PausedLanes, PausedTenants []string
}

// The function calls a route paused if any part is, for the sake of format 1, or if
// its name is a former one.
const heartbeatSQL = `SELECT name, candidates, coalesce(holder, ''), paused AND p.whole IS NOT FALSE,
	requested OR (SELECT min(expires_at) FROM @schema@.outbox_parked WHERE route = s.name COLLATE "C") <= now() IS TRUE, p.lanes, p.tenants
FROM @schema@.relay_survey($1::text, $2::text[], $3::interval) s, LATERAL (
	SELECT bool_or(` + wholeSQL + ` OR EXISTS (
	           SELECT FROM @schema@.relay_instance WHERE s.name = ANY (former) AND seen_at > now() - $3::interval)) AS whole,
	       array_agg(lane) FILTER (WHERE lane <> '') AS lanes, array_agg(tenant) FILTER (WHERE tenant <> '') AS tenants
	FROM @schema@.outbox_pause WHERE s.paused AND route = s.name COLLATE "C") p`

// Heartbeat marks an instance as alive for a lifetime, and returns the routes by name.
func (db *DB) Heartbeat(ctx context.Context, instance string, serves []string, lifetime time.Duration) (routes []Route, err error) {
	err = db.call(ctx, db.control, callTimeout, func(row pgx.CollectableRow) error {
		var r Route
		err := row.Scan(&r.Name, &r.Candidates, &r.Holder, &r.Paused, &r.Requested, &r.PausedLanes, &r.PausedTenants)
		routes = append(routes, r)
		return err
	}, heartbeatSQL, instance, serves, lifetime)
	return routes, db.schema.Explain(db.explainTimeout(ctx, err))
}

// Decline leaves some of an instance's routes to the others that serve them, if any.
func (db *DB) Decline(ctx context.Context, instance string, routes []string) error {
	return db.call(ctx, db.control, callTimeout, into(), `UPDATE @schema@.relay_instance SET declined = $2::text[]
		WHERE id = $1::text AND declined IS DISTINCT FROM $2::text[]`, instance, routes)
}

// Leave tells the other instances that this one will take no more routes.
func (db *DB) Leave(ctx context.Context, instance string) error {
	return db.call(ctx, db.control, time.Second, into(), `DELETE FROM @schema@.relay_instance WHERE id = $1::text`, instance)
}
