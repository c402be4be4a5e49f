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
	// Paused and Requested say what operators have asked for.
	Paused, Requested          bool
	PausedLanes, PausedTenants []string
}

const heartbeatSQL = `SELECT name, candidates, coalesce(holder, ''), paused, requested
FROM @schema@.relay_survey($1::text, $2::text[], $3::interval)`

// Heartbeat marks an instance as alive for a lifetime, and returns the routes by name.
func (db *DB) Heartbeat(ctx context.Context, instance string, serves []string, lifetime time.Duration) (routes []Route, err error) {
	err = db.call(ctx, db.control, callTimeout, func(row pgx.CollectableRow) error {
		var r Route
		err := row.Scan(&r.Name, &r.Candidates, &r.Holder, &r.Paused, &r.Requested)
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
