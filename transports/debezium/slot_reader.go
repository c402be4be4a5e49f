package debezium

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/pg"
)

const queryTimeout = 20 * time.Second

const slotSQL = `SELECT slot, health, pg_postmaster_start_time(), coalesce(active_pid, 0),
	coalesce((confirmed_flush_lsn - '0/0')::bigint, 0)
FROM @schema@.outbox_cdc_slot WHERE route = $1::text AND state = 'active'`

const loseSQL = `UPDATE @schema@.outbox_cdc SET state = 'lost' WHERE slot = $1::text AND state = 'active'`

// The LSN is read after the statement's snapshot, so it is past the commit of
// every row that the statement sees. Other routes' rows keep the runs long.
const sampleSQL = `SELECT pg_postmaster_start_time(), (pg_current_wal_insert_lsn() - '0/0')::bigint,
	array_agg(first), array_agg(last)
FROM (
	SELECT min(position) AS first, max(position) AS last
	FROM (
		SELECT position, position - row_number() OVER (ORDER BY position) AS run
		FROM @schema@.outbox WHERE position >= $1::bigint ORDER BY position LIMIT 5000000
	) visible
	GROUP BY run ORDER BY run LIMIT 100000
) runs`

// slotReader is the SQL of a watcher.
type slotReader struct {
	pool   *pg.Pool
	schema pg.Schema
	route  string
}

// slot returns the slot of the route's active hand-over, or errNotHandedOver.
func (r slotReader) slot(ctx context.Context) (s slotState, err error) {
	var health string
	err = r.pool.Do(ctx, queryTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.QueryRow(ctx, r.schema.SQL(slotSQL), r.route).Scan(&s.name, &health, &s.server, &s.reader, &s.confirmed)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return nil
		case health == "unknown":
			return errors.New("the database is a standby")
		case health == "lost":
			// Recorded, because a new slot of the same name would lack events.
			_, err = conn.Exec(ctx, r.schema.SQL(loseSQL), s.name)
		}
		return err
	})
	if err == nil && (health == "" || health == "lost") {
		return s, errNotHandedOver
	}
	return s, r.schema.Explain(err)
}

// sample returns the given positions, which are known to have committed, with
// those that follow the least of them.
func (r slotReader) sample(ctx context.Context, positions []int64) (s sample, err error) {
	var first, last []int64
	err = r.pool.Do(ctx, queryTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, r.schema.SQL(sampleSQL), slices.Min(positions)).Scan(&s.server, &s.lsn, &first, &last)
	})
	if err != nil {
		return s, err
	}
	for i := range first {
		s.positions = append(s.positions, cursor.Range{First: first[i], Last: last[i]})
	}
	for _, position := range positions {
		s.positions = cursor.Extend(s.positions, position)
	}
	s.positions = cursor.Normalize(s.positions, math.MaxInt64)
	return s, nil
}
