package outboxdb

import (
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// parkedInlineBytes is the largest body that comes back with a parked row.
const parkedInlineBytes = 1 << 10

// Parked is a parked row.
type Parked struct {
	Position int64
	// Key is that of its line, which an Unordered event has only while it is set aside.
	Key       string
	Unordered bool
	Line      int64
	Attempts  int
	// Code is that of its last failure, unless it is SCHEDULED.
	Code string
	// Size is the bytes of its payload and headers.
	Size int
	// Wait is the time until it is due, and DueAt when it fell due by the database's clock.
	Wait  time.Duration
	DueAt time.Time
	// Newest is the log's highest position at the time of the call.
	Newest int64
}

// DueMark is a place in the order in which rows fall due. The zero value is the start.
type DueMark struct {
	At       time.Time
	Position int64
}

const parkedSQL = `SELECT o.*, p.line, p.attempt_count,
	(least(greatest(extract(epoch FROM p.next_attempt_at) - extract(epoch FROM now()), 0), 60) * 1e9)::bigint,
	(SELECT max(position) FROM @schema@.outbox), p.partition_key, CASE WHEN p.status <> 'SCHEDULED' THEN p.last_error_code END,
	CASE WHEN p.next_attempt_at BETWEEN 'epoch' AND now() THEN (extract(epoch FROM p.next_attempt_at) * 1e6)::bigint END FROM `

// The join keeps the function's order.
const parkedRowSQL = ` p, LATERAL (SELECT ` + columns + ` FROM @schema@.outbox WHERE position = p.position OFFSET 0) o`

var parkedFormats = slices.Concat(pageFormats[:columnCount], slices.Repeat([]int16{pgx.BinaryFormatCode}, 7))

// Due visits up to limit rows that are due, after the mark and not busy, oldest first, and then
// the next to fall due, if there is one. Only that one has a Wait, of a minute at most.
func (db *DB) Due(ctx context.Context, route string, after DueMark, busy []int64, limit int, visit func(Parked, *Row)) error {
	mark := "-infinity"
	if !after.At.IsZero() {
		mark = after.At.UTC().Format(time.RFC3339Nano)
	}
	return db.parked(ctx, parkedSQL+`@schema@.outbox_due_after($2::text, $3::timestamptz, $4::bigint, $5::bigint[], $6::integer)`+parkedRowSQL,
		visit, route, mark, after.Position, busy, limit)
}

// Lines visits the first limit rows of each key's line, in order. starts has, for each
// key, a place before which it has none.
func (db *DB) Lines(ctx context.Context, route string, keys []string, starts []int64, limit int, visit func(Parked, *Row)) error {
	return db.parked(ctx, parkedSQL+`@schema@.outbox_lines_from($2::text, $3::text[], $4::bigint[], $5::integer)`+parkedRowSQL,
		visit, route, keys, starts, limit)
}

func (db *DB) parked(ctx context.Context, sql string, visit func(Parked, *Row), args ...any) error {
	return db.control.Do(ctx, callTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		var row Row
		return db.stream(ctx, conn, "", sql, append([]any{parkedInlineBytes}, args...), parkedFormats, func(values [][]byte) error {
			row.decode(values[:columnCount])
			own := values[columnCount:]
			visit(Parked{
				Position: row.Position, Unordered: row.Key == "", Size: row.Size,
				Line: bigint(own[0]), Attempts: int(binary.BigEndian.Uint32(own[1])), Wait: time.Duration(bigint(own[2])),
				Newest: bigint(own[3]), Key: string(own[4]), Code: string(own[5]), DueAt: time.UnixMicro(bigint(own[6])),
			}, &row)
			return nil
		})
	})
}
