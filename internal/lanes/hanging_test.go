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
