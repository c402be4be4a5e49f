package retention

import "strconv"

// The tables that retention cleans, by the names that users know.
const (
	Outbox      = "outbox"
	Inbox       = "inbox_event"
	Workflow    = "workflow_command"
	Idempotency = "idempotency_record"
	// attempts holds notes that only matter just after a crash.
	attempts = "inbox_attempt"
)

// Each statement takes where its last batch ended, the seconds to keep, and a
// JSON array of its routes, or of one consumer. It defines
// "gone", the deleted rows, and "next", where to go on, if anywhere. None begins
// as those of format 1 do, which the trigger retention_guard looks for, and
// inbox_record_deletion knows them by argsSQL.
const (
	argsSQL   = `WITH given AS (SELECT $1::bigint, $2::float8, $3::text), `
	cutoffSQL = `(now() - $2::float8 * interval '1 s')`
	routeSQL  = `route = ANY(ARRAY(SELECT jsonb_array_elements_text($3::text::jsonb)))`
)

// statement returns the SQL for a batch of a table. Its one row holds the number
// deleted, where to go on or -1, the server's next transaction id, and the rows
// as JSON if they are to be archived.
func statement(table string, archive bool) string {
	limit, rows := "2000", "''"
	if archive {
		limit, rows = "500", "coalesce(json_agg(gone)::text, '')"
	}
	var body string
	switch table {
	case Outbox:
		body = outboxSQL(limit, archive)
	case Inbox:
		// The row of a reused id stays until someone has dealt with the other message.
		body = byTimeSQL(Inbox, "processed_at", limit, `consumer = ($3::text::jsonb ->> 0)`, `greatest(processed_at, renewed_at, event_time) < `+cutoffSQL+` AND NOT EXISTS (
			SELECT FROM @schema@.inbox_conflict c
			WHERE (c.event_id, c.consumer, c.source_service) = (t.event_id, t.consumer, t.source_service) OFFSET 0)`)
	case Workflow:
		// While its outbox row exists, a command can be replayed and must be known.
		body = byTimeSQL("workflow_record", "created_at", limit, routeSQL, `coalesce(completed_at, created_at) < `+cutoffSQL+`
			AND recheck_until IS NULL AND NOT EXISTS (SELECT FROM @schema@.outbox o WHERE o.route = t.route AND o.id = t.id OFFSET 0)`)
	case Idempotency:
		body = byTimeSQL(Idempotency, "expires_at", limit, "true", "true")
	case attempts:
		body = byTimeSQL(attempts, "began_at", limit, `consumer = ($3::text::jsonb ->> 0)`, "true")
	}
	return argsSQL + body + `
		SELECT count(*), coalesce((SELECT * FROM next), -1), pg_snapshot_xmax(pg_current_snapshot())::text::bigint, ` + rows + ` FROM gone`
}

// byTimeSQL judges the next stretch of an owner's old rows, so that a batch is short
// however many of them must stay. It goes on from the last batch's time.
func byTimeSQL(table, column, limit, owned, condition string) string {
	old := ` FROM @schema@.` + table + ` t WHERE ` + owned + `
		AND ` + column + ` >= timestamptz 'epoch' + $1::bigint * interval '1 microsecond' AND ` + column + ` < ` + cutoffSQL
	return `stretch AS MATERIALIZED (
			SELECT ` + column + ` AS last` + old + ` ORDER BY ` + column + ` OFFSET ` + limit + ` - 1 LIMIT 1
		), gone AS (
			DELETE FROM @schema@.` + table + ` WHERE ctid = ANY(ARRAY(
				SELECT ctid` + old + ` AND ` + column + ` <= coalesce((SELECT last FROM stretch), 'infinity') AND ` + condition + `
				ORDER BY ` + column + ` LIMIT ` + limit + ` FOR UPDATE SKIP LOCKED))
			RETURNING *
		), next AS (
			-- A full batch may have left rows of the same time.
			SELECT (extract(epoch FROM last) * 1e6)::bigint + ((SELECT count(*) FROM gone) < ` + limit + `)::integer FROM stretch
		)`
}

// batchBytes bounds the payloads of one batch, beyond its first.
const batchBytes = 8 << 20

// outboxSQL judges a stretch of the log in one snapshot. A row goes only if a
// checkpoint of its own route had passed it by the cutoff, and it has not been
// left open, parked, asked for or settled again since. A replay requested after
// the snapshot holds the row's lock, or else trips the foreign key.
//
// The log's highest row stays: relays look for it to notice a database that has
// gone backwards.
func outboxSQL(limit string, archive bool) string {
	const inStretch = `position > $1::bigint AND position <= (SELECT last FROM stretch)`
	returning := "position"
	if archive {
		returning = "*, (SELECT d.discarded_by FROM @schema@.outbox_outcome d WHERE d.position = outbox.position)"
	}
	return `marks AS MATERIALIZED (
			SELECT array_agg(route) AS routes, array_agg(mark) AS marks,
			       least(coalesce(max(mark), 0), (SELECT max(position) - 1 FROM @schema@.outbox)) AS last
			FROM (SELECT route, least(high_water, coalesce((
				SELECT c.high_water FROM @schema@.outbox_checkpoint c
				WHERE c.route = r.route AND c.n < coalesce((
					SELECT k.n FROM @schema@.outbox_checkpoint k
					WHERE k.route = r.route AND k.created_at >= ` + cutoffSQL + ` ORDER BY k.n LIMIT 1), 9223372036854775807)
				ORDER BY c.n DESC LIMIT 1), 0)) AS mark
			      FROM @schema@.outbox_route r WHERE ` + routeSQL + `) r
		), stretch AS MATERIALIZED (
			SELECT max(position) AS last FROM (
				SELECT position, sum(size) OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) - size AS before FROM (
					SELECT position, octet_length(payload) + coalesce(octet_length(headers), 0) AS size FROM @schema@.outbox
					WHERE position > $1::bigint AND position <= (SELECT last FROM marks) ORDER BY position LIMIT ` + limit + `) o
			) o WHERE before < ` + strconv.Itoa(batchBytes) + `
		), gone AS (
			DELETE FROM @schema@.outbox WHERE ctid = ANY(ARRAY(
				SELECT ctid FROM @schema@.outbox o
				WHERE ` + inStretch + ` AND created_at < ` + cutoffSQL + `
				  AND position <= (SELECT marks FROM marks)[array_position((SELECT routes FROM marks), route)]
				  AND position > coalesce((SELECT g.last FROM @schema@.outbox_gap g
				                           WHERE g.route = o.route AND g.first <= o.position ORDER BY g.first DESC LIMIT 1), 0)
				  AND position NOT IN (
					SELECT position FROM @schema@.outbox_parked WHERE ` + inStretch + `
					UNION ALL SELECT position FROM @schema@.outbox_request WHERE ` + inStretch + `
					UNION ALL SELECT position FROM @schema@.outbox_outcome WHERE ` + inStretch + ` AND settled_at >= ` + cutoffSQL + `)
				  -- A command that another transport acknowledged has yet to be carried out.
				  AND (aggregate_type IS DISTINCT FROM 'WORKFLOW' OR NOT EXISTS (
					SELECT FROM @schema@.workflow_record c WHERE c.id = o.id AND c.route = o.route AND c.completed_at IS NULL
					AND NOT EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position AND d.discarded_by IS NOT NULL)))
				FOR UPDATE SKIP LOCKED))
			RETURNING ` + returning + `
		), outcomes AS (
			DELETE FROM @schema@.outbox_outcome WHERE ` + inStretch + ` AND (position IN (SELECT position FROM gone)) IS TRUE
		), horizon AS (
			INSERT INTO @schema@.outbox_horizon AS h SELECT true, ` + cutoffSQL + ` WHERE EXISTS (SELECT FROM gone)
			ON CONFLICT (single) DO UPDATE SET deleted_until = greatest(h.deleted_until, excluded.deleted_until)
		), next AS (SELECT stretch.last FROM stretch, marks WHERE stretch.last < marks.last)`
}

// settingsSQL keeps a batch on its indexes, and keeps it from holding locks for
// a client that has frozen. Losing a delete to a crash costs nothing.
const settingsSQL = `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
	set_config('jit', 'off', true), set_config('synchronous_commit', 'off', true),
	set_config('statement_timeout', '30s', true), set_config('idle_in_transaction_session_timeout', '30s', true)`

// verifySQL raises if the sequence is behind a cursor, where new events look settled.
const verifySQL = `SELECT @schema@.outbox_verify(0, NULL, (SELECT max(high_water) FROM @schema@.outbox_route))`
