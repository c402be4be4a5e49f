package line

import (
	"iter"
	"slices"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/relay/window"
)

// failedPerLane is how many of a lane's FAILED rows are remembered. Any other is noted
// again when it next fails.
const failedPerLane = 4

// noteFailed keeps track of whether an entry that leaves memory waits for a retry.
func (l *Lines[M]) noteFailed(e *window.Entry[M], failed bool) {
	if !failed {
		l.Forget(e.Item.Lane.ID, e.Position)
		return
	}
	positions := l.failed[e.Item.Lane.ID]
	positions = append(positions, e.Position)
	slices.Sort(positions)
	positions = slices.Compact(positions)
	l.failed[e.Item.Lane.ID] = positions[:min(len(positions), failedPerLane)]
}

// Forget notes that a lane's row waits for a retry no longer.
func (l *Lines[M]) Forget(lane lanes.ID, position int64) {
	if left := slices.DeleteFunc(l.failed[lane], func(p int64) bool { return p == position }); len(left) > 0 {
		l.failed[lane] = left
	} else {
		delete(l.failed, lane)
	}
}

// Samples yields every lane, taking its parked rows into account.
func (l *Lines[M]) Samples(now time.Time) iter.Seq[lanes.Sample] {
	return func(yield func(lanes.Sample) bool) {
		for lane, s := range l.Queue.Samples(now) {
			s.Backlog = l.backlogs[lane] != nil
			if s.Waiting = s.Waiting || s.Backlog || l.failed[s.ID] != nil; !yield(s) {
				return
			}
		}
	}
}

// Oldest returns, for each of the lanes, the positions that may be its oldest event's:
// the lowest in memory, and those of its FAILED rows.
func (l *Lines[M]) Oldest(ids []lanes.ID, inFlight iter.Seq[*window.Entry[M]]) map[lanes.ID][]int64 {
	lowest := make(map[*lanes.Lane[*window.Entry[M]]]int64, len(ids))
	sources := []iter.Seq[*window.Entry[M]]{inFlight, l.window.Waiting}
	for _, id := range ids {
		lane := l.Queue.Lane(id)
		lowest[lane], sources = 0, append(sources, lane.Available)
	}
	for _, entries := range sources {
		for e := range entries {
			if p, wanted := lowest[e.Item.Lane]; wanted && (p == 0 || e.Position < p) {
				lowest[e.Item.Lane] = e.Position
			}
		}
	}
	oldest := make(map[lanes.ID][]int64, len(ids))
	for lane, p := range lowest {
		if oldest[lane.ID] = slices.Clone(l.failed[lane.ID]); p != 0 {
			oldest[lane.ID] = append(oldest[lane.ID], p)
		}
	}
	return oldest
}
