package stall

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/lanes"
)

// MaxLanes is the most that a report lists.
const MaxLanes = 100

// Watch follows the lanes of one scheduler. It has no clock, lock or goroutine.
type Watch struct {
	// lanes holds those that are quiet or in trouble.
	lanes map[lanes.ID]*watched
}

type watched struct {
	lanes.Sample
	firstSeen, lastSeen time.Time
	// excusedAt is when it was last paused or kept to a rate.
	excusedAt time.Time
}

// NewWatch returns one that has seen nothing.
func NewWatch() *Watch { return &Watch{lanes: map[lanes.ID]*watched{}} }

// grace is the time that a lane gets for work that is old when it reaches the scheduler,
// as after a hand-over.
const grace = 10 * time.Second

// Standing sums up a scheduler's lanes.
type Standing struct {
	// MovedAt is the last success, or now if a rate limit is being kept.
	MovedAt time.Time
	// Waiting says that a lane that is not paused has work.
	Waiting bool
}

// Observe takes a sample of every lane. Call it about once a second.
func (w *Watch) Observe(now time.Time, samples iter.Seq[lanes.Sample]) (all Standing) {
	for s := range samples {
		all.Waiting = all.Waiting || s.Waiting && !s.Paused
		if s.Limited {
			all.MovedAt = now
		} else if s.MovedAt.After(all.MovedAt) {
			all.MovedAt = s.MovedAt
		}
		if !s.Waiting || s.Outage == "" && !s.Backlog && now.Sub(s.MovedAt) < grace {
			continue
		}
		l := w.lanes[s.ID]
		if l == nil {
			l = &watched{firstSeen: now}
			w.lanes[s.ID] = l
		}
		if l.Sample, l.lastSeen = s, now; s.Paused || s.Limited {
			l.excusedAt = now
		}
	}
	maps.DeleteFunc(w.lanes, func(_ lanes.ID, l *watched) bool { return !l.lastSeen.Equal(now) })
	return all
}

// quiet reports whether a lane is stalled, provided that its work is old enough.
func (l *watched) quiet() bool {
	now := l.lastSeen
	return now.Sub(l.firstSeen) >= grace && now.Sub(l.MovedAt) >= After && now.Sub(l.excusedAt) >= After
}

// suspects returns the lanes that may be in trouble, worst first.
func (w *Watch) suspects() (list []*watched) {
	for _, l := range w.lanes {
		if !l.Paused && (l.quiet() || l.Outage != "" || l.Backlog) {
			list = append(list, l)
		}
	}
	rank := func(l *watched) int { return slices.Index([]bool{l.quiet(), l.Outage != "", true}, true) }
	slices.SortFunc(list, func(a, b *watched) int {
		return cmp.Or(rank(a)-rank(b), a.firstSeen.Compare(b.firstSeen), cmp.Compare(a.Name, b.Name), cmp.Compare(a.Tenant, b.Tenant))
	})
	return list
}

// Suspects returns the lanes whose oldest events [Watch.Report] needs.
func (w *Watch) Suspects() []lanes.ID {
	list := w.suspects()
	ids := make([]lanes.ID, min(len(list), MaxLanes))
	for i := range ids {
		ids[i] = list[i].ID
	}
	return ids
}

// Report returns the lanes in trouble as of the last sample. Those
// that it has no room for are only counted.
func (w *Watch) Report(oldest map[lanes.ID]Event) Report {
	r := Report{Counts: map[State]int{}}
	for i, l := range w.suspects() {
		lane := Lane{Name: l.String(), Since: l.firstSeen, Reason: l.Outage, Oldest: oldest[l.ID]}
		if lane.Oldest.ID != "" {
			lane.Since = lane.Oldest.Since
		}
		switch {
		case l.quiet() && l.lastSeen.Sub(lane.Since) >= After && (lane.Oldest.ID != "" || i >= MaxLanes):
			if lane.State = Stalled; l.MovedAt.After(lane.Since) {
				lane.Since = l.MovedAt
			}
		case l.Outage != "":
			lane.State, lane.Since = Outage, l.OutageSince
		case l.Backlog:
			lane.State = Backlog
		default:
			continue
		}
		if r.Counts[lane.State]++; i < MaxLanes || len(r.Lanes) == 0 {
			r.Lanes = append(r.Lanes, lane)
		}
	}
	return r
}
