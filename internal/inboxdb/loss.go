package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg"
)

// LossReport has the fields of inbox.Loss, which documents them.
type LossReport struct {
	System, Topic           string
	Partition               int32
	FirstOffset, LastOffset int64
	Cause                   string
	Since, Until            time.Time
}

// ReportLoss stores a loss, unless a stored one covers it.
func (c *Consumer) ReportLoss(tx Tx, l LossReport) error {
	return tx.Exec(c.sql(`
		INSERT INTO @schema@.inbox_loss (consumer, broker, topic, broker_partition, first_offset, last_offset, cause, sent_since, sent_until)
		SELECT $1::text, $2::text, $3::text, $4::integer, $5::bigint, $6::bigint, $7::text, $8::text::timestamptz, coalesce($9::text::timestamptz, now())
		WHERE NOT EXISTS (SELECT FROM @schema@.inbox_loss
			WHERE (consumer, broker, topic, broker_partition, cause) = ($1::text, $2::text, $3::text, $4::integer, $7::text)
			  AND first_offset <= $5::bigint AND last_offset >= $6::bigint
			  -- Only their times tell apart two losses of unknown extent.
			  AND ($6::bigint >= 0 OR found_at > now() - interval '1 minute'))`),
		c.settings.Name, l.System, l.Topic, l.Partition, l.FirstOffset, l.LastOffset, l.Cause, pg.Null(timestamp(l.Since)), pg.Null(timestamp(l.Until)))
}
