package stall_test

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/stall"
)

var start = time.Unix(1e9, 0)

func TestALaneStallsAMinuteAfterItLastHadAnExcuse(t *testing.T) {
	t.Parallel()
	at := func(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }
	tests := []struct {
		name   string
		due    int // when its oldest event fell due
		sample func(second int) lanes.Sample
		want   int // the first second at which it is stalled, or -1
	}{
		{"new work", 0, func(int) lanes.Sample { return lanes.Sample{} }, 60},
		{"work that was old at a hand-over", -600, func(int) lanes.Sample { return lanes.Sample{} }, 10},
		{"it stops moving", -600, func(s int) lanes.Sample { return lanes.Sample{MovedAt: at(min(s, 30))} }, 90},
		{"it moves slowly", -600, func(s int) lanes.Sample { return lanes.Sample{MovedAt: at(s - s%50)} }, -1},
		{"it is resumed", -600, func(s int) lanes.Sample { return lanes.Sample{Paused: s <= 100} }, 160},
		{"it keeps to a rate", -600, func(s int) lanes.Sample { return lanes.Sample{Limited: s%100 < 80} }, -1},
	}
	for _, test := range tests {
		watch, id, got := stall.NewWatch(), lanes.ID{Name: "orders"}, -1
		for second := 0; second < 300 && got < 0; second++ {
			sample := test.sample(second)
			sample.ID, sample.Waiting = id, true
			watch.Observe(at(second), slices.Values([]lanes.Sample{sample}))
			if len(watch.Report(map[lanes.ID]stall.Event{id: {ID: "e", Since: at(test.due)}}).StalledLanes()) > 0 {
				got = second
			}
		}
		assert.Equal(t, test.want, got, test.name)
	}
}

func TestAReportListsAHundredLanesAndCountsAll(t *testing.T) {
	t.Parallel()
	watch, samples := stall.NewWatch(), make([]lanes.Sample, 5000)
	for i := range samples {
		samples[i] = lanes.Sample{ID: lanes.ID{Name: strconv.Itoa(i)}, Waiting: true}
	}
	watch.Observe(start, slices.Values(samples))
	watch.Observe(start.Add(stall.After), slices.Values(samples))
	oldest := map[lanes.ID]stall.Event{}
	for _, id := range watch.Suspects() {
		oldest[id] = stall.Event{ID: id.Name, Since: start}
	}
	report := watch.Report(oldest)
	assert.Len(t, report.Lanes, 100)
	assert.Equal(t, map[stall.State]int{stall.Stalled: 5000}, report.Counts)
}
