package inbox

import (
	"context"
	"time"

	"github.com/postern/postern/internal/inboxdb"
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
	l.System, l.Topic, l.Cause = text.Storable(l.System, maxNameBytes), text.Storable(l.Topic, maxNameBytes), text.Storable(l.Cause, maxNameBytes)
	err := c.r.persist(ctx, "store a loss", func(tx *transaction) error { return c.r.store.ReportLoss(tx, inboxdb.LossReport(l)) })
	if err == nil {
		c.r.cfg.Logger.ErrorContext(ctx, "inbox has missed messages that the broker dropped; `postern reconcile` says what to replay",
			"topic", l.Topic, "partition", l.Partition, "first_offset", l.FirstOffset, "last_offset", l.LastOffset, "cause", l.Cause)
	}
	return err
}
