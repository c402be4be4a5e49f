package lanes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
)

// It takes several timeouts to show that a lane is out, and healthy lanes must not pay for them.
func TestLanesThatHaveTimedOutLeaveHalfTheSlots(t *testing.T) {
	t.Parallel()
	const hanging = 50
	w := newWorld(t, 0, func(cfg *lanes.Config) { cfg.BatchSize, cfg.Total.Concurrency = 1, 32 })
	for i := range 10 * hanging {
		w.push(fmt.Sprint("hangs", i%hanging), fmt.Sprint("h", i), fault{kind: failure.Plain, hangs: true})
	}
	w.runFor(3*timeout, nil)

	var good []*event
	w.runFor(3*timeout, func() {
		for lane := range 5 {
			good = append(good, w.push(fmt.Sprint(lane), fmt.Sprint(len(w.events)), fault{}))
		}
	})
	w.runFor(timeout, nil)
	for _, e := range good {
		require.WithinDuration(t, e.pushedAt, e.delivered, 200*time.Millisecond)
	}
}

func TestARunOfKeysThatHangCostsMostOthersOneTimeout(t *testing.T) {
	seeds(t, 20, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.BatchSize, cfg.Total.Concurrency = 1, 32 })
		for i := range 100 {
			w.push("lane", fmt.Sprint("h", i), fault{kind: failure.Plain, hangs: true})
		}
		for i := range 736 {
			w.push("lane", fmt.Sprint(i), fault{})
		}
		w.runFor(2*timeout-100*time.Millisecond, nil)
		delivered := 0
		for _, e := range w.events {
			if !e.delivered.IsZero() {
				delivered++
			}
		}
		require.Greater(t, delivered, 700)
	})
}

func TestLanesThatBeginToHangCostOthersNoTimeoutWhereThereAreSpareSlots(t *testing.T) {
	t.Parallel()
	const hanging = 50
	w := newWorld(t, 0, func(cfg *lanes.Config) {
		cfg.BatchSize, cfg.Quick, cfg.Lane.Concurrency, cfg.Total.Concurrency = 1, 32, 32, 1024
	})
	w.timeout = 30 * time.Second
	for i := range 100 * hanging {
		w.push(fmt.Sprint("hangs", i%hanging), fmt.Sprint("h", i), fault{kind: failure.Plain, hangs: true})
	}
	var good []*event
	known := w.now.Add(2 * time.Second)
	w.runFor(3*w.timeout, func() {
		good = append(good, w.push(fmt.Sprint(len(good)%100), fmt.Sprint(len(w.events)), fault{}))
	})
	w.runFor(time.Second, nil)
	for _, e := range good {
		if e.pushedAt.Before(known) {
			require.WithinDuration(t, e.pushedAt, e.delivered, 1500*time.Millisecond)
		} else {
			require.WithinDuration(t, e.pushedAt, e.delivered, 50*time.Millisecond)
		}
	}
	require.Len(t, w.lanesOut(), hanging)
}

func TestALaneThatBeginsToHangLeavesTheLastSlot(t *testing.T) {
	seeds(t, 20, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.Total.Concurrency = max(cfg.Total.Concurrency, 4) })
		w.push("healthy", "first", fault{})
		w.runFor(timeout-time.Second, func() { w.push("hangs", fmt.Sprint(len(w.events)), fault{kind: failure.Plain, hangs: true}) })
		e := w.push("healthy", "second", fault{})
		w.runFor(100*time.Millisecond, nil)
		require.NotZero(t, e.delivered)
	})
}
