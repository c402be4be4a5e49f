package inboxdb

import "time"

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
	err = tx.Exec(c.sql(`INSERT INTO @schema@.inbox_consumer VALUES ($1::text, now())
		ON CONFLICT (consumer) DO UPDATE SET seen_at = now()`), c.settings.Name)
	if err == nil {
		err = tx.QueryRow(c.sql(`SELECT `+presentName), c.settings.Name).Scan(&name)
	}
	return name, err
}

// Touch makes a harmless write, to show that the database takes them.
func (c *Consumer) Touch(tx Tx) error {
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_consumer SET seen_at = now() WHERE consumer = $1::text`), c.settings.Name)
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

// DueMessage is a parked message whose time has come.
type DueMessage struct {
	Name
	// Parked is its id among the parked messages.
	Parked int64
	Key    string
}

// Due returns the messages that have been due longest, and whether an operator has
// paused the consumer.
func (c *Consumer) Due(tx Tx, limit int) (due []DueMessage, paused bool, err error) {
	due, err = scanJSON[DueMessage](tx.QueryRow(c.sql(`SELECT coalesce(json_agg(p), '[]')::text,
			EXISTS (SELECT FROM @schema@.inbox_pause WHERE consumer = `+presentName+`)
		FROM (SELECT id AS parked, partition_key AS key, source_service AS source, event_id AS id FROM @schema@.inbox_parked
		      WHERE consumer = `+presentName+` AND next_attempt_at <= now() ORDER BY next_attempt_at LIMIT $2::integer) p`),
		c.settings.Name, limit), &paused)
	return due, paused, err
}
