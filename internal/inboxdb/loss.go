package inboxdb

import (
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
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
	// A group's members find that a topic was made again at the same moment.
	if err := tx.Exec(`SELECT pg_advisory_xact_lock(hashtextextended('postern loss ' || $1::text, 0))`, c.settings.Name); err != nil {
		return err
	}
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

// Loss has the fields of ops.Loss, which documents them.
type Loss struct {
	ID                      int64
	Consumer, Broker, Topic string
	Partition               int32
	FirstOffset, LastOffset int64
	Cause                   string
	SentSince               *time.Time
	SentUntil, FoundAt      time.Time
}

// Losses returns the stored ones, oldest first.
func Losses(tx *bounded.Tx) ([]Loss, error) {
	return bounded.Structs[Loss](tx, `
		SELECT id, consumer, broker, topic, broker_partition AS partition, first_offset, last_offset, cause, sent_since, sent_until, found_at
		FROM @schema@.inbox_loss ORDER BY id`, nil)
}

// DismissLoss deletes a loss, and reports whether it was there.
func DismissLoss(tx *bounded.Tx, id int64) (bool, error) {
	deleted, err := tx.Exec(`DELETE FROM @schema@.inbox_loss WHERE id = @id`, bounded.Args{"id": id})
	return deleted > 0, err
}
