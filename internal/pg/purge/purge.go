// Package purge is the form that every batch of retention's deletes has, whichever table it cleans.
package purge

import (
	"context"
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/pg"
)

// Batch asks for the next stretch of a table to be cleaned.
type Batch struct {
	Schema pg.Schema
	// Owners are routes, or one consumer.
	Owners []string
	Keep   time.Duration
	// After is the Next of the batch before, or zero.
	After int64
	// Archive asks for the deleted rows.
	Archive bool
}

// Result is what a batch did.
type Result struct {
	Deleted int64
	// Next is where to go on, or -1.
	Next int64
	// XID is the server's next transaction id.
	XID int64
	// Rows is a JSON array of the deleted rows, if there are any to archive.
	Rows []byte
}

// Func cleans a stretch of one table, in a READ COMMITTED transaction.
type Func func(context.Context, pg.Tx, Batch) (Result, error)

// A statement can use these for the batch's values.
const (
	After    = `$1::bigint`
	Cutoff   = `(now() - $2::float8 * interval '1 s')`
	Routes   = `ARRAY(SELECT jsonb_array_elements_text($3::text::jsonb))`
	Consumer = `($3::text::jsonb ->> 0)`
)

// No statement begins as those of format 1 do, which the trigger retention_guard looks
// for. inbox_record_deletion knows them by this.
const argsSQL = `WITH given AS (SELECT $1::bigint, $2::float8, $3::text), `

// settingsSQL keeps a batch on its indexes, and keeps it from holding locks for
// a client that has frozen. Losing a delete to a crash costs nothing.
const settingsSQL = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('synchronous_commit', 'off', true),
	set_config('statement_timeout', '30s', true), set_config('idle_in_transaction_session_timeout', '30s', true)`

// Limit is the most rows that the batch deletes.
func (b Batch) Limit() string {
	if b.Archive {
		return "500"
	}
	return "2000"
}

// Run runs common table expressions that define "gone", the deleted rows, and "next",
// where to go on, if anywhere.
func (b Batch) Run(ctx context.Context, tx pg.Tx, expressions string) (r Result, err error) {
	owners, err := json.Marshal(b.Owners)
	if err != nil {
		return r, err
	}
	if _, err := tx.ExecContext(ctx, settingsSQL); err != nil {
		return r, err
	}
	rows := "''"
	if b.Archive {
		rows = "coalesce(json_agg(gone)::text, '')"
	}
	err = pg.QueryRow(ctx, tx, b.Schema.SQL(argsSQL+expressions+`
		SELECT count(*), coalesce((SELECT * FROM next), -1), pg_snapshot_xmax(pg_current_snapshot())::text::bigint, `+rows+` FROM gone`),
		b.After, b.Keep.Seconds(), string(owners)).Scan(&r.Deleted, &r.Next, &r.XID, &r.Rows)
	return r, err
}

// ByTime deletes the owned rows t that are old by a column and meet a condition. It
// judges the next stretch of old rows, so that a batch is short however many must stay.
func (b Batch) ByTime(ctx context.Context, tx pg.Tx, table, column, owned, condition string) (Result, error) {
	limit := b.Limit()
	old := ` FROM ` + table + ` t WHERE ` + owned + `
		AND ` + column + ` >= timestamptz 'epoch' + $1::bigint * interval '1 microsecond' AND ` + column + ` < ` + Cutoff
	return b.Run(ctx, tx, `stretch AS MATERIALIZED (
			SELECT `+column+` AS last`+old+` ORDER BY `+column+` OFFSET `+limit+` - 1 LIMIT 1
		), gone AS (
			DELETE FROM `+table+` WHERE ctid = ANY(ARRAY(
				SELECT ctid`+old+` AND `+column+` <= coalesce((SELECT last FROM stretch), 'infinity') AND `+condition+`
				ORDER BY `+column+` LIMIT `+limit+` FOR UPDATE SKIP LOCKED))
			RETURNING *
		), next AS (
			-- A full batch may have left rows of the same time.
			SELECT (extract(epoch FROM last) * 1e6)::bigint + ((SELECT count(*) FROM gone) < `+limit+`)::integer FROM stretch
		)`)
}
