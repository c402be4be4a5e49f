package inbox

import (
	"context"
	"time"

	"github.com/postern/postern/internal/text"
)

// Unknown stands for a partition or an offset of a [Loss] that cannot be told.
const Unknown = -1

// Loss is a run of messages that a broker dropped before the consumer had them.
type Loss struct {
	// System, Topic and Partition are as in [Receipt].
	System, Topic string
	Partition     int32
	// FirstOffset and LastOffset are those of the first and the last lost message.
	// If LastOffset is [Unknown], there may have been none.
	FirstOffset, LastOffset int64
	// Cause is a short, stable name, such as "expired".
	Cause string
	// Since and Until bound when the messages were sent. Since is zero if it is not
	// known. The default of Until is now.
	Since, Until time.Time
}

// ReportLoss stores a loss, which raises an alert and a finding until an operator
// dismisses it. The source must not move past the loss unless the error is nil.
// Reporting the same offsets again while they are stored changes nothing.
func (c *Custody) ReportLoss(ctx context.Context, l Loss) error {
	system, topic, cause := text.Storable(l.System, maxNameBytes), text.Storable(l.Topic, maxNameBytes), text.Storable(l.Cause, maxNameBytes)
	err := c.r.persist(ctx, "store a loss", func(tx *transaction) error {
		return tx.exec(c.r.store.schema.SQL(`
			INSERT INTO @schema@.inbox_loss (consumer, broker, topic, broker_partition, first_offset, last_offset, cause, sent_since, sent_until)
			SELECT $1::text, $2::text, $3::text, $4::integer, $5::bigint, $6::bigint, $7::text, $8::text::timestamptz, coalesce($9::text::timestamptz, now())
			WHERE NOT EXISTS (SELECT FROM @schema@.inbox_loss
				WHERE (consumer, broker, topic, broker_partition, cause) = ($1::text, $2::text, $3::text, $4::integer, $7::text)
				  AND first_offset <= $5::bigint AND last_offset >= $6::bigint
				  -- Only their times tell apart two losses of unknown extent.
				  AND ($6::bigint >= 0 OR found_at > now() - interval '1 minute'))`),
			c.r.cfg.Name, system, topic, l.Partition, l.FirstOffset, l.LastOffset, cause, timeOrNull(l.Since), timeOrNull(l.Until))
	})
	if err == nil {
		c.r.cfg.Logger.ErrorContext(ctx, "inbox has missed messages that the broker dropped; `postern reconcile` says what to replay",
			"topic", topic, "partition", l.Partition, "first_offset", l.FirstOffset, "last_offset", l.LastOffset, "cause", cause)
	}
	return err
}

// timeOrNull leaves out a time that is unset, or that a producer has made absurd.
func timeOrNull(t time.Time) any {
	if t.Unix() <= 0 || t.UTC().Year() > 9999 {
		return nil
	}
	return t.UTC().Format(time.RFC3339Nano)
}
