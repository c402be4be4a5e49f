package debezium

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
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
	db slotReader

	turn         *semaphore.Weighted // guards the rest
	ledger       ledger
	relayedUntil time.Time
}

func newWatcher(db slotReader) *watcher {
	return &watcher{db: db, turn: semaphore.NewWeighted(1)}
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
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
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
	slot, err := w.db.slot(ctx)
	if errors.Is(err, errNotHandedOver) {
		w.ledger, w.relayedUntil = ledger{}, time.Now().Add(relayedFor)
	}
	if err != nil {
		return positions, err
	}

	w.ledger.observe(slot)
	if positions = slices.DeleteFunc(positions, w.ledger.confirmed); len(positions) == 0 {
		return nil, nil
	}
	if slot.reader == 0 {
		return positions, fmt.Errorf("no connector is reading slot %s", slot.name)
	}
	if slices.ContainsFunc(positions, func(p int64) bool { return !w.ledger.sampled(p) }) {
		s, err := w.db.sample(ctx, positions)
		if err != nil {
			return positions, err
		}
		w.ledger.add(s)
	}
	return positions, nil
}
