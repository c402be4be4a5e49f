package debezium

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/wake"
)

const (
	pollInterval = 200 * time.Millisecond
	// relayedFor is how long the relay goes on sending without a look at the
	// database. Sending is safe in every state.
	relayedFor = time.Second
)

var errNotHandedOver = errors.New("the route is not handed to Debezium")

// watcher follows one route's slot.
type watcher struct {
	slots *outboxdb.Slots
	route string
	// handedOver is what the last look found.
	handedOver atomic.Bool

	turn         *semaphore.Weighted // guards the rest
	ledger       ledger
	relayedUntil time.Time
}

// await waits for the slot to confirm positions whose rows the caller has read.
// With an error, it returns those that remain. The error is errNotHandedOver if
// the relay must send them.
func (w *watcher) await(ctx context.Context, positions []int64) ([]int64, error) {
	for {
		var err error
		if positions, err = w.unconfirmed(ctx, positions); err != nil || len(positions) == 0 {
			return positions, err
		}
		wake.Sleep(ctx, pollInterval)
	}
}

// unconfirmed takes one look at the slot, and returns the positions that remain.
func (w *watcher) unconfirmed(ctx context.Context, positions []int64) ([]int64, error) {
	if err := w.turn.Acquire(ctx, 1); err != nil {
		return positions, fmt.Errorf("the slot has not confirmed the events; check the connector's task: %w", err)
	}
	defer w.turn.Release(1)
	if time.Now().Before(w.relayedUntil) {
		return positions, errNotHandedOver
	}
	slot, handedOver, err := w.slots.Active(ctx, w.route)
	if err != nil {
		return positions, err
	}
	if w.handedOver.Store(handedOver); !handedOver {
		w.ledger, w.relayedUntil = ledger{}, time.Now().Add(relayedFor)
		return positions, errNotHandedOver
	}

	w.ledger.observe(slot)
	if positions = slices.DeleteFunc(positions, w.ledger.confirmed); len(positions) == 0 {
		return nil, nil
	}
	if slot.Reader == 0 {
		return positions, fmt.Errorf("no connector is reading slot %s", slot.Name)
	}
	if slices.ContainsFunc(positions, func(p int64) bool { return !w.ledger.sampled(p) }) {
		commits, err := w.slots.Commits(ctx, positions)
		if err != nil {
			return positions, err
		}
		w.ledger.add(sample(commits))
	}
	return positions, nil
}
