package share

import "time"

const (
	// Patience is how long every call must fail before a holder declines its route.
	Patience = 10 * time.Second
	// When all have declined, each waits this long after its last turn, twice as long
	// after each that failed.
	firstRest, longestRest = time.Minute, 4 * time.Minute
)

// Contact is what a holder's calls have shown of the destination.
type Contact struct {
	// Reached says that the latest was answered.
	Reached bool
	// FailingFor is how long all had been failing, at the latest.
	FailingFor time.Duration
}

// Standing decides whether an instance declines a route, whose destination it could not
// reach. One that declines is a candidate only while all do, so the route never comes
// back to it from an instance that is doing well. The zero value does not decline.
type Standing struct {
	declines bool
	rest     time.Duration
	heldAt   time.Time
}

// Declines reports whether the instance does.
func (s *Standing) Declines() bool { return s.declines }

// Hold notes that the instance holds the route, and reports whether it begins to decline.
func (s *Standing) Hold(now time.Time, c Contact) (began bool) {
	s.heldAt = now
	switch {
	case c.Reached:
		s.declines, s.rest = false, 0
	case c.FailingFor >= Patience && !s.declines:
		s.declines, s.rest = true, min(max(firstRest, 2*s.rest), longestRest)
		return true
	}
	return false
}

// Wait notes that it does not, and whether it is a candidate.
func (s *Standing) Wait(now time.Time, candidate bool) {
	if candidate && now.Sub(s.heldAt) >= s.rest {
		s.declines = false
	}
}

// Yields reports whether a holder should give up a route that is assigned to another.
// Among instances that all decline it, evening out is not worth a move.
func (s *Standing) Yields(candidate bool) bool { return !s.declines || !candidate }
