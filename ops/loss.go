package ops

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// Loss is a run of messages that a broker dropped before a consumer had them.
type Loss struct {
	ID       int64  `json:"id"`
	Consumer string `json:"consumer"`
	Broker   string `json:"broker"`
	Topic    string `json:"topic"`
	// Partition, FirstOffset and LastOffset say which messages, both ends included.
	// Each is -1 if it is not known; without LastOffset, there may have been none.
	Partition   int32 `json:"partition"`
	FirstOffset int64 `json:"first_offset"`
	LastOffset  int64 `json:"last_offset"`
	// Cause is the source's name for what happened, such as "expired".
	Cause string `json:"cause"`
	// SentSince and SentUntil bound when they were sent. The first is nil if it is not known.
	SentSince *time.Time `json:"sent_since,omitempty"`
	SentUntil time.Time  `json:"sent_until"`
	FoundAt   time.Time  `json:"found_at"`
}

// Messages is the number of offsets that the loss spans, or 1 if that is not known.
func (l Loss) Messages() int64 { return max(l.LastOffset-l.FirstOffset+1, 1) }

// Losses returns the losses that have not been dismissed, oldest first.
func (c *Client) Losses(ctx context.Context) ([]Loss, error) {
	var losses []Loss
	err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
		losses, err = readLosses(tx)
		return err
	})
	return losses, wrap("losses", err)
}

func readLosses(tx *bounded.Tx) ([]Loss, error) {
	stored, err := inboxdb.Losses(tx)
	losses := make([]Loss, len(stored))
	for i, l := range stored {
		losses[i] = Loss(l)
	}
	return losses, err
}

// DismissLoss ends a loss's finding and alert, once its events have been replayed
// or given up. An id that is not among [Client.Losses] is [ErrNotFound].
func (c *Client) DismissLoss(ctx context.Context, id int64, audit Audit) (Result, error) {
	const action = "dismiss-loss"
	losses, err := c.Losses(ctx)
	if err != nil {
		return Result{}, err
	}
	missing := errorf(ErrNotFound, "there is no loss %d; it may have been dismissed", id)
	i := slices.IndexFunc(losses, func(l Loss) bool { return l.ID == id })
	if i < 0 {
		return Result{}, wrap(action, missing)
	}
	loss := losses[i]
	f := Filter{Kind: Inbox, Consumer: loss.Consumer, Topic: loss.Topic, Until: loss.SentUntil}
	if loss.SentSince != nil {
		f.Since = *loss.SentSince
	}
	return c.once(ctx, action, audit, Scope{Filter: f}, func(tx *bounded.Tx, result *Result) error {
		found, err := inboxdb.DismissLoss(tx, id)
		if err == nil && !found {
			return missing
		}
		result.Matched, result.Changed = loss.Messages(), loss.Messages()
		return err
	})
}
