// Package keyed schedules work so that each key's items run in order while
// different keys run side by side. It is a pure data structure: it has no
// clock, no lock and no goroutine.
package keyed

// Item is a value's place in a [Queue]. It is in one queue at a time.
type Item[T any] struct {
	Value T

	seq  uint64
	next *Item[T]
	lane *lane[T]
}

// Behind yields the waiting items of this item's key, in order.
func (it *Item[T]) Behind(yield func(*Item[T]) bool) {
	for w := it.lane.head; w != nil && yield(w); w = w.next { //nolint:revive // The loop's header does the work.
	}
}

// lane is one key's line.
type lane[T any] struct {
	key        string
	head, tail *Item[T]
	taken      int    // items handed out and not yet done or returned
	batch      uint64 // the Take that handed them out
	listed     bool   // in the ready heap, perhaps stalely
}

// Queue hands out items oldest first, but never a key's item while an earlier
// batch still holds another. The zero value is an empty queue.
type Queue[T any] struct {
	lanes   map[string]*lane[T]
	ready   laneHeap[T]
	seq     uint64
	batch   uint64
	waiting int
}

// Len returns the number of items that wait to be taken.
func (q *Queue[T]) Len() int { return q.waiting }

// Push adds an item to the back of its key's line. Items with the empty key
// have no order among themselves.
func (q *Queue[T]) Push(key string, it *Item[T]) {
	l := q.lanes[key]
	if l == nil {
		l = &lane[T]{key: key}
		if key != "" {
			if q.lanes == nil {
				q.lanes = map[string]*lane[T]{}
			}
			q.lanes[key] = l
		}
	}
	q.seq++
	it.seq, it.lane, it.next = q.seq, l, nil
	if l.head == nil {
		l.head = it
	} else {
		l.tail.next = it
	}
	l.tail = it
	q.waiting++
	q.list(l)
}

// Take appends up to limit items to batch, stopping at the first that fits
// refuses; a nil fits takes all. With runs, the batch may hold several items of
// one key, in order. The caller passes each item to Done or Return.
func (q *Queue[T]) Take(batch []*Item[T], limit int, runs bool, fits func(*Item[T]) bool) []*Item[T] {
	q.batch++
	for limit > 0 && len(q.ready) > 0 {
		l := q.ready[0].lane
		usable := l.head != nil && (l.taken == 0 || l.batch == q.batch)
		if usable {
			if fits != nil && !fits(l.head) {
				break
			}
			batch = append(batch, q.pop(l))
			limit--
		}
		if usable && runs && l.head != nil {
			q.ready.replaceTop(l.head.seq)
		} else {
			l.listed = false
			q.ready.pop()
		}
	}
	return batch
}

// TakeLeast takes the one available item with the lowest score, the newest
// among equals, or returns nil. It looks at every key, so it suits rare calls.
func (q *Queue[T]) TakeLeast(score func(*Item[T]) int) *Item[T] {
	var best *Item[T]
	var least int
	for _, slot := range q.ready {
		it := slot.lane.head
		if it == nil || slot.lane.taken > 0 {
			continue
		}
		if s := score(it); best == nil || s < least || s == least && it.seq > best.seq {
			best, least = it, s
		}
	}
	if best == nil {
		return nil
	}
	q.batch++
	return q.pop(best.lane)
}

// Done ends a taken item.
func (q *Queue[T]) Done(it *Item[T]) {
	l := it.lane
	it.lane = nil
	l.taken--
	q.settle(l)
}

// Return puts a taken item back at the front of its line. Return a key's run
// last item first.
func (q *Queue[T]) Return(it *Item[T]) {
	l := it.lane
	if it.next = l.head; l.head == nil {
		l.tail = it
	}
	l.head = it
	l.taken--
	q.waiting++
	q.list(l)
}

// Drain removes and returns the waiting items of a key, in order.
func (q *Queue[T]) Drain(key string) []*Item[T] {
	l := q.lanes[key]
	if l == nil {
		return nil
	}
	var items []*Item[T]
	for it := l.head; it != nil; {
		items = append(items, it)
		next := it.next
		it.next, it.lane = nil, nil
		it = next
	}
	l.head, l.tail = nil, nil
	q.waiting -= len(items)
	q.settle(l)
	return items
}

func (q *Queue[T]) pop(l *lane[T]) *Item[T] {
	it := l.head
	if l.head, it.next = it.next, nil; l.head == nil {
		l.tail = nil
	}
	l.taken++
	l.batch = q.batch
	q.waiting--
	return it
}

func (q *Queue[T]) settle(l *lane[T]) {
	if l.head == nil && l.taken == 0 {
		delete(q.lanes, l.key)
	}
	q.list(l)
}

func (q *Queue[T]) list(l *lane[T]) {
	if l.head != nil && l.taken == 0 && !l.listed {
		l.listed = true
		q.ready.push(l.head.seq, l)
	}
}
