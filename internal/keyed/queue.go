// Package keyed schedules work so that each key's items run in order while
// different keys run side by side. It is a pure data structure: it has no
// clock, no lock and no goroutine.
package keyed

import "strconv"

// Item is a value's place in a [Queue]. It is in one queue at a time.
type Item[T any] struct {
	Value T

	seq   uint64
	next  *Item[T]
	line  *line[T]
	group *Group[T]
}

// Key returns the key of an item that is in a queue, or if that is empty, a name of its own.
func (it *Item[T]) Key() string {
	if it.line.key == "" {
		return "\x00" + strconv.FormatUint(it.seq, 10)
	}
	return it.line.key
}

// Number counts the items that were pushed up to this one.
func (it *Item[T]) Number() uint64 { return it.seq }

// Unordered reports whether an item that is in a queue has the empty key.
func (it *Item[T]) Unordered() bool { return it.line.key == "" }

// Queued reports whether the item is in a queue, taken or not.
func (it *Item[T]) Queued() bool { return it.line != nil }

// First reports whether the item is the first that waits in its line.
func (it *Item[T]) First() bool { return it.line != nil && it.line.head == it }

// Next returns the first waiting item of this item's key, or nil.
func (it *Item[T]) Next() *Item[T] { return it.line.head }

// Holds reports whether other items wait behind this one, which is available.
func (it *Item[T]) Holds() bool { return it.next != nil }

// Behind yields the waiting items of this item's key, in order.
func (it *Item[T]) Behind(yield func(*Item[T]) bool) {
	for w := it.line.head; w != nil && yield(w); w = w.next { //nolint:revive // The loop's header does the work.
	}
}

// line is one key's items.
type line[T any] struct {
	key        string
	head, tail *Item[T]
	taken      int       // items handed out and not yet done or returned
	batch      uint64    // the batch that has them
	slots      int       // in all heaps
	listed     *Group[T] // whose heap has it, perhaps stalely
}

// Group is a part of a queue that is taken from separately. A key's order is stronger:
// its items may be in several groups, and only the first is available. The zero value
// is an empty group.
type Group[T any] struct{ ready lineHeap[T] }

// Len returns about how many items of the group are available. It may be too high.
func (g *Group[T]) Len() int { return len(g.ready) }

// Soon yields the group's available items, with the older ones mostly first.
func (g *Group[T]) Soon(yield func(*Item[T]) bool) {
	for _, slot := range g.ready {
		if l := slot.line; l.listed == g && l.head != nil && l.taken == 0 && !yield(l.head) {
			return
		}
	}
}

// Queue hands out each group's items oldest first, but never a key's item while an
// earlier batch still holds another. The zero value is an empty queue.
//
// A method that returns an item named freed returns the one that it made available,
// or nil.
type Queue[T any] struct {
	lines   map[string]*line[T]
	spare   []*line[T] // for reuse: most keys have a line for only one item
	seq     uint64
	batch   uint64
	waiting int
}

// Len returns the number of items that wait to be taken.
func (q *Queue[T]) Len() int { return q.waiting }

// Taken returns how many of a key's items are handed out, and whether it has any at all.
func (q *Queue[T]) Taken(key string) (n int, known bool) {
	if l := q.lines[key]; l != nil {
		return l.taken, true
	}
	return 0, false
}

// Push adds an item to the back of its key's line. Items with the empty key
// have no order among themselves.
func (q *Queue[T]) Push(g *Group[T], key string, it *Item[T]) (freed *Item[T]) {
	l := q.lines[key]
	if l == nil {
		l = q.newLine(key)
		if key != "" {
			if q.lines == nil {
				q.lines = map[string]*line[T]{}
			}
			q.lines[key] = l
		}
	}
	q.seq++
	it.seq, it.line, it.next, it.group = q.seq, l, nil, g
	if l.head == nil {
		l.head = it
	} else {
		l.tail.next = it
	}
	l.tail = it
	q.waiting++
	return l.list()
}

// Peek returns the group's oldest item that the present batch may take, or nil.
func (q *Queue[T]) Peek(g *Group[T]) *Item[T] {
	for len(g.ready) > 0 {
		l := g.ready[0].line
		if l.listed == g {
			if l.head != nil && l.head.group == g && (l.taken == 0 || l.batch == q.batch) {
				return l.head
			}
			l.listed = nil
		}
		g.ready.pop()
	}
	return nil
}

// PeekLate returns one of the group's newer items for [Queue.TakeNext], or nil. The
// present batch must be empty.
func (q *Queue[T]) PeekLate(g *Group[T]) *Item[T] {
	for ; len(g.ready) > 0; g.ready.dropLast() {
		if l := g.ready[len(g.ready)-1].line; l.listed == g {
			if l.head != nil && l.head.group == g && l.taken == 0 {
				return l.head
			}
			l.listed = nil
		}
	}
	return nil
}

// Take adds the item that Peek has just returned to the present batch. With runs, the
// batch may go on to take its key's next items. The caller passes each to Done or Return.
func (q *Queue[T]) Take(it *Item[T], runs bool) {
	g, l := it.group, it.line
	if q.pop(l); runs && l.head != nil {
		g.ready.replaceTop(l.head.seq)
	} else {
		l.listed = nil
		g.ready.pop()
	}
}

// TakeNext adds to the present batch what [Item.Next] returned for one of its items,
// whatever the group.
func (q *Queue[T]) TakeNext(it *Item[T]) {
	q.pop(it.line)
	it.line.listed = nil
}

// Renew makes a taken item the newest, for when it is returned.
func (q *Queue[T]) Renew(it *Item[T]) {
	q.seq++
	it.seq = q.seq
}

// TakeLeast adds the available item with the lowest score to the present batch, the
// newest among equals, or returns nil. It looks at every key, so it suits rare calls.
func (q *Queue[T]) TakeLeast(groups []Group[T], score func(*Item[T]) int) *Item[T] {
	var best *Item[T]
	var least int
	for i := range groups {
		for it := range groups[i].Soon {
			if s := score(it); best == nil || s < least || s == least && it.seq > best.seq {
				best, least = it, s
			}
		}
	}
	if best != nil {
		q.TakeNext(best)
	}
	return best
}

// Seal ends the present batch, and begins the next.
func (q *Queue[T]) Seal() { q.batch++ }

// Done ends a taken item.
func (q *Queue[T]) Done(it *Item[T]) (freed *Item[T]) {
	l := it.line
	it.line = nil
	l.taken--
	q.forget(l)
	return l.list()
}

// Return puts a taken item back at the front of its line, perhaps in another group.
// Return a key's run last item first.
func (q *Queue[T]) Return(g *Group[T], it *Item[T]) (freed *Item[T]) {
	l := it.line
	if it.next = l.head; l.head == nil {
		l.tail = it
	}
	l.head, it.group, l.listed = it, g, nil
	l.taken--
	q.waiting++
	return l.list()
}

// Remove takes an item that waits out of the queue. It walks past those before it in its line.
func (q *Queue[T]) Remove(it *Item[T]) (freed *Item[T]) {
	l := it.line
	var before *Item[T]
	for w := l.head; w != it; w = w.next {
		before = w
	}
	if before == nil {
		l.head, l.listed = it.next, nil
	} else {
		before.next = it.next
	}
	if l.tail == it {
		l.tail = before
	}
	it.next, it.line = nil, nil
	q.waiting--
	q.forget(l)
	return l.list()
}

// Drain removes and returns the waiting items of a key, in order.
func (q *Queue[T]) Drain(key string) []*Item[T] {
	if l := q.lines[key]; l != nil {
		return q.drain(l)
	}
	return nil
}

func (q *Queue[T]) drain(l *line[T]) (items []*Item[T]) {
	for it := l.head; it != nil; {
		items = append(items, it)
		next := it.next
		it.next, it.line = nil, nil
		it = next
	}
	l.head, l.tail, l.listed = nil, nil, nil
	q.waiting -= len(items)
	q.forget(l)
	return items
}

func (q *Queue[T]) pop(l *line[T]) {
	it := l.head
	if l.head, it.next = it.next, nil; l.head == nil {
		l.tail = nil
	}
	l.taken++
	l.batch = q.batch
	q.waiting--
}

// maxSpare is about the most lines that end between two bursts of pushes.
const maxSpare = 1 << 13

func (q *Queue[T]) newLine(key string) *line[T] {
	n := len(q.spare)
	if n == 0 {
		return &line[T]{key: key}
	}
	l := q.spare[n-1]
	q.spare, l.key = q.spare[:n-1], key
	return l
}

func (q *Queue[T]) forget(l *line[T]) {
	if l.head != nil || l.taken > 0 {
		return
	}
	delete(q.lines, l.key)
	// One that a heap still has would keep that place under its next key.
	if l.key = ""; l.slots == 0 && len(q.spare) < maxSpare {
		q.spare = append(q.spare, l)
	}
}

// list offers a line's first item to its group, if it is available.
func (l *line[T]) list() (freed *Item[T]) {
	if l.head == nil || l.taken > 0 {
		return nil
	}
	if g := l.head.group; l.listed != g {
		l.listed = g
		g.ready.push(l.head.seq, l)
	}
	return l.head
}
