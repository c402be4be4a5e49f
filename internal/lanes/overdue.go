package lanes

import (
	"slices"
	"time"
)

// A call that hangs shows nothing until its deadline, so the scheduler also goes by how
// long its calls have had no answer.

// silence is the calls that a lane has made since one last ended.
type silence struct {
	calls       int
	first, last time.Time
}

func (s *silence) add(now time.Time) {
	if s.calls++; s.calls == 1 {
		s.first = now
	}
	s.last = now
}

// patience returns how many calls a lane may make at once before any is answered.
func (cfg Config) patience() int { return max(3, cfg.quick()/8) }

// resumeAt returns when a lane whose calls go unanswered may make another. The pauses
// double, so that one that hangs takes few slots, and it never takes the last.
func (s *Scheduler[T]) resumeAt(now time.Time, l *Lane[T]) time.Time {
	switch {
	case len(s.lanes) == 1:
		return time.Time{}
	case s.slots.free() == 1:
		return now.Add(slowCall)
	}
	return l.silence.last.Add(max(slowCall, l.silence.last.Sub(l.silence.first)))
}

// age notes the calls that have just become slow, and returns when the next will.
func (s *Scheduler[T]) age(now time.Time) time.Time {
	for len(s.young) > 0 {
		b := s.young[0]
		if now.Sub(b.began) <= slowCall {
			return b.began.Add(slowCall + time.Millisecond)
		}
		s.young = slices.Delete(s.young, 0, 1)
		b.slot = s.slots.demote()
		for _, l := range b.lanes {
			if !l.movedAt.After(b.began) {
				l.slow = true
				s.turns.list(l)
			}
		}
	}
	return time.Time{}
}
