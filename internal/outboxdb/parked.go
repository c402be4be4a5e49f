package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Parked is a parked row, without its message.
type Parked struct {
	Position int64
	Key      string
	Line     int64
	Attempts int
	// Size is the bytes of its payload and headers.
	Size int
	// Wait is the time until it is due.
	Wait time.Duration
	// Newest is the log's highest position at the time of the call.
	Newest int64
}

const parkedSQL = `SELECT position, coalesce(partition_key, ''), coalesce(line, 0), attempt_count,
	(SELECT octet_length(payload) + coalesce(octet_length(headers), 0) FROM @schema@.outbox o WHERE o.position = p.position),
	(least(greatest(extract(epoch FROM next_attempt_at) - extract(epoch FROM now()), 0), 60) * 1e9)::bigint,
	(SELECT max(position) FROM @schema@.outbox) FROM `

// Due returns up to limit rows that are due and not busy, oldest first, and then
// the next to fall due, if there is one. Only that one has a Wait, of a minute at most.
func (db *DB) Due(ctx context.Context, route string, busy []int64, limit int) ([]Parked, error) {
	return db.parked(ctx, parkedSQL+`@schema@.outbox_due($1::text, $2::bigint[], $3::integer) p`, route, busy, limit)
}

// Lines returns the first limit rows of each key's line, in order.
func (db *DB) Lines(ctx context.Context, route string, keys []string, limit int) ([]Parked, error) {
	return db.parked(ctx, parkedSQL+`@schema@.outbox_lines($1::text, $2::text[], $3::integer) p`, route, keys, limit)
}

func (db *DB) parked(ctx context.Context, sql string, args ...any) (parked []Parked, err error) {
	err = db.call(ctx, db.control, callTimeout, func(row pgx.CollectableRow) error {
		var p Parked
		err := row.Scan(&p.Position, &p.Key, &p.Line, &p.Attempts, &p.Size, (*int64)(&p.Wait), &p.Newest)
		parked = append(parked, p)
		return err
	}, sql, args...)
	return parked, err
}
