package lanes

import (
	"time"

	"github.com/postern/postern/internal/keyed"
)

const (
	// An item that has been parked is more likely bad than one that has only met an
	// outage, so it starts with this many misses.
	parkedMisses = 3
	// An item's wait counts this many times over if it holds back others of its key.
	holdingWeight = 16
)

// takeProbe takes the item that is most likely to show that its lane works, and reports
// whether it fitted.
func (s *Scheduler[T]) takeProbe(now time.Time, b *Batch[T], t turn[T], fits func(T) bool) bool {
	place := s.nextProbe(t)
	if place == nil {
		return false
	}
	if !b.admits(place.Value) || !fits(place.Value.Value) {
		s.Return(place.Value)
		return false
	}
	t.lane.blame.Probe(now)
	t.lane.probes++
	s.add(b, place.Value)
	b.Probe = true
	return true
}

// nextProbe prefers the item that has failed least. Among equals it takes the newest and
// any other by turns, since bad messages come in runs. But bad ones that keep coming, new
// or due again, would then have every probe, so each third goes to the longest wait.
func (s *Scheduler[T]) nextProbe(t turn[T]) *keyed.Item[*Item[T]] {
	const step = 1 << 14
	l := t.lane
	turn := l.blame.Probes() % 3
	if turn == 2 {
		groups := t.groups
		if l.blame.Closed() {
			groups = l.groups[:]
		}
		return s.queue.TakeLeast(groups, func(it *keyed.Item[*Item[T]]) int {
			waited := 1 + int(l.probes-it.Value.waitsSince)
			if it.Holds() {
				waited *= holdingWeight
			}
			return -waited
		})
	}
	return s.queue.TakeLeast(t.groups, func(it *keyed.Item[*Item[T]]) int {
		score := int(it.Value.misses) * step
		if turn == 1 {
			score += int(s.cfg.Rand(step))
		}
		return score
	})
}
