package outboxdb

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/cursor"
)

const (
	// PageRows is the most positions that a read finds.
	PageRows = 2000
	// BulkRows is the most that a bulk one does.
	BulkRows = 6000
	// InlineBytes is the largest body that a page carries.
	InlineBytes = 4 << 10

	pageSQL = `@schema@.outbox_page(
		$2::text[], $3::bigint[], $4::bigint[], $5::bigint, $6::integer, $7::bigint[], $8::timestamptz[], $9::boolean)`
	readSQL = `SELECT ` + columns + `, page FROM ` + pageSQL
	// Both halves share the statement's snapshot.
	bulkSQL = readSQL + ` UNION ALL SELECT * FROM (
		SELECT ` + columns + `, NULL::record FROM @schema@.outbox WHERE position > $5::bigint ORDER BY position LIMIT $6::integer
	) fresh WHERE route = ANY ($2::text[])`
	// Statistics from before a backlog would have bulkSQL sort all of it for each page.
	// These are the function's settings, until the statement ends. It returns no row.
	byIndexSQL = `SELECT WHERE concat(
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('jit', 'off', true)) = ''`
	fetchSQL = `SELECT ` + columns + ` FROM @schema@.outbox_fetch($2::bigint[], $3::bigint, $4::timestamptz)`
)

// Pass is one read of the log on behalf of several routes.
type Pass struct {
	Routes  []string
	Gaps    []cursor.Range // normalized, and at most High
	High    int64
	Anchors []Anchor
	// Bulk is how many positions to find, in a backlog that is mostly these routes' rows.
	// If it is zero, the read is an ordinary one.
	Bulk int
	// Shared lets rows share the memory of their text, apart from their keys.
	Shared bool
}

// Read passes the page and the log's newest row to found, and then the routes' rows
// to visit. The caller orders the rows, and ignores any past the page's end.
// After an error it must send none, since the standbys may lack them.
func (db *DB) Read(ctx context.Context, pass Pass, found func(cursor.Page, Anchor), visit func(*Row)) error {
	firsts, lasts := bounds(pass.Gaps)
	anchors, times := make([]int64, len(pass.Anchors)), make([]time.Time, len(pass.Anchors))
	for i, a := range pass.Anchors {
		anchors[i], times[i] = a.Position, a.CreatedAt
	}
	setup, sql, limit := "", readSQL, PageRows
	if pass.Bulk > 0 {
		setup, sql, limit = byIndexSQL, bulkSQL, pass.Bulk
	}
	timeout := callTimeout + time.Duration(len(firsts)+limit)*rowTimeout
	err := db.pages.Do(ctx, timeout, func(ctx context.Context, conn *pgx.Conn) error {
		row := Row{shared: pass.Shared}
		args := []any{InlineBytes, pass.Routes, firsts, lasts, pass.High, limit, anchors, times, pass.Bulk > 0}
		return replicated(conn, db.stream(ctx, conn, setup, sql, args, pageFormats, func(values [][]byte) error {
			if record := values[columnCount]; record != nil {
				page, newest, err := decodePage(conn.TypeMap(), record, limit)
				if err == nil {
					found(page, newest)
				}
				return err
			}
			row.decode(values[:columnCount])
			visit(&row)
			return nil
		}))
	})
	return db.explainTimeout(ctx, err)
}

// Fetch passes whole rows to visit, in any order. size is their total bytes.
func (db *DB) Fetch(ctx context.Context, positions []int64, size int, anchor Anchor, visit func(*Row)) error {
	const slowestLink = time.Microsecond // a byte
	timeout := callTimeout + time.Duration(size)*slowestLink
	return db.loads.Do(ctx, timeout, func(ctx context.Context, conn *pgx.Conn) error {
		var row Row
		args := []any{math.MaxInt32, positions, anchor.Position, anchor.CreatedAt}
		return db.stream(ctx, conn, "", fetchSQL, args, pageFormats[:columnCount], func(values [][]byte) error {
			row.decode(values)
			visit(&row)
			return nil
		})
	})
}

// Suspects returns, sorted, the transactions that may own a gap seen before the call.
func (db *DB) Suspects(ctx context.Context) ([]uint64, error) {
	var text string
	var short []int64
	err := db.call(ctx, db.pages, callTimeout, into(&text, &short), `SELECT * FROM @schema@.outbox_suspects()`)
	if err != nil {
		return nil, err
	}
	snapshot, err := parseSnapshot(text)
	xids := make([]uint64, len(short))
	for i, xid := range short {
		xids[i] = widen(uint32(xid), snapshot.Xmax)
	}
	slices.Sort(xids)
	// No snapshot lists a savepoint's own id as running. Its transaction's is here too.
	return slices.DeleteFunc(xids, snapshot.Ended), err
}

// Issued returns the last position that was given out, and a snapshot from just before.
// It reads no table, so any isolation will do.
func (db *DB) Issued(ctx context.Context) (position int64, _ cursor.Snapshot, err error) {
	var text string
	sql := db.expand(`SELECT pg_sequence_last_value('@schema@.outbox_position'), pg_current_snapshot()`)
	err = db.pages.Do(ctx, callTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		result := conn.PgConn().ExecParams(ctx, sql, nil, nil, nil, []int16{pgx.BinaryFormatCode, pgx.TextFormatCode})
		for result.NextRow() {
			position, text = bigint(result.Values()[0]), string(result.Values()[1])
		}
		_, err := result.Close()
		return err
	})
	if err != nil {
		return 0, cursor.Snapshot{}, err
	}
	snapshot, err := parseSnapshot(text)
	return position, snapshot, err
}

// Beyond reports whether the log has a row above a position, in the snapshot that it returns.
func (db *DB) Beyond(ctx context.Context, position int64) (found bool, _ cursor.Snapshot, err error) {
	var text string
	if err := db.call(ctx, db.pages, callTimeout, into(&found, &text), `SELECT
		(SELECT min(position) FROM @schema@.outbox WHERE position > $1::bigint) IS NOT NULL, pg_current_snapshot()::text`, position); err != nil {
		return false, cursor.Snapshot{}, err
	}
	snapshot, err := parseSnapshot(text)
	return found, snapshot, err
}

// widen returns the full transaction id nearest to near that ends in these 32 bits.
func widen(xid uint32, near uint64) uint64 {
	return near + uint64(int64(int32(xid-uint32(near))))
}

func decodePage(types *pgtype.Map, record []byte, limit int) (page cursor.Page, newest Anchor, err error) {
	var snapshot string
	var position pgtype.Int8
	var createdAt pgtype.Timestamptz
	var positions []int64
	err = types.Scan(pgtype.RecordOID, pgx.BinaryFormatCode, record, pgtype.CompositeFields{&snapshot, &position, &createdAt, &positions, &page.Issued})
	if err != nil {
		return page, newest, err
	}
	page.Through, newest = cursor.End, Anchor{position.Int64, createdAt.Time.UTC()}
	for _, p := range positions {
		page.Present = cursor.Extend(page.Present, p)
	}
	if len(positions) == limit {
		page.Through = positions[limit-1]
	}
	page.Snapshot, err = parseSnapshot(snapshot)
	return page, newest, err
}

// parseSnapshot reads xmin:xmax:xip,xip,...
func parseSnapshot(text string) (cursor.Snapshot, error) {
	var ids []uint64
	for field := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ':' || r == ',' }) {
		id, err := strconv.ParseUint(field, 10, 64)
		if err != nil {
			return cursor.Snapshot{}, fmt.Errorf("snapshot %q: %w", text, err)
		}
		ids = append(ids, id)
	}
	if len(ids) < 2 {
		return cursor.Snapshot{}, fmt.Errorf("snapshot %q is incomplete", text)
	}
	return cursor.Snapshot{Xmax: ids[1], Running: ids[2:]}, nil
}

func bounds(ranges []cursor.Range) (firsts, lasts []int64) {
	firsts, lasts = make([]int64, len(ranges)), make([]int64, len(ranges))
	for i, r := range ranges {
		firsts[i], lasts[i] = r.First, r.Last
	}
	return firsts, lasts
}

// ranges undoes bounds.
func ranges(firsts, lasts []int64) (list []cursor.Range) {
	for i := range firsts {
		list = append(list, cursor.Range{First: firsts[i], Last: lasts[i]})
	}
	return list
}
