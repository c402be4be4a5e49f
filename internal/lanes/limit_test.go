package lanes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
)

// requirePromptTraffic sends two healthy events a second, beside whatever else the world has.
func requirePromptTraffic(w *world) {
	var good []*event
	w.runFor(20*time.Second, func() {
		if w.now.UnixMilli()%500 == 0 {
			good = append(good, w.push("healthy", fmt.Sprint(len(w.events)), fault{}))
		}
	})
	w.runFor(time.Second, nil)
	for _, e := range good {
		require.WithinDuration(w.t, e.pushedAt, e.delivered, time.Second)
	}
}

func TestProbesLeaveHealthyLanesAShareOfTheRate(t *testing.T) {
	seeds(t, 12, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.Total.Rate = 10 })
		for i := range 150 {
			w.push(fmt.Sprint("dead", i%30), fmt.Sprint("d", i), fault{kind: failure.Unavailable})
		}
		w.runFor(30*time.Second, nil)
		requirePromptTraffic(w)
	})
}

func TestRetriesLeaveNewItemsAShareOfTheirLanesRate(t *testing.T) {
	seeds(t, 12, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.Lane.Rate = 10 })
		for i := range 150 {
			e := &event{key: fmt.Sprint("due", i), lane: "healthy"}
			e.item, w.waiting[e.key] = lanes.Item[*event]{Value: e, Lane: w.Lane(lanes.ID{Name: e.lane}), History: lanes.Failed}, []*event{e}
			w.Push(e.key, &e.item)
		}
		requirePromptTraffic(w)
		require.Zero(t, w.Len())
	})
}
