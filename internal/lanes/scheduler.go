// Package lanes decides what to try next, so that no key, lane or tenant holds back
// another. The relay and the inbox share it. It has no clock, lock or goroutine.
//
// A key's order comes first. Within that, lanes take turns; work that has failed or is
// slow gets a bounded share of the slots; a lane that is out sends only probes; and
// rates and pauses are kept. Package failure says who is to blame.
package lanes

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/keyed"
)

// Healthy lanes with no items are forgotten once there are this many lanes.
const keptLanes = 20_000

// Config is a scheduler's limits.
type Config struct {
	BatchSize int
	// Runs lets a batch hold several items of one key, in order.
	Runs bool
	// OneKey keeps each batch to one key, or to one item that has none.
	OneKey bool
	// OneTenant keeps each batch to one tenant's lanes.
	OneTenant bool
	// Spare keeps the last slot from a tenant's lane until it has proved quick, for
	// callers that need a slot to reach the work of other tenants.
	Spare bool
	// Total bounds the whole, and needs a Concurrency. Lane bounds each lane.
	Total, Lane Limit
	// Quick, if set, bounds the calls that are expected to be quick and have not yet taken
	// long. The other slots are for the rest, which then cost healthy work nothing.
	Quick int
	Rand  failure.Rand
}

func (cfg Config) quick() int { return min(cmp.Or(cfg.Quick, math.MaxInt), cfg.Total.Concurrency) }

// Scheduler holds items from Push until Done.
type Scheduler[T any] struct {
	// Name, if set, names a value that has no key, alike each time that it is pushed.
	Name func(T) string

	cfg     Config
	queue   keyed.Queue[*Item[T]]
	lanes   map[ID]*Lane[T]
	tenants map[string][]*Lane[T] // only with OneTenant
	sweepAt int                   // a number of lanes
	paused  func(ID) bool
	turns   turns[T]
	slots   slots
	order   []pool // in which they are asked
	bucket  bucket
	sent    uint64      // tries so far
	young   []*Batch[T] // the quick pool's that are not yet slow, oldest first
	// width bounds a batch with probes or failed items. It falls to one when items fail
	// together, since one may have failed the rest, and doubles with each batch that
	// goes as expected.
	width int
	// followers counts the items of the batches in flight, but for the first of each.
	followers int
	health    health[T]
}

// New returns an empty scheduler.
func New[T any](cfg Config) *Scheduler[T] {
	s := &Scheduler[T]{
		cfg: cfg, lanes: map[ID]*Lane[T]{}, tenants: map[string][]*Lane[T]{}, sweepAt: keptLanes, paused: func(ID) bool { return false },
		slots: slots{total: cfg.Total.Concurrency, quick: cfg.quick()}, bucket: newBucket(cfg.Total.Rate), width: cfg.BatchSize,
	}
	s.order = poolOrder(cfg.Total.Rate > 0)
	s.turns.queue, s.turns.concurrency = &s.queue, cfg.Lane.Concurrency
	s.turns.patience, s.turns.resumeAt = cfg.patience(), s.resumeAt
	s.health.troubled = map[*Lane[T]]struct{}{}
	return s
}

// Lane returns the lane with this id.
func (s *Scheduler[T]) Lane(id ID) *Lane[T] {
	l := s.lanes[id]
	if l == nil {
		// Many lanes have one topic, which then stays in the processor's cache.
		id = ID{unique.Make(id.Name).Value(), strings.Clone(id.Tenant)}
		l = &Lane[T]{ID: id, bucket: newBucket(s.cfg.Lane.Rate), paused: s.paused(id)}
		if s.lanes[id] = l; s.cfg.OneTenant {
			s.tenants[id.Tenant] = append(s.tenants[id.Tenant], l)
		}
	}
	return l
}

// Sweep forgets idle lanes if there are very many, apart from those to keep.
func (s *Scheduler[T]) Sweep(now time.Time, keep func(*Lane[T]) bool) {
	if len(s.lanes) < s.sweepAt {
		return
	}
	maps.DeleteFunc(s.lanes, func(_ ID, l *Lane[T]) bool {
		allowed, _ := l.bucket.allows(now)
		l.swept = l.size == 0 && l.calls == 0 && allowed > 0 && !l.blame.Failing() && !keep(l)
		return l.swept
	})
	for tenant, lanes := range s.tenants {
		if s.tenants[tenant] = slices.DeleteFunc(lanes, func(l *Lane[T]) bool { return l.swept }); len(s.tenants[tenant]) == 0 {
			delete(s.tenants, tenant)
		}
	}
	s.sweepAt = max(keptLanes, 2*len(s.lanes))
}

// Pause says which lanes, present or future, may send nothing.
func (s *Scheduler[T]) Pause(paused func(ID) bool) {
	s.paused = paused
	for id, l := range s.lanes {
		l.paused = paused(id)
		s.turns.list(l)
	}
	s.health.dropPaused()
}

// Resize changes the total concurrency. Calls beyond a lower one run to their end.
func (s *Scheduler[T]) Resize(concurrency int) {
	s.cfg.Total.Concurrency = concurrency
	s.slots.total, s.slots.quick, s.turns.patience = concurrency, s.cfg.quick(), s.cfg.patience()
}

// Rand draws from the scheduler's source.
func (s *Scheduler[T]) Rand(n int64) int64 { return s.cfg.Rand(n) }

// Len returns the number of items that wait to be taken.
func (s *Scheduler[T]) Len() int { return s.queue.Len() }

// Taken returns how many of a key's items are in a batch or await a verdict, and whether
// it has any at all.
func (s *Scheduler[T]) Taken(key string) (n int, known bool) { return s.queue.Taken(key) }

// Available returns about how many keys of a lane wait only for their turn.
func (s *Scheduler[T]) Available(l *Lane[T]) (n int) {
	for i := range l.groups {
		s.queue.Peek(&l.groups[i]) // This drops what is stale.
		n += l.groups[i].Len()
	}
	return min(n, l.size)
}

// Lanes returns how many lanes are known.
func (s *Scheduler[T]) Lanes() int { return len(s.lanes) }

// Saturated reports whether healthy work has no slot left.
func (s *Scheduler[T]) Saturated() bool {
	return s.slots.free() <= 0 || s.slots.used[quick] >= s.slots.quick
}

// name tells an item's failures from those of other keys.
func (s *Scheduler[T]) name(it *Item[T]) string {
	if s.Name != nil && it.place.Unordered() {
		return s.Name(it.Value)
	}
	return it.place.Key()
}

// Push adds an item to the back of its key's line. Items with the empty key have no
// order among themselves.
func (s *Scheduler[T]) Push(key string, it *Item[T]) {
	if it.Lane.swept {
		it.Lane = s.Lane(it.Lane.ID)
	}
	if it.waitsSince = it.Lane.probes; it.History != Untried {
		it.misses = max(it.misses, parkedMisses)
	}
	it.place.Value = it
	it.Lane.size++
	s.list(s.queue.Push(it.group(), key, &it.place))
}

// Return puts a taken item back at the front of its line. Return a key's run last item first.
func (s *Scheduler[T]) Return(it *Item[T]) { s.list(s.queue.Return(it.group(), &it.place)) }

// Renew is Return for an item that now stands for new work, perhaps of another lane. It
// takes its turn after the items of other keys that wait.
func (s *Scheduler[T]) Renew(it *Item[T], l *Lane[T]) {
	it.Lane.size--
	*it = Item[T]{Value: it.Value, Lane: l, waitsSince: l.probes, place: it.place}
	l.size++
	s.queue.Renew(&it.place)
	s.Return(it)
}

// Done ends a taken item.
func (s *Scheduler[T]) Done(it *Item[T]) {
	it.Lane.size--
	s.list(s.queue.Done(&it.place))
}

// Waits reports whether an unordered item is in the queue, and not taken.
func (s *Scheduler[T]) Waits(it *Item[T]) bool { return it.place.First() }

// Has reports whether an item is in the queue, taken or not.
func (s *Scheduler[T]) Has(it *Item[T]) bool { return it.place.Queued() }

// Remove takes out an item that waits.
func (s *Scheduler[T]) Remove(it *Item[T]) {
	s.list(s.queue.Remove(&it.place))
	s.removed(it)
}

// Drain removes and returns the waiting values of a key, in order.
func (s *Scheduler[T]) Drain(key string) []T {
	items := s.queue.Drain(key)
	values := make([]T, len(items))
	for i, it := range items {
		s.removed(it.Value)
		values[i] = it.Value.Value
	}
	return values
}

func (s *Scheduler[T]) removed(it *Item[T]) {
	// These lanes offer their failed items only once they have no untried one.
	if it.Lane.size--; it.Lane.blame.Closed() || it.Lane.retried {
		s.turns.list(it.Lane)
	}
}

func (s *Scheduler[T]) list(freed *keyed.Item[*Item[T]]) {
	if freed == nil {
		return
	}
	// The usual case is a healthy lane that has its turn coming.
	if it := freed.Value; it.History != Untried || !it.Lane.listed[quick] || it.Lane.slow || it.Lane.blame.On() {
		s.turns.list(it.Lane)
	}
}
