package lanes

import (
	"iter"
	"time"
)

// Sample is how a lane stands at one moment.
type Sample struct {
	ID
	// MovedAt is when it last had a success, if it has had one.
	MovedAt time.Time
	// Waiting says that it has unfinished work, and Backlog that some of that is set aside.
	// The scheduler knows only of its own items, so its caller may add to these.
	Waiting, Backlog bool
	// Limited says that it waits for a rate limit, and its last call did not fail.
	Paused, Limited bool
	// Outage says why it is out, if it is.
	Outage      string
	OutageSince time.Time
}

// Samples yields every lane.
func (s *Scheduler[T]) Samples(now time.Time) iter.Seq2[*Lane[T], Sample] {
	return func(yield func(*Lane[T], Sample) bool) {
		limited := s.bucket.binds(now) && s.health.failingSince.IsZero()
		for id, l := range s.lanes {
			sample := Sample{ID: id, MovedAt: l.movedAt, Waiting: l.size > 0, Paused: l.paused}
			if sample.Waiting && l.calls == 0 && !l.fruitless && !l.paused {
				// With nothing to offer, its items are behind other lanes', which answer for the wait.
				sample.Waiting = l.blame.Undecided() || s.Available(l) > 0
				sample.Limited = limited || l.bucket.binds(now)
			}
			if l.blame.Out() {
				sample.Outage, sample.OutageSince = l.blame.Reason(), l.blame.Since()
			}
			if !yield(l, sample) {
				return
			}
		}
	}
}

// Available yields the lane's values that wait only for their turn, in no order.
func (l *Lane[T]) Available(yield func(T) bool) {
	for i := range l.groups {
		for it := range l.groups[i].Soon {
			if !yield(it.Value.Value) {
				return
			}
		}
	}
}

// binds reports whether the rate is what holds work back. The bucket then stays nearly empty.
func (b bucket) binds(now time.Time) bool {
	allowed, _ := b.allows(now)
	return b.limiter != nil && allowed <= b.limiter.Burst()/2
}
