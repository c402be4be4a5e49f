package outboxdb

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

const slotTimeout = 20 * time.Second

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

// Slots is the connections on which a relay follows the slots of hand-overs.
type Slots struct {
	pool                        *pg.Pool
	schema                      pg.Schema
	slotSQL, loseSQL, sampleSQL string
}

// OpenSlots returns Slots, which opens up to two connections as it needs them.
func OpenSlots(config *pg.Config, schema pg.Schema) *Slots {
	return &Slots{pg.NewPool(config, 2), schema, schema.SQL(slotSQL), schema.SQL(loseSQL), schema.SQL(sampleSQL)}
}

// Close closes the connections.
func (db *Slots) Close() { db.pool.Close() }

// Slot is one look at a slot.
type Slot struct {
	Name string
	// Server is when the server started. After a failover, positions and LSNs may
	// be used again.
	Server time.Time
	// Reader is the process that streams from the slot, or zero.
	Reader int32
	// Confirmed is the LSN up to which the slot says that commits are in Kafka.
	Confirmed int64
}

// Active returns the slot of a route's active hand-over, if it has one that is not lost.
func (db *Slots) Active(ctx context.Context, route string) (s Slot, found bool, err error) {
	var health string
	err = db.pool.Do(ctx, slotTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.QueryRow(ctx, db.slotSQL, route).Scan(&s.Name, &health, &s.Server, &s.Reader, &s.Confirmed)
		switch {
		case errors.Is(err, pgx.ErrNoRows):
			return nil
		case health == "unknown":
			return errors.New("the database is a standby")
		case health == "lost":
			// Recorded, because a new slot of the same name would lack events.
			_, err = conn.Exec(ctx, db.loseSQL, s.Name)
		}
		return err
	})
	return s, health != "" && health != "lost", db.schema.Explain(err)
}

// Commits is a set of positions that had all committed by an LSN.
type Commits struct {
	Server    time.Time
	LSN       int64
	Positions []cursor.Range // normalized
}

// Commits returns the given positions, which are known to have committed, with
// those that follow the least of them.
func (db *Slots) Commits(ctx context.Context, positions []int64) (c Commits, err error) {
	var firsts, lasts []int64
	err = db.pool.Do(ctx, slotTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, db.sampleSQL, slices.Min(positions)).Scan(&c.Server, &c.LSN, &firsts, &lasts)
	})
	c.Positions = ranges(firsts, lasts)
	for _, position := range positions {
		c.Positions = cursor.Extend(c.Positions, position)
	}
	c.Positions = cursor.Normalize(c.Positions, math.MaxInt64)
	return c, err
}
