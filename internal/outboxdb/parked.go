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
	// DueAt is when it fell due by the database's clock, and ExpiresAt is its event's.
	DueAt, ExpiresAt time.Time
	// Newest is the log's highest position at the time of the call.
	Newest int64
}

// DueMark is a place in the order in which rows fall due. The zero value is the start.
type DueMark struct {
	At       time.Time
	Position int64
}

// NextDue says how to go on after a look for due rows.
type NextDue struct {
	// Wait is the time until more may be due: a minute at most, or zero for never.
	Wait time.Duration
	// From is set if the look gave up there, having passed over very many rows.
	From DueMark
}

const parkedSQL = `SELECT o.*, p.line, p.attempt_count,
	(SELECT max(position) FROM @schema@.outbox), p.partition_key, CASE WHEN p.status <> 'SCHEDULED' THEN p.last_error_code END,
	CASE WHEN p.next_attempt_at BETWEEN 'epoch' AND now() THEN (extract(epoch FROM p.next_attempt_at) * 1e6)::bigint END FROM `

// The join keeps the function's order.
const parkedRowSQL = ` p, LATERAL (SELECT ` + columns + ` FROM @schema@.outbox WHERE position = p.position OFFSET 0) o`

var parkedFormats = slices.Concat(pageFormats[:columnCount], slices.Repeat([]int16{pgx.BinaryFormatCode}, 6))

const dueSQL = `SELECT due, CASE WHEN again IS NULL THEN 0 ELSE (least(extract(epoch FROM again) - extract(epoch FROM now()), 60) * 1e9)::bigint END,
	coalesce(reached_at, '0001-01-01Z'), coalesce(reached, 0)
FROM @schema@.outbox_due_after($1::text, $2::timestamptz, $3::bigint, $4::bigint[], $5::integer)`

// Due visits up to limit rows that are due, after the mark and not busy, oldest first. It has
// claimed the timers among them.
func (db *DB) Due(ctx context.Context, route string, after DueMark, busy []int64, limit int, visit func(Parked, *Row)) (next NextDue, err error) {
	mark := "-infinity"
	if !after.At.IsZero() {
		mark = after.At.UTC().Format(time.RFC3339Nano)
	}
	var due []int64
	// The claims commit before the rows come, which a frozen process would leave unread.
	err = db.control.Do(ctx, callTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		return replicated(conn, db.query(ctx, conn, into(&due, (*int64)(&next.Wait), &next.From.At, &next.From.Position), dueSQL, route, mark, after.Position, busy, limit))
	})
	if err != nil || len(due) == 0 {
		return next, db.explainTimeout(ctx, err)
	}
	return next, db.parked(ctx, parkedSQL+`unnest($2::bigint[]) due,
		LATERAL (SELECT * FROM @schema@.outbox_parked WHERE position = due OFFSET 0)`+parkedRowSQL, visit, due)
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
				Line: bigint(own[0]), Attempts: int(binary.BigEndian.Uint32(own[1])), ExpiresAt: row.ExpiresAt,
				Newest: bigint(own[2]), Key: string(own[3]), Code: string(own[4]), DueAt: time.UnixMicro(bigint(own[5])),
			}, &row)
			return nil
		})
	})
}
