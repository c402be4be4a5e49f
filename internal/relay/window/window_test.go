package window

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/lanes"
)

const (
	limit    = 1 << 20
	pageRows = 40
	maxSize  = 4000
)

type message struct{}

// route is a window beside a plain account of what it should hold.
type route struct {
	*Window[message]
	lane    lanes.Lane[*Entry[message]]
	next    int64
	waiting []*Entry[message]
	done    []int64 // since the last sweep
}

func (r *route) addPage(random *rand.Rand, keys int, flow Flow) {
	for range pageRows {
		r.next++
		e := new(Entry[message]).Init(r.next, fmt.Sprint(random.IntN(keys)), &message{}, random.IntN(maxSize), 100)
		e.Item.Lane = &r.lane
		r.Add(e, flow)
		r.waiting = append(r.waiting, e)
	}
	r.Charge()
}

func (r *route) wants(now time.Time, flow Flow) bool {
	wants, _ := r.Wants(now, flow)
	return wants
}

func (r *route) deliver(i int) {
	e := r.waiting[i]
	r.waiting, r.done = slices.Delete(r.waiting, i, i+1), append(r.done, e.Position)
	r.Release(e)
	r.Settle(e)
	r.Charge()
}

func (r *route) sweep(t *testing.T, passed int64) {
	var want []cursor.Range
	for _, e := range r.waiting {
		want = cursor.Extend(want, e.Position)
	}
	open, late := r.Sweep(passed)
	require.Equal(t, want, open)
	require.ElementsMatch(t, slices.DeleteFunc(r.done, func(p int64) bool { return p > passed }), late)
	r.done = nil
	r.Charge()
}

// held returns the bytes that the route's entries and messages really take.
func (r *route) held() int64 {
	bytes := int64(len(r.waiting)+len(r.done)) * entryBytes
	for _, e := range r.waiting {
		if e.Message != nil {
			bytes += int64(e.Size) + MessageBytes
		}
	}
	return bytes
}

func TestRoutesStayWithinTheBudgetAndNoneIsStarved(t *testing.T) {
	t.Parallel()
	for seed := range uint64(60) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(0, 0)
		budget, routes := NewBudget(limit), make([]*route, 1+random.IntN(4))
		budget.SetRoutes(len(routes))
		for i := range routes {
			routes[i] = &route{Window: New[message](budget)}
		}
		keys := 1 + random.IntN(50)
		for range 600 {
			now = now.Add(time.Duration(random.Int64N(int64(30 * time.Millisecond))))
			r, flow := routes[random.IntN(len(routes))], Flow{Paused: random.IntN(10) == 0, Saturated: random.IntN(3) == 0}
			switch step := random.IntN(10); {
			case step < 6:
				if r.wants(now, flow) {
					r.addPage(random, keys, flow)
				}
			case step < 8:
				for range random.IntN(len(r.waiting)/4 + 1) {
					r.deliver(random.IntN(len(r.waiting)))
				}
			case step < 9:
				r.sweep(t, random.Int64N(r.next+1))
			case len(r.waiting) > 0 && r.MayGrow():
				r.Load(r.waiting[random.IntN(len(r.waiting))], &message{})
				r.Charge()
			}
			oldest, open := r.Oldest()
			if require.Equal(t, len(r.waiting) > 0, open, "seed %d", seed); open {
				require.Equal(t, r.waiting[0].Position, oldest, "seed %d", seed)
			}
			var held int64
			for _, r := range routes {
				held += r.held()
			}
			require.LessOrEqual(t, held, budget.windows.Load(), "seed %d: memory is held and not counted", seed)
			require.LessOrEqual(t, held, int64(limit), "seed %d", seed)
		}

		first := routes[0]
		for len(first.waiting) > 0 {
			first.deliver(0)
		}
		first.sweep(t, 0)
		require.True(t, first.wants(now, Flow{}), "seed %d: an empty window is refused a page", seed)
		for _, r := range routes {
			r.Close()
		}
		require.Zero(t, budget.windows.Load(), "seed %d", seed)
	}
}

func TestCloggedKeyKeepsOnlyItsPositions(t *testing.T) {
	t.Parallel()
	random, now := rand.New(rand.NewPCG(1, 0)), time.Unix(1, 0)
	r := &route{Window: New[message](NewBudget(limit))}
	for r.wants(now, Flow{}) {
		r.addPage(random, 1, Flow{})
	}
	now = now.Add(EvictAfter)
	require.False(t, r.wants(now, Flow{Saturated: true}), "a busy transport is not clogged")
	require.True(t, r.wants(now, Flow{}))
	for i, e := range r.waiting {
		require.Equal(t, i < keyDepth, e.Message != nil, "entry %d", i)
	}
}

func TestRouteKeepsItsPartWhenAnotherHasSpentTheRest(t *testing.T) {
	t.Parallel()
	random, now, budget := rand.New(rand.NewPCG(1, 0)), time.Unix(1, 0), NewBudget(limit)
	budget.SetRoutes(2)
	greedy, other := &route{Window: New[message](budget)}, &route{Window: New[message](budget)}
	for greedy.MayGrow() {
		greedy.addPage(random, 1, Flow{})
	}
	require.True(t, other.wants(now, Flow{}))
}

func TestSlowLanesBacklogIsSurplusOnceItFillsTheWindow(t *testing.T) {
	t.Parallel()
	for name, tt := range map[string]struct {
		flow  Flow
		after time.Duration
	}{"slow": {Flow{Saturated: true}, laneAfter}, "out": {Flow{Out: true}, outAfter}} {
		random, start := rand.New(rand.NewPCG(1, 0)), time.Unix(1, 0)
		r := &route{Window: New[message](NewBudget(limit))}
		for now := start; ; now = now.Add(10 * time.Millisecond) {
			require.Less(t, now.Sub(start), tt.after+5*time.Second, name)
			wants, surplus := r.Wants(now, tt.flow)
			if wants {
				r.addPage(random, 1000, tt.flow)
			} else if surplus != nil {
				require.GreaterOrEqual(t, now.Sub(start), tt.after, name)
				require.Equal(t, r.waiting[r.lane.Appetite(now):], surplus, name)
				break
			}
		}
	}
}

func TestLastPageThatFillsTheWindowCostsNoSecondWait(t *testing.T) {
	t.Parallel()
	random, now, busy := rand.New(rand.NewPCG(1, 0)), time.Unix(0, 0), Flow{Saturated: true}
	r := &route{Window: New[message](NewBudget(limit))}
	fill := func() {
		for r.hasRoom(busy) {
			r.addPage(random, 1000, busy)
		}
	}
	fill()
	require.False(t, r.wants(now, busy))
	now = now.Add(laneAfter)
	require.True(t, r.wants(now, busy))

	fill()
	r.CaughtUp()
	require.False(t, r.wants(now, busy))
	require.True(t, r.wants(now.Add(EvictAfter), busy), "newer events wait behind the backlog again")
}

func TestBriskLanesBacklogIsNotSetAsideForItsMessages(t *testing.T) {
	t.Parallel()
	const pace = 2600 // Two seconds' worth fill the read-ahead.
	random, start := rand.New(rand.NewPCG(1, 0)), time.Unix(1, 0)
	now, busy := start.Add(laneAfter), Flow{Saturated: true}
	queue := lanes.New[*Entry[message]](lanes.Config{BatchSize: pace, Total: lanes.Limit{Concurrency: 1}, Rand: random.Int64N})
	lane := queue.Lane(lanes.ID{})
	for range pace {
		queue.Push("", &lanes.Item[*Entry[message]]{Lane: lane})
	}
	batch, _ := queue.Next(now, func(*Entry[message]) bool { return true })
	for i := range batch.Items {
		queue.Succeed(batch, i)
	}
	queue.End(now, batch)

	r := &route{Window: New[message](NewBudget(64 << 20))}
	for len(r.waiting) < 3*pace {
		r.addPage(random, 1<<20, busy)
	}
	for _, e := range r.waiting {
		e.Item.Lane = lane
	}
	require.False(t, r.wants(start, busy))
	wants, surplus := r.Wants(now, busy)
	require.False(t, wants)
	require.Empty(t, surplus)
	require.Nil(t, r.waiting[len(r.waiting)-1].Message, "it keeps only positions beyond its appetite")
}
