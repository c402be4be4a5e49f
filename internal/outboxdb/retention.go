package outboxdb

import (
	"context"
	"encoding/json"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/pg/purge"
)

// batchBytes bounds the payloads of one batch, beyond its first.
const batchBytes = 8 << 20

// verifySQL raises if the sequence is behind a cursor, where new events look settled.
const verifySQL = `SELECT @schema@.outbox_verify(0, NULL, (SELECT max(high_water) FROM @schema@.outbox_route))`

// PurgeEvents judges a stretch of the log in one snapshot. A row goes only if a
// checkpoint of its own route had passed it by the cutoff, and it has not been
// left open, parked, asked for or settled again since. A replay requested after
// the snapshot holds the row's lock, or else trips the foreign key.
//
// The log's highest row stays: relays look for it to notice a database that has
// gone backwards. So do the rows of both routes of an unfinished backfill.
func PurgeEvents(ctx context.Context, tx pg.Tx, b purge.Batch) (purge.Result, error) {
	if _, err := tx.ExecContext(ctx, b.Schema.SQL(verifySQL)); err != nil {
		return purge.Result{}, err
	}
	const inStretch = `position > ` + purge.After + ` AND position <= (SELECT last FROM stretch)`
	// Format 1 deletes events and leaves such rows h.
	const orphaned = `(position IN (SELECT position FROM gone) OR NOT EXISTS (SELECT FROM @schema@.outbox o WHERE o.position = h.position OFFSET 0))`
	returning := "position"
	if b.Archive {
		returning = `*, (SELECT d.discarded_by FROM @schema@.outbox_outcome d WHERE d.position = outbox.position),
			(SELECT d.expired FROM @schema@.outbox_outcome d WHERE d.position = outbox.position),
			(SELECT t.cancelled_at FROM @schema@.outbox_timer t WHERE t.position = outbox.position)`
	}
	return b.Run(ctx, tx, `marks AS MATERIALIZED (
			SELECT array_agg(route) AS routes, array_agg(mark) AS marks,
			       least(coalesce(max(mark), 0), (SELECT max(position) - 1 FROM @schema@.outbox)) AS last
			FROM (SELECT route, least(high_water, coalesce((
				SELECT c.high_water FROM @schema@.outbox_checkpoint c
				WHERE c.route = r.route AND c.n < coalesce((
					SELECT k.n FROM @schema@.outbox_checkpoint k
					WHERE k.route = r.route AND k.created_at >= `+purge.Cutoff+` ORDER BY k.n LIMIT 1), 9223372036854775807)
				ORDER BY c.n DESC LIMIT 1), 0)) AS mark
			      FROM @schema@.outbox_route r WHERE route = ANY(`+purge.Routes+`)
			        AND NOT EXISTS (SELECT FROM @schema@.outbox_backfill b WHERE r.route IN (b.route, b.source))) r
		), stretch AS MATERIALIZED (
			SELECT max(position) AS last FROM (
				SELECT position, sum(size) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) - size AS before FROM (
					SELECT position, octet_length(payload) + coalesce(octet_length(headers), 0) AS size FROM @schema@.outbox
					WHERE position > `+purge.After+` AND position <= (SELECT last FROM marks) ORDER BY position LIMIT `+b.Limit()+`) o
			) o WHERE before < `+strconv.Itoa(batchBytes)+`
		), gone AS (
			DELETE FROM @schema@.outbox WHERE ctid = ANY(ARRAY(
				SELECT o.ctid FROM @schema@.outbox o,
				LATERAL (SELECT (SELECT marks FROM marks)[array_position((SELECT routes FROM marks), o.route)] AS mark OFFSET 0) m,
				@schema@.outbox_passed(o.route, m.mark, o.position)
				WHERE `+inStretch+` AND created_at < `+purge.Cutoff+`
				  AND passed
				  AND position NOT IN (
					SELECT position FROM @schema@.outbox_parked WHERE `+inStretch+`
					UNION ALL SELECT position FROM @schema@.outbox_request WHERE `+inStretch+`
					UNION ALL SELECT position FROM @schema@.outbox_outcome WHERE `+inStretch+` AND settled_at >= `+purge.Cutoff+`)
				  -- A command that another transport acknowledged has yet to be carried out.
				  AND (NOT EXISTS (SELECT FROM @schema@.workflow_record WHERE completed_at IS NULL) OR NOT EXISTS (
					SELECT FROM @schema@.workflow_record c WHERE c.id = o.id AND c.route = o.route AND c.completed_at IS NULL
					AND NOT EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position AND d.discarded_by IS NOT NULL)))
				  AND NOT `+tellsTooLateSQL+`
				FOR UPDATE OF o SKIP LOCKED))
			RETURNING `+returning+`
		), outcomes AS (
			DELETE FROM @schema@.outbox_outcome WHERE `+inStretch+` AND (position IN (SELECT position FROM gone)) IS TRUE
		), histories AS (
			DELETE FROM @schema@.outbox_history h WHERE `+inStretch+` AND `+orphaned+`
		), timers AS (
			DELETE FROM @schema@.outbox_timer h WHERE `+inStretch+` AND `+orphaned+`
		), changes AS (
			DELETE FROM @schema@.outbox_timer_change h WHERE route = ANY(`+purge.Routes+`) AND `+inStretch+` AND `+orphaned+`
		), horizon AS (
			INSERT INTO @schema@.outbox_horizon AS h SELECT true, `+purge.Cutoff+` WHERE EXISTS (SELECT FROM gone)
			ON CONFLICT (single) DO UPDATE SET deleted_until = greatest(h.deleted_until, excluded.deleted_until)
		), next AS (SELECT stretch.last FROM stretch, marks WHERE stretch.last < marks.last)`)
}

// PurgeCommands deletes the records of old commands. While its row is in the log, a
// command can be replayed and must be known.
func PurgeCommands(ctx context.Context, tx pg.Tx, b purge.Batch) (purge.Result, error) {
	return b.ByTime(ctx, tx, `@schema@.workflow_record`, "created_at", `route = ANY(`+purge.Routes+`)`,
		`coalesce(completed_at, created_at) < `+purge.Cutoff+` AND recheck_until IS NULL
		AND NOT EXISTS (SELECT FROM @schema@.outbox o WHERE o.route = t.route AND o.id = t.id OFFSET 0)`)
}

// Owners returns the routes whose rows retention may clean, and whether each is retired.
func Owners(ctx context.Context, tx pg.Tx, schema pg.Schema) (retired map[string]bool, err error) {
	var object []byte
	err = pg.QueryRow(ctx, tx, schema.SQL(`SELECT coalesce(json_object_agg(route, route IN (SELECT route FROM @schema@.outbox_retired)), '{}')::text
		FROM @schema@.outbox_route`)).Scan(&object)
	if err == nil {
		err = json.Unmarshal(object, &retired)
	}
	return retired, err
}

// DeletedUntil returns a time after which no event that retention has deleted was
// settled. It is zero if retention has deleted none.
func DeletedUntil(tx *bounded.Tx) (time.Time, error) {
	until, err := bounded.Value[pgtype.Timestamptz](tx, `SELECT (SELECT deleted_until FROM @schema@.outbox_horizon)`, nil)
	return until.Time, err
}
