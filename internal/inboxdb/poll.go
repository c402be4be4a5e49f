package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pause"
)

const (
	// format1SeenSQL is the last heartbeat of an instance of format 1 in a row c of inbox_consumer.
	format1SeenSQL = `CASE WHEN c.seen_at = c.marked_at THEN c.format1_seen_at ELSE c.seen_at END`
	// markSQL gives that row a heartbeat of this release.
	markSQL = `seen_at = now(), marked_at = now(), format1_seen_at = ` + format1SeenSQL
)

// Heartbeat checks the schema's version, records that an instance is running, and
// returns the consumer's present name.
func (c *Consumer) Heartbeat(tx Tx) (name string, err error) {
	if err := c.settings.Schema.Require(tx.QueryRow(c.versionSQL)); err != nil {
		return "", err
	}
	if !c.settings.HoldEarly {
		// Nothing would release what was held while the guard was on.
		err := tx.Exec(c.sql(`UPDATE @schema@.inbox_parked SET early_since = NULL, last_error_code = NULL, next_attempt_at = now()
			WHERE consumer = `+presentName+` AND early_since IS NOT NULL`), c.settings.Name)
		if err != nil {
			return "", err
		}
	}
	err = tx.Exec(c.sql(`INSERT INTO @schema@.inbox_consumer AS c (consumer, seen_at, marked_at) VALUES ($1::text, now(), now())
		ON CONFLICT (consumer) DO UPDATE SET `+markSQL), c.settings.Name)
	if err == nil {
		err = tx.QueryRow(c.sql(`SELECT `+presentName), c.settings.Name).Scan(&name)
	}
	return name, err
}

// Touch makes a harmless write, to show that the database takes them.
func (c *Consumer) Touch(tx Tx) error {
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_consumer c SET `+markSQL+` WHERE consumer = `+presentName), c.settings.Name)
}

// Gap has the fields of inbox.Gap, which documents them.
type Gap struct {
	Consumer, Source, EventID          string
	Tenant, AggregateType, AggregateID string
	Missing, Waiting                   int64
}

// NewGaps marks and returns the messages that have now waited too long for a version.
func (c *Consumer) NewGaps(tx Tx, timeout time.Duration) ([]Gap, error) {
	return scanJSON[Gap](tx.QueryRow(c.sql(`WITH overdue AS (
			UPDATE @schema@.inbox_parked SET last_error_code = 'version_gap' WHERE id = ANY (ARRAY(
				SELECT id FROM @schema@.inbox_parked
				WHERE consumer = `+presentName+` AND last_error_code = 'early_version' AND early_since < now() - $2::text::interval
				LIMIT 1000 FOR UPDATE SKIP LOCKED))
			RETURNING id)
		SELECT coalesce(json_agg(json_build_object('Consumer', consumer, 'Source', source_service, 'EventID', event_id,
			'Tenant', tenant_id, 'AggregateType', aggregate_type, 'AggregateID', aggregate_id,
			'Missing', missing_version, 'Waiting', waiting_version)), '[]')::text
		FROM overdue JOIN @schema@.inbox_gap USING (id)`), c.settings.Name, interval(timeout)))
}

// DueMessage is a parked message whose time has come, or one that is HELD close behind it.
type DueMessage struct {
	Name
	// Parked is its id among the parked messages.
	Parked                        int64
	Key, Aggregate, Topic, Tenant string
	// Code is that of its last failure.
	Status, Code string
	// Size is that of its body.
	Size int
}

// dueListSQL aggregates the results m of inbox_runs as a list of [DueMessage].
const dueListSQL = `coalesce(json_agg(m), '[]')::text`

// laneSQL is a parked message's lane, as the index inbox_parked_lane has it.
const laneSQL = `coalesce(tenant_id, ''), left(coalesce(envelope ->> 'topic', ''), 255) COLLATE "C"`

// notQueuedSQL leaves out the parked messages with the ids $4.
const notQueuedSQL = `id NOT IN (SELECT unnest($4::text::bigint[]))`

// dueByLaneSQL steps from lane to lane, and gives each that has due messages a share of the limit $2.
const dueByLaneSQL = `WITH RECURSIVE lane (tenant, topic, at) AS (
		(SELECT ` + laneSQL + `, next_attempt_at FROM @schema@.inbox_parked
		 WHERE consumer = ` + presentName + ` AND next_attempt_at IS NOT NULL ORDER BY 1, 2, 3 LIMIT 1)
		UNION ALL
		SELECT next.* FROM lane, LATERAL (SELECT ` + laneSQL + `, next_attempt_at FROM @schema@.inbox_parked
			WHERE consumer = ` + presentName + ` AND next_attempt_at IS NOT NULL AND (` + laneSQL + `) > (lane.tenant, lane.topic)
			ORDER BY 1, 2, 3 LIMIT 1) next)
	SELECT ` + dueListSQL + ` FROM (SELECT *, $2::integer / count(*) OVER ()::integer + 1 AS share FROM lane WHERE at <= now()) due,
		@schema@.inbox_runs(ARRAY(
			SELECT id FROM @schema@.inbox_parked
			WHERE consumer = ` + presentName + ` AND (` + laneSQL + `) = (due.tenant, due.topic) AND next_attempt_at BETWEEN due.at AND now()
			  AND ` + notQueuedSQL + ` ORDER BY next_attempt_at LIMIT due.share), $3::integer, due.share) m`

// Due returns about limit of the messages that have been due longest, each line's in a run
// of up to run, and what operators have paused. If there may be more, each lane has a
// share, so that one's backlog hides no other's. It passes over those that are queued.
func (c *Consumer) Due(tx Tx, limit, run int, queued []int64) (due []DueMessage, more bool, paused pause.Set, err error) {
	var pauses string
	args := []any{c.settings.Name, limit, run, idArray(queued)}
	due, err = scanJSON[DueMessage](tx.QueryRow(c.sql(`SELECT CASE WHEN more OR heads = '{}' THEN '[]' ELSE (
			SELECT `+dueListSQL+` FROM @schema@.inbox_runs(heads, $3::integer, $2::integer) m) END, more, `+pausesSQL+`
		FROM (SELECT ARRAY(SELECT id FROM @schema@.inbox_parked WHERE consumer = `+presentName+` AND next_attempt_at <= now()
			AND `+notQueuedSQL+` ORDER BY next_attempt_at LIMIT $2::integer / $3::integer + 1) OFFSET 0) due (heads),
			LATERAL (SELECT cardinality(heads) > $2::integer / $3::integer) m (more)`),
		args...), &more, &pauses)
	if err == nil {
		paused, err = decodePauses(pauses)
	}
	if err == nil && more {
		due, err = scanJSON[DueMessage](tx.QueryRow(c.sql(dueByLaneSQL), args...))
	}
	return due, more, paused, err
}
