package line_test

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
)

func emptyWorld(t *testing.T) *world {
	w := &world{t: t, random: rand.New(rand.NewPCG(0, 0)), now: time.Unix(1, 0), rows: map[int64]*row{}, busyForAll: 1000}
	w.takeOver()
	return w
}

// arrive has the holder read a new event, and returns its entry.
func (w *world) arrive(key, lane string) *entry {
	w.log = append(w.log, &event{key: key, lane: lane})
	w.readLog(1)
	return w.fromLog[len(w.fromLog)-1]
}

func (w *world) cycle() {
	w.checkpoint(false)
	w.load()
	for range 3 {
		w.send(true)
	}
}

func TestAKeyThatIsSetAsideWaitsForTheLaneOfItsFirstEvent(t *testing.T) {
	t.Parallel()
	w := emptyWorld(t)
	w.lines.Queue.Pause(func(id lanes.ID) bool { return id.Name == "paused" })
	for i := range 10 {
		w.arrive(strconv.Itoa(i), "paused")
	}
	first := w.arrive("key", "healthy")
	w.lines.SetAside([]*entry{w.arrive("key", "paused")}, nil)
	for range 5 {
		w.cycle()
	}
	require.True(t, w.event(first.Position).delivered)
}

func TestAFreedKeyResumesWhileABacklogKeepsComingBack(t *testing.T) {
	t.Parallel()
	w := emptyWorld(t)
	freed := w.arrive("freed", "other")
	w.lines.SetAside([]*entry{freed}, nil)
	w.checkpoint(false)
	require.Equal(t, outboxdb.Held, w.rows[freed.Position].Status)

	// With a new holder, the key is freed as it would be by a discard.
	w.restart()
	for i := range 6 {
		w.lines.SetAside([]*entry{w.arrive(strconv.Itoa(i), "slow")}, nil)
		w.checkpoint(false)
	}
	w.load()
	for range 7 {
		w.send(true)
	}
	require.True(t, w.event(freed.Position).delivered)
}

func TestAnyDatabaseCanStoreTheKeyOfAnUnorderedBacklog(t *testing.T) {
	t.Parallel()
	w := emptyWorld(t)
	for _, lane := range []string{"not UTF-8: \xff", "not LATIN1: 注文", strings.Repeat("long", 1000)} {
		w.lines.SetAside([]*entry{w.arrive("", lane)}, nil)
		require.Regexp(t, `^[\x01-\x7f]{1,255}$`, w.lines.Journal.Take().Parks[0].Key)
	}
}

func TestBadEventsThatCloseALaneDoNotStrandItsBacklog(t *testing.T) {
	t.Parallel()
	for _, ordered := range []bool{true, false} {
		const bad = 20
		w := emptyWorld(t)
		for i := range 2 * bad {
			key := ""
			if ordered {
				key = strconv.Itoa(i)
			}
			w.arrive(key, "lane")
		}
		w.lines.SetAside(w.fromLog, nil)
		for range 1000 {
			w.now = w.now.Add(time.Second)
			w.checkpoint(false)
			w.load()
			w.probe(func(e *entry) bool { return e.Position > bad })
		}
		for p, ev := range w.log[bad:] {
			require.True(t, ev.delivered, "position %d, ordered: %t", bad+p+1, ordered)
		}
	}
}

// probe makes the next call, if there is one, and lets the lane judge it.
func (w *world) probe(accepts func(*entry) bool) {
	queue := w.lines.Queue
	b, _ := queue.Next(w.now, func(*entry) bool { return true })
	if b == nil {
		return
	}
	if e := b.Items[0].Value; accepts(e) {
		w.event(e.Position).delivered = true
		queue.Succeed(b, 0)
		w.lines.Acknowledge(e)
	} else {
		queue.Fail(w.now, b, 0, failure.Failure{Kind: failure.Plain, Code: "no"})
	}
	queue.End(w.now, b)
	for _, c := range queue.Judge(w.now) {
		w.lines.Park(c.Message.Value, outboxdb.Park{Status: outboxdb.Failed, Wait: time.Hour})
	}
}
