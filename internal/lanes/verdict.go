package lanes

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/postern/postern/internal/failure"
)

// health is what the lanes' results show of the destination as a whole.
type health[T any] struct {
	// out is on while a lane is out and nothing has succeeded since.
	out     failure.Outage
	probeAt time.Time
	// provedAt is the start of the latest call that succeeded. Trouble that began before
	// then is its lane's own, however long ago that was.
	provedAt time.Time
	// failingSince is the start of the first call with newer trouble since the last success.
	failingSince time.Time

	undecided []*Lane[T]
	troubled  map[*Lane[T]]struct{}
	notices   []Notice
}

// Notice tells of the start or the end of an outage.
type Notice struct {
	// Lane is the one that shows it. Whole says that nothing else has succeeded.
	Lane  ID
	Whole bool
	// Reason is empty at the end.
	Reason string
}

// Succeed notes that a batch's item i was accepted.
func (s *Scheduler[T]) Succeed(b *Batch[T], i int) {
	l := b.Items[i].Lane
	l.blame.Succeed(b.sent + uint64(i))
	l.accepted++
	b.succeeded = true
}

// Fail notes that a batch's item i failed. It stays taken.
func (s *Scheduler[T]) Fail(now time.Time, b *Batch[T], i int, f failure.Failure) {
	s.fail(now, b, i, f, false)
}

// FailWithOthers is Fail for an item that another's failure may have taken with it.
func (s *Scheduler[T]) FailWithOthers(now time.Time, b *Batch[T], i int, f failure.Failure) {
	s.fail(now, b, i, f, true)
}

func (s *Scheduler[T]) fail(now time.Time, b *Batch[T], i int, f failure.Failure, shared bool) {
	it, sent := b.Items[i], b.sent+uint64(i)
	b.failed = true
	if !it.Lane.blame.Undecided() {
		s.health.undecided = append(s.health.undecided, it.Lane)
	}
	it.Lane.blame.Fail(now, failure.Case[*Item[T]]{
		Failure: f, Message: it, Key: s.name(it), Sent: sent, Shared: shared,
		First: it.History == Untried, SingledOut: it.singledOut, Overtaken: it.overtaken,
	})
	it.undecided, it.waitsSince = true, it.Lane.probes
	if it.History = Failed; now.Sub(b.began) > slowCall {
		it.History = TimedOut
	}
}

// Void notes that a batch showed nothing of its lanes, so that if it was a probe the next
// need not wait.
func (s *Scheduler[T]) Void(now time.Time, b *Batch[T]) {
	if b.Probe {
		s.health.probeAt = now
		for _, l := range b.lanes {
			l.blame.Unprobe(now)
		}
	}
}

// Cancel takes the place of End for a batch of one that was not tried after all. It uses
// none of a rate, and shows nothing of its lane.
func (s *Scheduler[T]) Cancel(now time.Time, b *Batch[T]) {
	s.Void(now, b)
	s.release(now, b)
	l := b.lanes[0]
	s.bucket.spend(now, -1)
	if l.bucket.spend(now, -1); b.pool >= slow {
		l.silence.calls = max(0, l.silence.calls-1)
	}
	s.turns.list(l)
}

func (s *Scheduler[T]) release(now time.Time, b *Batch[T]) {
	s.slots.release(now, b.slot, now.Sub(b.began))
	s.followers -= len(b.Items) - 1
	if i := slices.Index(s.young, b); i >= 0 {
		s.young = slices.Delete(s.young, i, i+1)
	}
	if b.late {
		b.lanes[0].late--
	}
	for _, l := range b.lanes {
		if l.calls--; b.pool >= slow {
			l.untried--
		}
		if l.batch == b {
			l.batch = nil
		}
	}
}

// End frees a batch's slot.
func (s *Scheduler[T]) End(now time.Time, b *Batch[T]) {
	h, took := &s.health, now.Sub(b.began)
	s.release(now, b)
	if b.doubtful() && b.succeeded && !b.failed {
		s.width = min(2*s.width, s.cfg.BatchSize)
	}
	succeeded := b.succeeded
	if succeeded {
		if h.failingSince = (time.Time{}); b.began.After(h.provedAt) {
			h.provedAt = b.began
		}
	}
	for _, l := range b.lanes {
		l.silence = silence{}
		// An item that is known to hang says nothing of its lane.
		if b.pool >= slow || b.Probe {
			l.slow, l.called = took > slowCall, true
		}
		if l.fruitless = l.accepted == 0; !l.fruitless {
			l.movedAt = now
		}
		l.finished.turn(now, time.Second)
		l.finished.present, l.accepted = l.finished.present+l.accepted, 0
		if !succeeded && l.blame.Failing() && h.failingSince.IsZero() && !h.provedAt.After(l.blame.FailingSince()) {
			h.failingSince = b.began
		}
		if l.blame.Out() || len(h.troubled) > 0 {
			h.review(l)
		}
		s.turns.list(l)
	}
	if h.out.On() && (succeeded || len(h.troubled) == 0) {
		h.out, h.notices = failure.Outage{}, append(h.notices, Notice{Lane: b.lanes[0].ID, Whole: true})
	}
}

// review follows a lane's outage outward. While the whole is out, single lanes get no notice.
func (h *health[T]) review(l *Lane[T]) {
	if !l.blame.Out() {
		if delete(h.troubled, l); l.announced {
			l.announced, h.notices = false, append(h.notices, Notice{Lane: l.ID})
		}
		return
	}
	if l.paused {
		return
	}
	h.troubled[l] = struct{}{}
	notice := Notice{Lane: l.ID, Reason: l.blame.Reason()}
	if notice.Whole = !h.provedAt.After(l.blame.Since()); notice.Whole {
		began := !h.out.On()
		if h.out.Follow(&l.blame.Outage); began {
			h.notices = append(h.notices, notice)
		}
	} else if !l.announced && !h.out.On() {
		l.announced, h.notices = true, append(h.notices, notice)
	}
}

// dropPaused stops counting lanes that are paused. They send no probe, so nothing would
// ever end an outage of the whole that only they had shown.
func (h *health[T]) dropPaused() {
	maps.DeleteFunc(h.troubled, func(l *Lane[T], _ struct{}) bool { return l.paused })
	for l := range h.troubled {
		if !h.provedAt.After(l.blame.Since()) {
			return
		}
	}
	if h.out.On() {
		h.out, h.failingSince = failure.Outage{}, time.Time{}
	}
}

// Judge puts back the failed items that are to be tried again, and returns those to park.
// They are still taken. The caller asks after each End, and after removing items.
func (s *Scheduler[T]) Judge(now time.Time) (park []failure.Case[*Item[T]]) {
	s.health.undecided = slices.DeleteFunc(s.health.undecided, func(l *Lane[T]) bool {
		expecting := l.untried > 0 || !l.paused && s.queue.Peek(&l.groups[Untried]) != nil
		parked, again := l.blame.Judge(now, expecting)
		for _, c := range again {
			c.Message.undecided, c.Message.misses = false, min(c.Message.misses, math.MaxUint8-1)+1
			if c.Message.overtaken = c.Overtaken; c.Shared {
				s.width, c.Message.shared = 1, min(c.Message.shared+1, goesAlone)
			}
			s.Return(c.Message)
		}
		for _, c := range parked {
			if c.Message.undecided = false; c.Known {
				s.width = min(s.width+1, s.cfg.BatchSize)
			}
		}
		park = append(park, parked...)
		return !l.blame.Undecided()
	})
	return park
}

// Notices returns those since the last call.
func (s *Scheduler[T]) Notices() (notices []Notice) {
	notices, s.health.notices = s.health.notices, nil
	return notices
}

// Outage returns why and since when nothing succeeds, or the empty string.
func (s *Scheduler[T]) Outage() (reason string, since time.Time) {
	return s.health.out.Reason(), s.health.out.Since()
}

// FailingSince returns since when every call has failed in a way that may not be its
// items' fault, or the zero time. It needs less evidence than Outage.
func (s *Scheduler[T]) FailingSince() time.Time { return s.health.failingSince }
