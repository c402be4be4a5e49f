package lanes_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
)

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
