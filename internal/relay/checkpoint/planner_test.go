package checkpoint

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
)

// world is a route's progress, and what a database has of it.
type world struct {
	t       *testing.T
	now     time.Time
	planner *Planner

	read         int64
	unread, open map[int64]bool
	settledAt    map[int64]time.Time
	maxSettled   int64
	parked       []int64 // since the last checkpoint

	head outboxdb.Head
	high int64
	gaps map[cursor.Range]bool
}

func ranges(positions map[int64]bool) (list []cursor.Range) {
	for _, p := range slices.Sorted(maps.Keys(positions)) {
		list = cursor.Extend(list, p)
	}
	return list
}

func (w *world) recorded(position int64) bool {
	for g := range w.gaps {
		if g.First <= position && position <= g.Last {
			return false
		}
	}
	return position <= w.high
}

func (w *world) checkpoint(final bool) {
	progress := Progress{Read: w.read, Unread: [][]cursor.Range{ranges(w.unread)}, Open: ranges(w.open), MaxSettled: w.maxSettled, Final: final}
	if len(w.parked) > 0 {
		progress.ParkedUpTo = slices.Max(w.parked)
	}
	plan := w.planner.Plan(w.now, progress)
	plan.Finish()

	require.Equal(w.t, w.head, plan.Previous)
	require.GreaterOrEqual(w.t, plan.High, w.high, "the mark went back")
	for _, g := range plan.ClosedGaps {
		require.True(w.t, w.gaps[g], "closed a gap that is not stored")
		delete(w.gaps, g)
	}
	for _, g := range plan.NewGaps {
		w.gaps[g] = true
	}
	w.head.N, w.high = w.head.N+1, plan.High
	w.planner.Stored(plan, outboxdb.Receipt{Head: w.head})

	require.LessOrEqual(w.t, w.high, w.read)
	for _, unsettled := range []map[int64]bool{w.open, w.unread} {
		for p := range unsettled {
			require.False(w.t, w.recorded(p), "position %d is recorded and not settled", p)
		}
	}
	for _, p := range w.parked {
		require.True(w.t, w.recorded(p), "position %d is parked, and would be read again", p)
	}
	w.parked = nil
	maps.DeleteFunc(w.settledAt, func(p int64, _ time.Time) bool { return w.recorded(p) })
}

func pick(random *rand.Rand, positions map[int64]bool) (int64, bool) {
	if len(positions) == 0 {
		return 0, false
	}
	// The newer of two, so that some stay for long.
	list := slices.Sorted(maps.Keys(positions))
	p := list[max(random.IntN(len(list)), random.IntN(len(list)))]
	delete(positions, p)
	return p, true
}

func TestOnlySettledPositionsAreRecordedAndAllOfThemSoon(t *testing.T) {
	t.Parallel()
	const tick = 10 * time.Millisecond
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := &world{
			t: t, now: time.Unix(1, 0), planner: New(outboxdb.State{}),
			unread: map[int64]bool{}, open: map[int64]bool{}, settledAt: map[int64]time.Time{}, gaps: map[cursor.Range]bool{},
		}
		for range 600 {
			w.now = w.now.Add(tick)
			switch step := random.IntN(10); {
			case step < 3:
				w.read++
				w.open[w.read] = true
			case step < 4:
				w.unread[w.read+1], w.open[w.read+2] = true, true
				w.read += 2
			case step < 5:
				if p, ok := pick(random, w.unread); ok && random.IntN(2) == 0 {
					w.open[p] = true
				}
			case step < 9:
				if p, ok := pick(random, w.open); ok {
					w.settledAt[p], w.maxSettled = w.now, max(w.maxSettled, p)
					if w.planner.Touch(); random.IntN(20) == 0 {
						w.parked = append(w.parked, p)
					}
				}
			}
			if !w.now.Before(w.planner.Next(false, 1)) {
				w.checkpoint(false)
			}
			for p, at := range w.settledAt {
				require.LessOrEqual(t, w.now.Sub(at), 2*(passAfter+every)+every, "seed %d: position %d waits behind a straggler", seed, p)
			}
		}
		w.checkpoint(true)
		require.Empty(t, w.settledAt, "seed %d: the next holder would send these again", seed)
	}
}

func TestLeaseIsRenewedInTimeWithAnyNumberOfRoutes(t *testing.T) {
	t.Parallel()
	now, p := time.Unix(4, 0), New(outboxdb.State{})
	p.Stored(p.Plan(now, Progress{}), outboxdb.Receipt{})
	require.Equal(t, Lease/2, p.Next(false, 1).Sub(now))
	p.Touch()
	require.Equal(t, every, p.Next(false, 1).Sub(now))
	require.Equal(t, Lease/2, p.Next(false, 10_000).Sub(now))
	require.Equal(t, spacing, p.Next(true, 10_000).Sub(now))

	later := New(outboxdb.State{})
	later.Stored(later.Plan(now.Add(time.Second), Progress{}), outboxdb.Receipt{})
	require.Equal(t, Lease/2, later.Next(false, 1).Sub(now), "idle routes renew together")
}
