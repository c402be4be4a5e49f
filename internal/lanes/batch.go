package lanes

import (
	"time"

	"github.com/postern/postern/internal/keyed"
)

const (
	// probeSpacing is the least time between probes of different lanes while nothing succeeds.
	probeSpacing = 50 * time.Millisecond
	// So many lanes of a pool are asked in one go for an item that fits.
	fitTries = 16
	// An item that has failed with others so many times gets calls of its own.
	goesAlone = 2
	// With OneKey, the batches in flight share so many batches' worth of items beyond their first.
	sharedRuns = 8
	// A run also stays within so many items of where its lane has got to. Runs across a whole
	// backlog would leave a gap to record between any two items that they finish.
	runReach = 1024
)

// Batch is the items of one call.
//
// When the call is over, the caller passes each item that was tried to Succeed or Fail,
// in order, and the batch to End. It ends an item that succeeded with Done, and puts one
// that was not tried back with Return. One that failed comes back from Judge.
type Batch[T any] struct {
	Items []*Item[T]
	// Probe says that some are probes.
	Probe bool

	pool      pool
	slot      pool // whose slot it has
	began     time.Time
	sent      uint64 // the number of its first item's try
	lanes     []*Lane[T]
	succeeded bool
	failed    bool
	late      bool // its first lane gave it a newer item out of turn
	// These spare a batch of one its allocations.
	firstItem [1]*Item[T]
	firstLane [1]*Lane[T]
}

func (b *Batch[T]) doubtful() bool { return b.Probe || b.pool <= retry }

func (b *Batch[T]) admits(it *Item[T]) bool {
	return len(b.Items) == 0 || it.shared < goesAlone && b.Items[0].shared < goesAlone
}

func (s *Scheduler[T]) add(b *Batch[T], it *Item[T]) {
	b.Items = append(b.Items, it)
	it.singledOut = it.History != Untried && it.Lane.blame.SinglesOut(s.name(it))
}

func (b *Batch[T]) include(l *Lane[T]) {
	if l.batch != b {
		l.batch, b.lanes = b, append(b.lanes, l)
		l.retried = b.pool <= retry && l.bucket.limiter != nil
		if l.calls++; b.pool >= slow {
			l.untried++
			l.silence.add(b.began)
		}
	}
}

// Next takes the batch to try now, which ends at the first item that fits refuses. If there
// is none, it returns when to ask again, or the zero time if only a change can help.
func (s *Scheduler[T]) Next(now time.Time, fits func(T) bool) (*Batch[T], time.Time) {
	if s.queue.Len() == 0 || s.slots.free() <= 0 {
		return nil, time.Time{}
	}
	allowed, at := s.bucket.allows(now)
	if allowed == 0 {
		return nil, at
	}
	s.turns.wake(now)
	ages := s.age(now)
	_, quickWaits := s.turns.front(now, quick, nil)
	if quickWaits && s.Saturated() {
		at, quickWaits = ages, false // It could not use a slot.
	}
	for i, p := range s.order {
		if _, ok := s.turns.front(now, p, nil); !ok || !s.slots.allows(now, p, len(s.lanes) > 1, quickWaits) || !s.choose(now, p) {
			continue
		}
		if p <= retry && s.health.out.On() && now.Before(s.health.probeAt) {
			at = earlier(at, s.health.probeAt)
			continue
		}
		b := s.form(now, p, min(allowed, s.cfg.BatchSize), fits)
		if b == nil {
			continue
		}
		if p == quick {
			s.young = append(s.young, b)
		}
		s.queue.Seal()
		s.sent, s.followers = s.sent+uint64(len(b.Items)), s.followers+len(b.Items)-1
		if s.bucket.spend(now, len(b.Items)); s.bucket.limiter != nil {
			s.order = append(s.order[i+1:], s.order[:i+1]...)
		}
		if s.slots.take(now, p); b.Probe {
			s.health.probeAt = now.Add(probeSpacing)
		}
		return b, time.Time{}
	}
	return nil, earlier(at, s.turns.next())
}

// earlier returns the earlier of two times, of which the zero one means never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// form returns a pool's batch, or nil. A lane whose next item does not fit gives up its turn.
func (s *Scheduler[T]) form(now time.Time, p pool, limit int, fits func(T) bool) *Batch[T] {
	if p <= retry {
		limit = min(limit, s.width)
	}
	b := &Batch[T]{pool: p, slot: p, began: now, sent: s.sent + 1}
	for range min(fitTries, len(s.turns.lanes[p])) {
		if s.fill(now, b, limit, fits); len(b.Items) > 0 {
			return b
		}
		s.turns.pass(p)
		if _, ok := s.turns.front(now, p, nil); !ok || !s.choose(now, p) {
			break
		}
	}
	return nil
}

// choose brings a lane that has less than its share of the slots to the pool's front, if
// there is one. It reports whether the front lane may have a slot.
func (s *Scheduler[T]) choose(now time.Time, p pool) bool {
	if s.cfg.BatchSize > 1 && !s.cfg.OneTenant && !s.cfg.OneKey {
		return true // Each batch serves many lanes.
	}
	for range len(s.turns.lanes[p]) {
		if t, _ := s.turns.front(now, p, nil); t.lane.calls*len(s.turns.lanes[p]) < s.slots.of(p) {
			break
		}
		s.turns.pass(p)
	}
	t, _ := s.turns.front(now, p, nil)
	if l := t.lane; s.cfg.Spare && s.slots.free() == 1 && l.Tenant != "" &&
		(p == slow && s.slots.used[slow]+l.calls > 0 || p == quick && !l.called && l.calls > 0) {
		return false
	}
	// One that has timed out will likely keep a slot as long again, while quick work comes.
	if p == slow && t.lane.blame.Failing() && len(s.lanes) > 1 && 2*s.slots.used[slow] >= s.slots.total {
		s.turns.pass(p)
		return false
	}
	// One that has begun to hang would otherwise take every slot before it is known to.
	return len(s.lanes) == 1 || !s.slots.reserved() || t.lane.calls < s.slots.total/2 || s.slots.total == 1
}

func (s *Scheduler[T]) fill(now time.Time, b *Batch[T], limit int, fits func(T) bool) {
	each := limit
	if !s.cfg.OneTenant {
		// A turn costs more than an item, so large batches take a few at each.
		each = max(1, min(limit/32, 8), limit/len(s.turns.lanes[b.pool]))
	}
	b.Items, b.lanes = b.firstItem[:0], b.firstLane[:0]
	if n := min(limit, s.queue.Len()); n > 1 && !s.cfg.OneKey {
		b.Items = make([]*Item[T], 0, n)
	}
	for full := false; !full && len(b.Items) < limit; {
		t, ok := s.turns.front(now, b.pool, b)
		if !ok {
			return
		}
		l, before := t.lane, len(b.Items)
		switch {
		case t.probe && before >= s.width:
		case t.probe:
			full, limit = !s.takeProbe(now, b, t, fits), min(limit, s.width)
		case before == 0 && b.pool >= slow && s.takeLate(b, l, fits):
			full = true
		case s.cfg.OneKey:
			s.takeKey(b, &t.groups[0], min(t.allowed, limit, s.longestRun()), fits)
		default:
			full = !s.takeRun(b, &t.groups[0], min(each, t.allowed, limit-before), fits)
		}
		if len(b.Items) == before {
			return
		}
		l.bucket.spend(now, len(b.Items)-before)
		b.include(l)
		// One that is empty leaves now, while it is in the processor's cache.
		if b.pool == quick && !t.probe && l.groups[Untried].Len() == 0 {
			s.turns.drop(quick)
		} else {
			s.turns.pass(b.pool)
		}
		if s.cfg.OneKey {
			return
		}
		if s.cfg.OneTenant {
			if !full && !t.probe && b.pool >= slow && s.cfg.Lane == (Limit{}) {
				s.fillFromTenant(b, limit, fits)
			}
			return
		}
	}
}

// fillFromTenant adds to one lane's batch from the tenant's other healthy lanes.
func (s *Scheduler[T]) fillFromTenant(b *Batch[T], limit int, fits func(T) bool) {
	first := b.lanes[0]
	others := s.tenants[first.Tenant]
	if len(b.Items) == limit || len(others) == 1 {
		return
	}
	if waiting := s.turns.lanes[b.pool]; len(waiting) < len(others) {
		others = waiting
	}
	joins := func(l *Lane[T]) bool { return l.Tenant == first.Tenant && l.slow == first.slow && !l.Blocked() }
	for _, l := range others {
		if !joins(l) {
			continue
		}
		before := len(b.Items)
		fitted := s.takeRun(b, &l.groups[Untried], limit-before, fits)
		if len(b.Items) > before {
			b.include(l)
		}
		if !fitted || len(b.Items) == limit {
			return
		}
	}
	// A key's run goes on from lane to lane.
	for i := 0; s.cfg.Runs && i < len(b.Items) && len(b.Items) < limit; i++ {
		next := b.Items[i].place.Next()
		if next == nil || next.Value.History != Untried || !joins(next.Value.Lane) {
			continue
		}
		if !fits(next.Value.Value) {
			return
		}
		s.queue.TakeNext(next)
		s.add(b, next.Value)
		b.include(next.Value.Lane)
	}
}

// takeLate gives half of a lane's calls to its newer items while some have timed out.
// Items that hang come in runs, and the rest of the run would take every slot again.
func (s *Scheduler[T]) takeLate(b *Batch[T], l *Lane[T], fits func(T) bool) bool {
	if s.cfg.BatchSize > 1 || 2*l.late >= l.calls || s.queue.Peek(&l.groups[TimedOut]) == nil {
		return false
	}
	it := s.queue.PeekLate(&l.groups[Untried])
	if it == nil || !fits(it.Value.Value) {
		return false
	}
	s.queue.TakeNext(it)
	s.add(b, it.Value)
	b.late = true
	l.late++
	return true
}

// takeRun takes up to n of a group's oldest items, and reports whether they all fitted.
func (s *Scheduler[T]) takeRun(b *Batch[T], g *keyed.Group[*Item[T]], n int, fits func(T) bool) bool {
	for it := s.queue.Peek(g); it != nil && n > 0; it, n = s.queue.Peek(g), n-1 {
		if !b.admits(it.Value) || !fits(it.Value.Value) {
			return false
		}
		s.queue.Take(it, s.cfg.Runs)
		s.add(b, it.Value)
	}
	return true
}

// longestRun returns a key's share of the room that is left. If each of many keys had a
// full batch, the calls of a destination that is merely busy would outlast their deadline.
func (s *Scheduler[T]) longestRun() int {
	return 1 + (sharedRuns*s.cfg.BatchSize-s.followers+sharedRuns-1)/sharedRuns
}

// takeKey takes a group's oldest item and, up to n in all, those of its lane that follow it in its key.
func (s *Scheduler[T]) takeKey(b *Batch[T], g *keyed.Group[*Item[T]], n int, fits func(T) bool) {
	s.takeRun(b, g, 1, fits)
	for i := 0; s.cfg.Runs && i < len(b.Items) && len(b.Items) < n; i++ {
		last := b.Items[i]
		if i == 0 {
			last.Lane.reached = max(last.Lane.reached, last.place.Number())
		}
		next := last.place.Next()
		if next == nil || next.Number() > last.Lane.reached+runReach || next.Value.Lane != last.Lane || next.Value.History != last.History || !b.admits(next.Value) || !fits(next.Value.Value) {
			return
		}
		s.queue.TakeNext(next)
		s.add(b, next.Value)
	}
}
