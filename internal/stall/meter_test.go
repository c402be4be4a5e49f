package stall_test

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/stall"
)

func TestMeter(t *testing.T) {
	rest := func(seconds int) []int64 { return make([]int64, seconds) }
	for name, tt := range map[string]struct {
		perSecond []int64
		want      float64
	}{
		"a rest before does not count": {append(rest(60), 3, 16, 16), 16},
		"one step is not yet a rate":   {append(rest(60), 16), 0},
		"a burst is spread out":        {slices.Concat(rest(60), []int64{300}, rest(5)), 10},
		"slow batches":                 {slices.Repeat([]int64{0, 0, 0, 0, 100}, 20), 20},
		"the past is forgotten":        {append([]int64{9, 9, 9}, rest(30)...), 0},
	} {
		var meter stall.Meter
		var total int64
		var rate float64
		for i, n := range tt.perSecond {
			total += n
			rate = meter.Observe(time.Unix(int64(i), 0), total)
		}
		assert.InDelta(t, tt.want, rate, 0.01, name)
	}
}
