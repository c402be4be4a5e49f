package inboxdb

import (
	"fmt"
	"strings"

	"github.com/postern/postern/internal/pg/bounded"
)

// renameStage goes through a table, a page at a time, in the order of the column
// that leads its index. Without a table, it runs once.
type renameStage struct {
	name, table, key, keyType string
	run                       func(p *page) error
}

var renameStages = []renameStage{
	{"seeds", "inbox_seed", "event_id", "text", statements(merging("inbox_seed", "event_id, source_service")...)},
	{"versions", "inbox_version", "aggregate", "text", statements(append([]string{
		`UPDATE @schema@.inbox_version n SET version = greatest(n.version, o.version), applied_before = NULL,
			applied = nullif(greatest(coalesce(n.applied, n.version), coalesce(o.applied, o.version)), greatest(n.version, o.version))
		 FROM (SELECT * FROM @schema@.inbox_version WHERE consumer = @from AND @page@ OFFSET 0) o
		 WHERE n.aggregate = o.aggregate AND n.consumer = @to`,
	}, merging("inbox_version", "aggregate")...)...)},
	{"parked", "inbox_parked", "event_id", "text", moveParked},
	{"lines", "inbox_parked", "event_id", "text", statements(
		// The version that a message waits for may now be behind it in its line.
		`UPDATE @schema@.inbox_parked p SET line = e.line
		 FROM (SELECT aggregate, aggregate_version, partition_key, line FROM @schema@.inbox_parked
		       WHERE consumer = @to AND early_since IS NOT NULL AND @page@ OFFSET 0) e
		 WHERE p.aggregate = e.aggregate AND p.consumer = @to AND p.aggregate_version < e.aggregate_version
		   AND p.partition_key = e.partition_key AND p.line > e.line`,
		// Or the other name has handled it.
		`UPDATE @schema@.inbox_parked p SET early_since = NULL, last_error_code = NULL, last_error_message = NULL, next_attempt_at = now()
		 WHERE consumer = @to AND early_since IS NOT NULL AND @page@
		   AND aggregate_version - 1 <= (SELECT version FROM @schema@.inbox_version WHERE aggregate = p.aggregate AND consumer = @to)`,
		`SELECT @schema@.inbox_wake(@to, @schema@.inbox_key(source_service, partition_key))
		 FROM @schema@.inbox_parked WHERE consumer = @to AND @page@ GROUP BY source_service, partition_key`)},
	{name: "release", run: statements(moveCutoffSQL, `UPDATE @schema@.inbox_lineage SET held = false WHERE consumer = @to`)},

	// From here on the consumer runs, and inbox_enter copies the rows that it needs.
	{"events", "inbox_event", "event_id", "text", moveFinished},
	{"tombstones", "inbox_tombstone", "id_hash", "uuid", statements(append([]string{
		`SELECT FROM @schema@.inbox_tombstone WHERE consumer = @from AND @page@ FOR UPDATE`,
		// A permission to run again under one name does not outweigh an effect under the other.
		`UPDATE @schema@.inbox_tombstone n SET content_hash = o.content_hash, id_as_sent = o.id_as_sent, permitted_id = NULL
		 FROM (SELECT * FROM @schema@.inbox_tombstone WHERE consumer = @from AND content_hash IS NOT NULL AND @page@ OFFSET 0) o
		 WHERE n.id_hash = o.id_hash AND n.consumer = @to`,
	}, merging("inbox_tombstone", "id_hash")...)...)},
	{"conflicts", "inbox_conflict", "event_id", "text", statements(
		// A trigger numbers the variants anew.
		`WITH o AS (DELETE FROM @schema@.inbox_conflict WHERE consumer = @from AND @page@ RETURNING *)
		 INSERT INTO @schema@.inbox_conflict (` + conflictColumns + `, consumer, received_at)
		 SELECT ` + conflictColumns + `, @to, received_at FROM o ON CONFLICT DO NOTHING`)},
	{name: "finish", run: statements(append(merging("inbox_attempt", "event_id, source_service"),
		// These again, for what was being written as the rename began.
		moveConsumerSQL, movePauseSQL, moveBookmarksSQL, moveCutoffSQL, copyPolicySQL,
		`DELETE FROM @schema@.retention_policy WHERE table_name = 'inbox_event' AND owner = @from`,
		`UPDATE @schema@.inbox_loss SET consumer = @to WHERE consumer = @from`,
		`UPDATE @schema@.inbox_lineage SET predecessor = NULL WHERE consumer = @to`)...)},
}

const (
	moveConsumerSQL = `WITH o AS (DELETE FROM @schema@.inbox_consumer WHERE consumer = @from RETURNING seen_at, reading)
		INSERT INTO @schema@.inbox_consumer AS c (consumer, seen_at, marked_at, reading) SELECT @to, seen_at, seen_at, reading FROM o
		ON CONFLICT (consumer) DO UPDATE SET seen_at = greatest(c.seen_at, excluded.seen_at), marked_at = greatest(c.marked_at, excluded.seen_at)`
	movePauseSQL = `WITH o AS (DELETE FROM @schema@.inbox_pause WHERE consumer = @from RETURNING *)
		INSERT INTO @schema@.inbox_pause SELECT @to, operation_id, lane, tenant FROM o ON CONFLICT DO NOTHING`
	moveCutoffSQL = `WITH o AS (DELETE FROM @schema@.inbox_cutoff WHERE consumer = @from RETURNING *)
		INSERT INTO @schema@.inbox_cutoff AS c (consumer, deleted_until, last_id, tombstones_until, since)
		SELECT @to, deleted_until, last_id, tombstones_until, since FROM o
		ON CONFLICT (consumer) DO UPDATE SET deleted_until = greatest(c.deleted_until, excluded.deleted_until),
			last_id = greatest(c.last_id, excluded.last_id), tombstones_until = greatest(c.tombstones_until, excluded.tombstones_until),
			since = least(c.since, excluded.since)`
	moveBookmarksSQL = `WITH o AS (DELETE FROM @schema@.inbox_bookmark WHERE consumer = @from RETURNING *)
		INSERT INTO @schema@.inbox_bookmark AS b (consumer, subscription, topic, broker_partition, topic_id, next_offset, sent_at)
		SELECT @to, subscription, topic, broker_partition, topic_id, next_offset, sent_at FROM o
		ON CONFLICT (consumer, subscription, topic, broker_partition) DO UPDATE SET next_offset = excluded.next_offset, sent_at = excluded.sent_at
		WHERE b.topic_id = excluded.topic_id AND b.next_offset < excluded.next_offset`
	// Each name needs the policy for as long as it has rows.
	copyPolicySQL = `INSERT INTO @schema@.retention_policy
		SELECT (jsonb_populate_record(p, jsonb_build_object('owner', @to::text))).* FROM @schema@.retention_policy p
		WHERE table_name = 'inbox_event' AND owner = @from ON CONFLICT DO NOTHING`
)

// merging moves a table's rows, and of two with one key keeps the new name's.
func merging(table, key string) []string {
	return []string{
		fmt.Sprintf(`DELETE FROM @schema@.%[1]s o WHERE consumer = @from AND @page@ AND EXISTS (
			SELECT FROM @schema@.%[1]s WHERE consumer = @to AND (%[2]s) = (o.%[3]s) OFFSET 0)`, table, key, strings.ReplaceAll(key, ", ", ", o.")),
		`UPDATE @schema@.` + table + ` SET consumer = @to WHERE consumer = @from AND @page@`,
	}
}

// moveParked leaves one row of inbox_event for each parked message: a finished one
// if either name has that, and else the old name's, which is first in line.
func moveParked(p *page) error {
	// What an effect has called for under the new name alone keeps its idempotency key.
	const keepSeedsSQL = `INSERT INTO @schema@.inbox_seed SELECT p.consumer, p.source_service, p.event_id, @seed
		FROM (SELECT * FROM @schema@.inbox_parked WHERE consumer = @to AND @page@ OFFSET 0) p
		JOIN @schema@.inbox_event e ON ` + sameMessageSQL + `
		WHERE (p.claim IS NOT NULL OR e.calls IS NOT NULL) AND NOT EXISTS (SELECT FROM @schema@.inbox_event
			WHERE event_id = p.event_id AND consumer = @from AND source_service = p.source_service OFFSET 0)
		ON CONFLICT DO NOTHING`
	// The names' lines become one, in which another message may be first.
	err := p.exec(keepSeedsSQL, `UPDATE @schema@.inbox_parked SET leads = false WHERE consumer IN (@from, @to) AND leads AND @page@`, `
		WITH twin AS (
			SELECT p.id, e.payload_hash, e.payload_hash <> t.payload_hash OR e.event_type <> t.event_type
			       OR e.tenant_id IS DISTINCT FROM t.tenant_id AS differs
			FROM (SELECT * FROM @schema@.inbox_parked WHERE consumer IN (@from, @to) AND @page@ OFFSET 0) p
			JOIN @schema@.inbox_event e ON `+sameMessageSQL+`
			JOIN @schema@.inbox_event t ON t.event_id = p.event_id AND t.source_service = p.source_service
				AND t.consumer = CASE p.consumer WHEN @from THEN @to ELSE @from END
			WHERE t.processed_at IS NOT NULL OR p.consumer = @to
		), dropped AS (
			DELETE FROM @schema@.inbox_parked p USING twin WHERE p.id = twin.id RETURNING p.*, payload_hash, differs
		), conflicts AS (
			INSERT INTO @schema@.inbox_conflict (`+conflictColumns+`, consumer)
			SELECT `+conflictColumns+`, @to FROM dropped WHERE differs ON CONFLICT DO NOTHING
		)
		DELETE FROM @schema@.inbox_event e USING dropped p WHERE `+sameMessageSQL,
		// The other name may have finished it, and then forgotten it.
		`SELECT @schema@.inbox_set_aside(p.id)
		 FROM (SELECT * FROM @schema@.inbox_parked WHERE consumer IN (@from, @to) AND @page@ OFFSET 0) p
		 JOIN @schema@.inbox_event e ON `+sameMessageSQL+`
		 WHERE EXISTS (SELECT FROM @schema@.inbox_forgotten(CASE p.consumer WHEN @from THEN @to ELSE @from END, e.source_service,
			e.event_id, e.event_type, e.tenant_id, e.payload_hash, coalesce(e.event_time, e.received_at)) OFFSET 0)`)
	if err != nil {
		return err
	}
	p.parked, err = p.tx.Exec(p.sql(`
		WITH p AS (UPDATE @schema@.inbox_parked SET consumer = @to WHERE consumer = @from AND @page@ RETURNING event_id, source_service)
		UPDATE @schema@.inbox_event e SET consumer = @to FROM p
		WHERE e.event_id = p.event_id AND e.consumer = @from AND e.source_service = p.source_service`), p.args)
	return err
}

// moveFinished merges the names' records of finished events.
func moveFinished(p *page) error {
	const twinSQL = `n.event_id = o.event_id AND n.consumer = @to AND n.source_service = o.source_service`
	err := p.exec(`SELECT FROM @schema@.inbox_event WHERE consumer = @from AND @page@ FOR UPDATE`,
		// What the new name alone has processed keeps the follow-up ids that it got.
		`INSERT INTO @schema@.inbox_seed SELECT consumer, source_service, event_id, @seed FROM @schema@.inbox_event n
		 WHERE consumer = @to AND @page@ AND (status IN ('PROCESSED', 'GIVEN_UP') OR calls IS NOT NULL) AND processed_at < @started::timestamptz AND NOT EXISTS (
			SELECT FROM @schema@.inbox_event o WHERE o.consumer = @from AND o.status = 'PROCESSED' AND `+twinSQL+` OFFSET 0)
		 ON CONFLICT DO NOTHING`)
	if err != nil {
		return err
	}
	twins, err := bounded.Structs[struct {
		ID    string
		Twice bool
	}](p.tx, p.sql(`
		WITH o AS (
			SELECT o.*, o.status IN ('PROCESSED', 'GIVEN_UP') AND n.status IN ('PROCESSED', 'GIVEN_UP') AND n.processed_at <> o.processed_at AS twice
			FROM (SELECT * FROM @schema@.inbox_event WHERE consumer = @from AND @page@ OFFSET 0) o,
			     LATERAL (SELECT status, processed_at FROM @schema@.inbox_event n WHERE `+twinSQL+` OFFSET 0) n
		), merged AS (
			UPDATE @schema@.inbox_event n SET status = CASE WHEN o.status = 'PROCESSED' THEN o.status ELSE n.status END,
				renewed_at = greatest(n.renewed_at, o.renewed_at, o.processed_at, o.event_time)
			FROM o WHERE n.processed_at IS NOT NULL AND `+twinSQL+`
		)
		-- Unfinished, its deletion is not recorded as a forgetting.
		UPDATE @schema@.inbox_event e SET processed_at = NULL FROM o
		WHERE e.event_id = o.event_id AND e.consumer = @from AND e.source_service = o.source_service
		RETURNING e.event_id AS id, o.twice`), p.args)
	if err != nil {
		return err
	}
	for _, twin := range twins {
		if r := p.progress; twin.Twice {
			if r.Twice++; len(r.TwiceSamples) < 5 {
				r.TwiceSamples = append(r.TwiceSamples, twin.ID)
			}
		}
	}
	if err := p.exec(merging("inbox_event", "event_id, source_service")...); err != nil {
		return err
	}
	return p.exec(append(merging("inbox_discarded", "event_id, source_service"),
		`DELETE FROM @schema@.inbox_discarded p WHERE consumer = @to AND @page@ AND NOT EXISTS (
			SELECT FROM @schema@.inbox_event e WHERE e.status = 'DISCARDED' AND `+sameMessageSQL+` OFFSET 0)`)...)
}

// page is a stretch of a stage's table. In its statements, @page@ is true of its rows.
type page struct {
	tx        *bounded.Tx
	condition string
	args      bounded.Args
	progress  *RenameProgress
	// parked counts the parked messages that it has moved.
	parked int64
}

func (p *page) sql(statement string) string {
	return strings.ReplaceAll(statement, "@page@", p.condition)
}

func (p *page) exec(templates ...string) error {
	statements := make([]string, len(templates))
	for i, template := range templates {
		statements[i] = p.sql(template)
	}
	return p.tx.ExecAll(p.args, statements...)
}

func statements(list ...string) func(*page) error {
	return func(p *page) error { return p.exec(list...) }
}
