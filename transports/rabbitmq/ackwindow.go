package rabbitmq

import (
	"slices"
	"time"
)

const (
	// holdTime is the longest that a finished message waits for earlier ones.
	holdTime = 100 * time.Millisecond
	// spareTags is the part of the prefetch that is never held, so that workers have messages.
	spareTags = 256
)

// ackWindow turns finished delivery tags, which count from 1, into few acks.
//
// An ack out of order costs the broker more than the delivery did. So a finished tag is
// held until the earlier ones are finished too, and one multiple ack settles them all.
// A slow message must not use up the prefetch that way, so the wait is bounded.
type ackWindow struct {
	maxHeld int
	// floor is the tag up to which all are finished and acknowledged.
	floor uint64
	// above has the finished tags after it, and held those of them that have had no ack, oldest first.
	above map[uint64]bool
	held  []heldTag
	// slow is a tag that others have waited too long for. None is held while it is unfinished.
	slow uint64
}

type heldTag struct {
	tag   uint64
	until time.Time
}

func newAckWindow(prefetch int) *ackWindow {
	return &ackWindow{maxHeld: max(0, prefetch-spareTags) * 3 / 4, above: map[uint64]bool{}}
}

// ackFunc sends an ack. A multiple one settles all earlier tags too.
type ackFunc func(tag uint64, multiple bool)

// settle takes newly finished tags, and acknowledges what is due.
func (w *ackWindow) settle(now time.Time, tags []uint64, ack ackFunc) {
	for _, tag := range tags {
		w.above[tag], w.held = true, append(w.held, heldTag{tag, now.Add(holdTime)})
	}
	if w.above[w.floor+1] {
		w.advance(ack)
	}
	if due, ok := w.due(); ok && !now.Before(due) {
		w.slow = w.floor + 1
	}
	if w.slow > w.floor {
		w.flush(ack)
	} else if len(w.held) > w.maxHeld {
		w.release(w.maxHeld, ack)
	}
}

// advance raises the floor over the finished tags.
func (w *ackWindow) advance(ack ackFunc) {
	for w.above[w.floor+1] {
		w.floor++
		delete(w.above, w.floor)
	}
	// The broker closes the channel if a multiple ack names a tag that it has
	// already settled, so this is the highest held tag rather than the floor.
	var highest uint64
	w.held = slices.DeleteFunc(w.held, func(h heldTag) bool {
		if h.tag <= w.floor {
			highest = max(highest, h.tag)
		}
		return h.tag <= w.floor
	})
	ack(highest, true)
}

// due returns when settle must next be called, if anything is held.
func (w *ackWindow) due() (time.Time, bool) {
	if len(w.held) == 0 {
		return time.Time{}, false
	}
	return w.held[0].until, true
}

// flush acknowledges every held tag.
func (w *ackWindow) flush(ack ackFunc) { w.release(0, ack) }

// release acknowledges the held tags one by one, but for the oldest few.
func (w *ackWindow) release(keep int, ack ackFunc) {
	for _, h := range w.held[keep:] {
		ack(h.tag, false)
	}
	w.held = w.held[:keep]
}
