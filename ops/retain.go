package ops

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/postern/postern/internal/opsdb"
	"github.com/postern/postern/internal/retention"
)

// Cleanup says what one run of retention deletes, on every route and for every
// consumer. A table whose duration is zero is left alone.
type Cleanup struct {
	// Outbox, Inbox, Workflow and Archive are as in core.Retention.
	Outbox, Inbox, Workflow time.Duration
	Archive                 func(ctx context.Context, table string, rows []json.RawMessage) error
	// Idempotency deletes the idempotency records that have expired.
	Idempotency bool
	// Progress, if set, is called after each batch.
	Progress func(Deleted)
}

// DefaultCleanup does what relays and consumers do by default.
func DefaultCleanup() Cleanup {
	p := retention.Policy{}.WithDefaults()
	return Cleanup{Outbox: p.Outbox, Inbox: p.Inbox, Workflow: p.Workflow, Idempotency: true}
}

// Deleted counts the rows that retention has deleted.
type Deleted struct {
	Outbox      int64 `json:"outbox"`
	Inbox       int64 `json:"inbox"`
	Workflow    int64 `json:"workflow"`
	Idempotency int64 `json:"idempotency"`
}

// Retain runs retention once. It deletes nothing undelivered or unprocessed, and
// slows down while others write. What it deleted before an error stays deleted.
func (c *Client) Retain(ctx context.Context, cleanup Cleanup) (Deleted, error) {
	var deleted Deleted
	policy := retention.Policy{Outbox: cleanup.Outbox, Inbox: cleanup.Inbox, Workflow: cleanup.Workflow, Archive: cleanup.Archive}
	if err := policy.Validate(); err != nil {
		return deleted, wrap("retention", errorf(ErrInvalid, "%v", err))
	}
	var consumers []string
	err := c.db.Read(ctx, func(tx *opsdb.Tx) (err error) {
		consumers, err = consumerNames(tx, "")
		return err
	})
	if err != nil {
		return deleted, wrap("retention", err)
	}
	var failures []error
	sweep := func(wanted bool, count *int64, table string, owners []string, keep time.Duration) {
		if !wanted {
			return
		}
		before := *count
		job := retention.Job{InTx: c.db.InTx, Schema: c.db.Schema, Policy: policy, Progress: func(_ string, n int64) {
			if *count = before + n; cleanup.Progress != nil {
				cleanup.Progress(deleted)
			}
		}}
		_, err := job.Sweep(ctx, table, owners, keep)
		failures = append(failures, err)
	}
	sweep(cleanup.Outbox > 0, &deleted.Outbox, retention.Outbox, nil, cleanup.Outbox)
	sweep(cleanup.Workflow > 0, &deleted.Workflow, retention.Workflow, nil, cleanup.Workflow)
	for _, consumer := range consumers {
		sweep(cleanup.Inbox > 0, &deleted.Inbox, retention.Inbox, []string{consumer}, cleanup.Inbox)
	}
	sweep(cleanup.Idempotency, &deleted.Idempotency, retention.Idempotency, nil, 0)
	return deleted, wrap("retention", errors.Join(failures...))
}
