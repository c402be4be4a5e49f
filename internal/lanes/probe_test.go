package lanes_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
)

// Once a lane's few good keys have all failed, only a probe of one of them can reopen it.
func TestBadItemsThatKeepComingDoNotTakeEveryProbe(t *testing.T) {
	seeds(t, 40, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, nil)
		w.failsWhole = seed&1 == 0
		bad := fault{kind: failure.Plain}
		var good []*event
		traffic := func() {
			if w.now.UnixMilli()%500 != 0 {
				return
			}
			good = append(good, w.push("lane", fmt.Sprint("good", len(good)%5), fault{}))
			e := &event{key: fmt.Sprint("bad", len(good)), lane: "lane", bad: bad}
			if e.item.Value, e.item.Lane = e, w.Lane(lanes.ID{Name: "lane"}); seed&2 == 0 {
				e.item.History = lanes.Failed // It has fallen due.
			}
			w.Push(e.key, &e.item)
		}
		w.down = func(string) fault { return fault{kind: failure.Unavailable} }
		w.runFor(30*time.Second, traffic)
		w.down = func(string) fault { return fault{} }
		waiting := good
		w.runFor(30*time.Second, traffic)
		for _, e := range waiting {
			require.True(t, !e.delivered.IsZero() || w.waiting[e.key][0].parked, "key %s is left", e.key)
		}
	})
}

func TestPausingTheLanesThatAreOutEndsTheOutageOfTheWhole(t *testing.T) {
	seeds(t, 10, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, nil)
		for i := range 10 {
			w.push(fmt.Sprint(i%2), fmt.Sprint(i), fault{kind: failure.Unavailable})
		}
		for _, paused := range []string{"", "0", "01", "1"} {
			w.Pause(func(id lanes.ID) bool { return strings.Contains(paused, id.Name) })
			w.changed = true
			w.runFor(5*time.Second, nil)
			reason, _ := w.Outage()
			require.Equal(t, paused != "01", reason != "", "paused: %q", paused)
		}
	})
}
