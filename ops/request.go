package ops

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wake"
)

// discardWait outlasts a relay's hand-over, and the lease of one that has died.
const discardWait = 30 * time.Second

// Request is a repair that is recorded, and waits for a relay to carry it out.
type Request struct {
	// Action is "retry", "discard" or "replay".
	Action    string    `json:"action"`
	Operation int64     `json:"operation"`
	Actor     string    `json:"actor"`
	Reason    string    `json:"reason"`
	At        time.Time `json:"at"`
	// Events counts those that it is about, among the ones reported on.
	Events int64 `json:"events"`
}

// Precludes reports whether a further repair would do nothing to its events.
func (r Request) Precludes(action string) bool { return r.Action == action || r.Action == discard.name }

// waitingRequests returns those about the outbox events at some positions, oldest first.
func waitingRequests(tx *bounded.Tx, positions ...int64) ([]Request, error) {
	stored, err := outboxdb.WaitingRequests(tx, positions)
	var requests []Request
	for _, r := range stored {
		requests = append(requests, Request(r))
	}
	return requests, err
}

// request asks the holders of the events' routes for an action, in batch order.
func request(tx *bounded.Tx, action outboxdb.Action, operation int64, j *job, batch []Event) (int64, error) {
	due, err := j.schedule(tx, len(batch))
	if err != nil {
		return 0, err
	}
	return outboxdb.AddRequests(tx, outboxdb.Requests{Action: action, Operation: operation, Counted: j.Started, Positions: positionsOf(batch), Due: due})
}

// withoutDiscarded leaves out the events whose discard waits for a relay.
func withoutDiscarded(tx *bounded.Tx, batch []Event) ([]Event, error) {
	discards, err := outboxdb.WaitingDiscards(tx, positionsOf(batch))
	return slices.DeleteFunc(batch, func(e Event) bool { return discards[e.Position] != 0 }), err
}

// await counts the operation's requests until none is left on a served route.
// However short the wait, it stays for the discards of events that a holder may
// have in memory, since only the holder knows whether they came in time.
func (c *Client) await(ctx context.Context, result *Result, wait time.Duration) error {
	for began := time.Now(); ; {
		var left outboxdb.Waiting
		err := c.db.Read(ctx, func(tx *bounded.Tx) (err error) {
			left, err = outboxdb.CountWaiting(tx, result.Operation)
			return err
		})
		if err == nil && len(left.Unheld) > 0 {
			err = c.write(ctx, func(tx *bounded.Tx) error { return outboxdb.DiscardUnsent(tx, left.Unheld) })
		}
		if err != nil {
			return fmt.Errorf("the change is recorded as operation %d, but its progress is unknown: %w", result.Operation, err)
		}
		result.Waiting = left.All
		waited := time.Since(began)
		if left.Racing == 0 && (left.Served == 0 || waited >= wait) {
			return c.recount(ctx, result)
		}
		if waited < max(wait, discardWait) && wake.Sleep(ctx, 100*time.Millisecond) {
			continue
		}
		if left.Racing > 0 {
			result.Notes = append(result.Notes, fmt.Sprintf(
				"A relay may be sending %d of them. For the final count, run: postern operations continue %d", left.Racing, result.Operation))
		}
		return nil
	}
}

// recount takes the events that a relay sent before it saw their discard out of
// the operation's count.
func (c *Client) recount(ctx context.Context, result *Result) error {
	if result.Action != discard.name {
		return nil
	}
	err := c.db.Write(context.WithoutCancel(ctx), func(tx *bounded.Tx) error {
		_, j, err := lockJob(tx, result.Operation)
		if result.Changed = j.Changed; err != nil || !j.Provisional {
			return err
		}
		if result.Changed, err = outboxdb.CountDiscarded(tx, result.Operation); err != nil {
			return err
		}
		if late := j.Changed - result.Changed; late > 0 {
			result.Notes = append(result.Notes, fmt.Sprintf("A relay sent %d of them before it saw the discard.", late))
		}
		j.Changed, j.Provisional = result.Changed, false
		return j.save(tx, result.Operation)
	})
	if err != nil {
		return fmt.Errorf("the change is recorded as operation %d, but its count is unknown: %w", result.Operation, err)
	}
	return nil
}
