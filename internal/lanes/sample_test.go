package lanes_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/lanes"
)

func TestAWaitBehindAnotherLaneIsThatLanes(t *testing.T) {
	t.Parallel()
	s := queued(lanes.Config{BatchSize: 1, Total: lanes.Limit{Concurrency: 1}}, "a.paused. a.behind. b.busy. a.ready. c.ready.")
	s.Pause(func(id lanes.ID) bool { return id.Name == "paused" })
	require.Equal(t, []string{"b.busy."}, takeAll(s))
	waiting := map[string]bool{}
	for _, sample := range s.Samples(time.Unix(2, 0)) {
		waiting[sample.Name] = sample.Waiting
	}
	require.Equal(t, map[string]bool{"paused": true, "behind": false, "busy": true, "ready": true}, waiting)
}
