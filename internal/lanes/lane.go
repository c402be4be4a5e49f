package lanes

import (
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/keyed"
)

// ID names a lane.
type ID struct {
	// Name is the topic, unless the lane was given a name of its own.
	Name, Tenant string
}

// String returns the name that operators see: "topic" or "topic/tenant".
func (id ID) String() string {
	if id.Tenant == "" {
		return id.Name
	}
	return id.Name + "/" + id.Tenant
}

// History is how an item's last try ended.
type History uint8

// The histories.
const (
	Untried History = iota
	Failed
	TimedOut
)

// Item is a value's place in a [Scheduler].
type Item[T any] struct {
	Value T
	// Lane is set before the item is pushed, and so is History if it has one.
	Lane    *Lane[T]
	History History

	// singledOut is for its present try, and undecided holds from its failure until its verdict.
	singledOut, undecided bool
	overtaken             bool   // see failure.Case
	shared                uint8  // its failures with others, up to goesAlone
	misses                uint8  // its failures that were put down to an outage
	waitsSince            uint16 // its lane's probes when it was pushed, or last failed
	place                 keyed.Item[*Item[T]]
}

// Undecided reports whether the item has failed and awaits its verdict.
func (it *Item[T]) Undecided() bool { return it.undecided }

// Behind yields the waiting values of this item's key, in order.
func (it *Item[T]) Behind(yield func(T) bool) {
	for next := range it.place.Behind {
		if !yield(next.Value.Value) {
			return
		}
	}
}

func (it *Item[T]) group() *keyed.Group[*Item[T]] { return &it.Lane.groups[it.History] }

// Lane is the part of the work that fails, waits and is limited together.
type Lane[T any] struct {
	ID
	groups [3]keyed.Group[*Item[T]] // by History
	blame  failure.Blame[*Item[T]]
	bucket bucket
	// size counts its items, taken or not.
	size int
	// calls counts the batches that have some, and untried those of untried ones.
	calls, untried int
	late           int       // those that took a newer item out of turn
	batch          *Batch[T] // the last of them
	silence        silence
	probes         uint16 // so far, wrapping round
	finished       meter
	reached        uint64 // the newest item that has begun a run of one key
	accepted       int    // in the batch that is ending
	slow           bool   // its last call was
	called         bool   // it has had one
	swept          bool   // the scheduler has forgotten it
	retried        bool   // it has a rate, which last went to failed items
	paused         bool
	announced      bool // its outage has had a notice
	listed         [pools]bool
	wakeAt         time.Time
	movedAt        time.Time // its last success
	fruitless      bool      // its last call had none
}

// Len returns the number of its items, taken or not.
func (l *Lane[T]) Len() int { return l.size }

// Blocked reports whether the lane is paused, or sends only probes.
func (l *Lane[T]) Blocked() bool { return l.paused || l.blame.Closed() }

// Doubtful reports whether an item has failed, or would go as a probe.
func (it *Item[T]) Doubtful() bool { return it.History != Untried || it.Lane.blame.Closed() }

// Appetite returns how many items are worth having at hand: what the lane would take in
// the next few seconds, at its present pace.
func (l *Lane[T]) Appetite(now time.Time) int {
	const least = 8
	if l.Blocked() {
		return least / 2
	}
	return max(least, 2*l.finished.sum(now, time.Second))
}

// Soon yields untried values that are likely to be taken next.
func (l *Lane[T]) Soon(yield func(T) bool) {
	for it := range l.groups[Untried].Soon {
		if !yield(it.Value.Value) {
			return
		}
	}
}

// offer returns the groups that a pool may take from, and whether it would be a probe.
func (l *Lane[T]) offer(q *keyed.Queue[*Item[T]], p pool) (groups []keyed.Group[*Item[T]], probe bool) {
	has := func(h History) bool { return q.Peek(&l.groups[h]) != nil }
	untried, probes := quick, retry
	if l.slow {
		untried, probes = slow, hanging
	}
	// A few bad messages in a row look like an outage, so the first probe waits for
	// no other lane's.
	closed := l.blame.Closed()
	if closed && l.blame.Probes() > 0 {
		untried = probes
	}
	switch {
	case p == untried && has(Untried):
		return l.groups[:Failed], closed
	case closed && has(Untried):
		// One that has not failed is the better probe.
	case l.retried && has(Untried):
		// It is their turn at the lane's rate.
	case l.blame.On():
		if p == probes && (has(Failed) || has(TimedOut)) {
			return l.groups[Failed:], true
		}
	case p == retry && has(Failed):
		return l.groups[Failed:TimedOut], false
	case p == hanging && has(TimedOut):
		return l.groups[TimedOut:], false
	}
	return nil, false
}
