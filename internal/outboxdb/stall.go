package outboxdb

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
)

// Report is what a route's holder knows and the database does not.
type Report struct {
	Route string
	// MovedAt is by the holder's clock, and zero if the route has not moved under it.
	MovedAt time.Time
	// Stalled is the position of the oldest event of a stalled lane, or zero.
	Stalled int64
	Lanes   stall.Report
}

// Report stores those of an instance's routes.
func (db *DB) Report(ctx context.Context, instance string, reports []Report) error {
	var (
		routes  []string
		ages    []float64
		stalled []int64
		lanes   [][]byte
	)
	for _, r := range slices.SortedFunc(slices.Values(reports), func(a, b Report) int { return strings.Compare(a.Route, b.Route) }) {
		age := -1.0
		if !r.MovedAt.IsZero() {
			age = max(time.Since(r.MovedAt).Seconds(), 0)
		}
		routes, ages, stalled, lanes = append(routes, r.Route), append(ages, age), append(stalled, r.Stalled), append(lanes, r.Lanes.Encode())
	}
	return db.call(ctx, db.control, callTimeout, into(), `
		INSERT INTO @schema@.outbox_report AS old
		SELECT route, $1::text, now(), now() - nullif(age, -1) * interval '1 s', nullif(stalled, 0), lanes
		FROM unnest($2::text[], $3::float8[], $4::bigint[], $5::bytea[]) r (route, age, stalled, lanes)
		ON CONFLICT (route) DO UPDATE SET holder = excluded.holder, reported_at = excluded.reported_at,
			moved_at = greatest(old.moved_at, excluded.moved_at), stalled = excluded.stalled, lanes = excluded.lanes`,
		instance, routes, ages, stalled, lanes)
}

// waitedSQL is the age of an event, which stays true by the caller's clock.
const waitedSQL = `extract(epoch FROM now() - since)::float8`

// collectWaiting adds rows of a key, an id and waitedSQL to a map.
func collectWaiting[K comparable](events map[K]stall.Event) func(pgx.CollectableRow) error {
	var now time.Time
	return func(row pgx.CollectableRow) error {
		var (
			key    K
			id     string
			waited float64
		)
		if now.IsZero() {
			now = time.Now()
		}
		err := row.Scan(&key, &id, &waited)
		events[key] = stall.Event{ID: id, Since: now.Add(-time.Duration(waited * float64(time.Second)))}
		return err
	}
}

// StillWaiting returns, by position, those of a holder's events that are still to be sent.
func (db *DB) StillWaiting(ctx context.Context, positions []int64) (map[int64]stall.Event, error) {
	events := map[int64]stall.Event{}
	return events, db.call(ctx, db.loads, callTimeout, collectWaiting(events),
		`SELECT place, id, `+waitedSQL+` FROM @schema@.outbox_waiting($1::bigint[])`, positions)
}

const stallsSQL = `SELECT route, id, ` + waitedSQL + ` FROM unnest($1::text[]) route,
	@schema@.outbox_stall(route, $2::interval, nullif($3::text, ''), (route = ANY ($4::text[])) IS NOT TRUE)`

// Stalls returns the oldest event of each of the routes that is stalled, unless another
// instance holds it. It looks only at the parked rows of the idle ones.
func (db *DB) Stalls(ctx context.Context, instance string, routes, idle []string) (map[string]stall.Event, error) {
	events := map[string]stall.Event{}
	return events, db.call(ctx, db.loads, callTimeout, collectWaiting(events), stallsSQL, routes, stall.After, instance, idle)
}

// Stalls is [DB.Stalls], whoever holds the routes.
func Stalls(tx *bounded.Tx, routes, idle []string) (map[string]stall.Event, error) {
	rows, err := tx.Raw.Query(tx.Context(), tx.Schema.SQL(stallsSQL), routes, stall.After, "", idle)
	if err != nil {
		return nil, err
	}
	events := map[string]stall.Event{}
	visit := collectWaiting(events)
	_, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, visit(row) })
	return events, err
}

// StoredReport is the last report on a route.
type StoredReport struct {
	Route   string
	MovedAt *time.Time
	// Lanes is for [stall.Decode]. It is nil unless the report is recent.
	Lanes []byte
}

// Reports returns them by route.
func Reports(tx *bounded.Tx) ([]StoredReport, error) {
	return bounded.Structs[StoredReport](tx, `SELECT route, moved_at, CASE WHEN reported_at > now() - interval '20 s' THEN lanes END AS lanes
		FROM @schema@.outbox_report ORDER BY route`, nil)
}

// SetAside says since when a route's backlog of HELD rows has waited.
type SetAside struct {
	Route string
	Since time.Time
}

// OldestSetAside finds the first HELD row of each route that is behind no failed one. It
// may miss one that comes after many which are.
func OldestSetAside(tx *bounded.Tx) ([]SetAside, error) {
	return bounded.Structs[SetAside](tx, `
		SELECT t.route, min(w.since) AS since FROM @schema@.outbox_tally t, LATERAL (
			SELECT position FROM (SELECT * FROM @schema@.outbox_parked p WHERE `+inErrorGroupSQL+` ORDER BY p.position LIMIT 100) p
			WHERE (SELECT h.status FROM @schema@.outbox_parked h
			       WHERE h.route = p.route AND h.partition_key = p.partition_key AND h.line IS NOT NULL ORDER BY h.line LIMIT 1) = 'HELD'
			LIMIT 1) p, @schema@.outbox_waiting(ARRAY[p.position]) w
		WHERE t.dimension = 'error' AND t.status = 'HELD' GROUP BY t.route`, nil)
}
