package lanes

import "time"

// pool is a kind of call. Each has a share of the slots, and takes from its lanes by turns.
type pool int

const (
	// These carry items that have failed, and probes: ones that took long, and the rest.
	hanging pool = iota
	retry
	// These carry untried items: of lanes whose last call took long, and of the rest.
	slow
	quick
	pools
)

// poolOrder returns the order in which pools are offered a call. Those whose slots are
// bounded come first. But that would give them all of a rate, so under one the order turns.
func poolOrder(rated bool) []pool {
	if rated {
		return []pool{quick, slow, retry, quick, slow, hanging}
	}
	return []pool{hanging, retry, slow, quick}
}

const (
	// slowCall is what "took long" means.
	slowCall = 500 * time.Millisecond
	// peakPeriod is how long the slots that healthy work needed are kept for it.
	peakPeriod = 30 * time.Second
)

// slots divides a scheduler's concurrency between the pools.
type slots struct {
	total int
	quick int // the most of that pool
	used  [pools]int
	// peak is the most slots that healthy work has had at once, of late.
	peak meter
	// With a single slot, shares are of time: after a call of another pool, the
	// quick one has the slot for as long again.
	restUntil time.Time
}

func (s *slots) free() int {
	return s.total - s.used[hanging] - s.used[retry] - s.used[slow] - s.used[quick]
}

// reserved reports whether the free slots are kept for quick lanes that have few.
func (s *slots) reserved() bool { return s.free() <= s.total/8 }

// allows reports whether a pool may have a free slot. shared says that there is more than
// one lane, and quickWaits that a quick one has work.
func (s *slots) allows(now time.Time, p pool, shared, quickWaits bool) bool {
	if p == quick {
		return s.used[quick] < s.quick
	}
	if s.total == 1 {
		return !quickWaits || !now.Before(s.restUntil)
	}
	if p == slow {
		// It has one even while quick lanes keep all the others busy.
		return s.used[slow] == 0 || (!shared || !s.reserved()) && (!quickWaits || s.used[slow] < s.total/2)
	}
	least := s.total / 8
	if p == hanging {
		least = s.total / 16
	}
	s.peak.turn(now, peakPeriod)
	spare := s.total - max(s.peak.present, s.peak.last)
	return s.used[p] < max(1, least, spare/4) && s.used[hanging]+s.used[retry] < s.total/2
}

func (s *slots) take(now time.Time, p pool) {
	s.used[p]++
	s.peak.turn(now, peakPeriod)
	s.peak.present = max(s.peak.present, s.used[slow]+s.used[quick])
}

// demote moves a quick call that has taken long to the slow pool, if that makes room for
// another. It returns the call's pool.
func (s *slots) demote() pool {
	if s.quick == s.total {
		return quick
	}
	s.used[quick]--
	s.used[slow]++
	return slow
}

// of returns the most slots that a pool's lanes divide between them.
func (s *slots) of(p pool) int {
	if p == quick {
		return s.quick
	}
	return s.total
}

func (s *slots) release(now time.Time, p pool, took time.Duration) {
	if s.used[p]--; p != quick {
		s.restUntil = now.Add(took)
	}
}
