package lanes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/lanes"
)

// A bulk request fails whole, and a transport that sends one by one stops where it hangs.
func TestWhatFailsAWholeCallHoldsNoOtherKeyOrLane(t *testing.T) {
	seeds(t, 80, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.BatchSize, cfg.Total.Concurrency = 20, 4 })
		w.failsWhole = true
		dead := map[string]fault{}
		for i := range w.random.IntN(3) {
			dead[fmt.Sprint("dead", i)] = w.anyFault()
		}
		w.down = func(lane string) fault { return dead[lane] }
		var good []*event
		for i := range 200 {
			switch key := fmt.Sprint(i); {
			case i%10 < len(dead):
				w.push(fmt.Sprint("dead", i%10), key, fault{})
			case w.random.IntN(50) == 0:
				w.push(fmt.Sprint(i%3), key, w.anyFault())
			default:
				good = append(good, w.push(fmt.Sprint(i%3), key, fault{}))
			}
		}
		w.runFor(5*time.Minute, nil)
		for _, e := range good {
			require.NotZero(t, e.delivered, "event %s of lane %s is left; parked: %v", e.key, e.lane, e.parked)
		}
	})
}
