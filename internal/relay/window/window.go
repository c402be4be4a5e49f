// Package window holds what a route has read of the log and not yet settled, and
// decides whether it has room for more. It has no clock or goroutine, and only the
// budget, which routes share, has a lock.
package window

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/lanes"
)

const (
	// readAhead is enough to keep a fast transport busy.
	readAhead = 12 << 20
	// EvictAfter is how long a window may stay full while the transport has room. It is
	// then clogged by a few keys. Past keyDepth, they then keep only their positions.
	EvictAfter = 50 * time.Millisecond
	keyDepth   = 16
	// A route that has been behind the log for laneAfter knows each lane's pace. A lane
	// then keeps no more messages than it has appetite for, and if the window fills with
	// positions too, no more entries. Most outages of a whole route end before outAfter.
	laneAfter = 2 * time.Second
	outAfter  = 10 * time.Second
	// A lane with such an appetite soon makes room, if its messages are what takes it.
	briskAppetite = 2000
	// pausedEntries is how far a paused route reads.
	pausedEntries = 20_000
	// chargeEvery is how many entries are added between two looks at the budget.
	chargeEvery = 64
)

// Flow is how entries leave the window at present.
type Flow struct {
	// Paused says that the whole route is, and Out that nothing succeeds.
	Paused, Out bool
	// Saturated says that the transport has all the calls that it takes.
	Saturated bool
	// Backlogged says that parked rows are made faster than they are stored.
	Backlogged bool
}

// Window is one route's unsettled entries, and what they cost.
type Window[M any] struct {
	budget *Budget
	// entries lists those from the log, until a sweep finds them settled.
	entries    []*Entry[M]
	settled    int   // how many of them are
	first      int   // none before this index is unsettled
	maxSettled int64 // the highest position that ever was
	ahead      int64 // bytes read and not yet sent, apart from what was evicted
	charged    int64 // bytes of entries and messages counted in the budget
	fullSince  time.Time
	// behindSince is when it was first full, since the route last reached the log's end.
	behindSince time.Time
	closed      bool
}

// New returns an empty window.
func New[M any](budget *Budget) *Window[M] { return &Window[M]{budget: budget} }

// Wants reports whether there is room for a page. If there has been none for a while,
// it drops the messages of the keys and lanes that clog the window. If that is not
// enough, it returns their entries, oldest first, for the caller to set aside.
func (w *Window[M]) Wants(now time.Time, flow Flow) (wants bool, surplus []*Entry[M]) {
	if w.hasRoom(flow) {
		w.fullSince = time.Time{}
		return true, nil
	}
	if w.fullSince.IsZero() {
		w.fullSince = now
	}
	if w.behindSince.IsZero() {
		w.behindSince = now
	}
	behind := now.Sub(w.behindSince)
	if now.Sub(w.fullSince) < EvictAfter || flow.Paused || flow.Backlogged || flow.Saturated && behind < laneAfter {
		return false, nil
	}
	surplus, brisk := w.evict(now, behind >= laneAfter)
	if w.hasRoom(flow) {
		w.fullSince = time.Time{}
		return true, nil
	}
	w.fullSince = now.Add(time.Duration(len(w.entries)) * time.Microsecond) // Evicting takes time.
	if w.settled > 0 && !w.MayGrow() || behind < laneAfter || flow.Out && behind < outAfter {
		return false, nil
	}
	if brisk >= w.readAhead()/2 && w.hasRoomForEntries() {
		return false, nil // Parking would cost more than the rest of their delivery.
	}
	return false, surplus
}

// Behind reports whether the window has been full since the route last reached the log's end.
func (w *Window[M]) Behind() bool { return !w.behindSince.IsZero() }

// CaughtUp notes that the route has read to the end of the log. If that has filled the
// window, the route is still behind: the next event would have to wait for room.
func (w *Window[M]) CaughtUp() {
	if w.hasRoom(Flow{}) {
		w.behindSince = time.Time{}
	}
}

// Reopened reports whether a window that refused a page has room again.
func (w *Window[M]) Reopened(flow Flow) bool { return !w.fullSince.IsZero() && w.hasRoom(flow) }

// MayGrow reports whether the budget lets the window take more.
func (w *Window[M]) MayGrow() bool { return w.budget.allows(w.charged) }

func (w *Window[M]) hasRoom(flow Flow) bool {
	if flow.Backlogged || flow.Paused && (len(w.entries) >= pausedEntries || !w.budget.guarantees(w.charged)) {
		return false
	}
	return w.ahead < w.readAhead() && w.hasRoomForEntries()
}

func (w *Window[M]) hasRoomForEntries() bool {
	return int64(len(w.entries)-w.settled)*entryBytes < w.budget.limit/4 && w.MayGrow()
}

func (w *Window[M]) readAhead() int64 { return min(readAhead, w.budget.limit/4) }

// Spacious reports whether the window has room for messages that are not needed yet.
func (w *Window[M]) Spacious() bool { return w.ahead < w.readAhead()/2 && w.MayGrow() }

// Add takes an entry from the log. It keeps only the position if the entry cannot be
// sent soon, or the budget is spent.
func (w *Window[M]) Add(e *Entry[M], flow Flow) {
	w.entries = append(w.entries, e)
	w.ahead += int64(e.weight)
	if len(w.entries)%chargeEvery == 0 {
		w.Charge()
	}
	if flow.Paused || e.Item.Lane.Blocked() || !w.MayGrow() {
		w.unload(e)
	}
}

// Load gives a waiting entry its message, which was fetched ahead of need.
func (w *Window[M]) Load(e *Entry[M], message *M) {
	if !e.InFlight && !e.released && e.Message == nil {
		w.unload(e)
		e.Message, e.weight = message, e.Size+MessageBytes
		w.ahead += int64(e.weight)
	}
}

// Release drops the message of an entry that will not be sent again from memory.
func (w *Window[M]) Release(e *Entry[M]) {
	w.unload(e)
	e.released = true
}

func (w *Window[M]) unload(e *Entry[M]) {
	w.ahead -= int64(e.weight)
	e.Message, e.weight = nil, 0
}

// evict drops the messages that have too many others before them in their key's line,
// or byLane, in their lane. It returns the entries that do in their lane, and the bytes
// that brisk lanes keep.
func (w *Window[M]) evict(now time.Time, byLane bool) (surplus []*Entry[M], brisk int64) {
	type count struct {
		key string // one copy for all its entries
		n   int
	}
	keys, room := map[string]*count{}, map[*lanes.Lane[*Entry[M]]]int{}
	for _, e := range w.entries {
		if e.released || e.InFlight {
			continue
		}
		if l := e.Item.Lane; byLane || l.Blocked() {
			n, known := room[l]
			if !known {
				n = l.Appetite(now)
			}
			if room[l] = n - 1; n <= 0 {
				surplus = append(surplus, e)
				w.unload(e)
				continue
			}
			if l.Appetite(now) >= briskAppetite {
				brisk += int64(e.weight)
			}
		}
		if e.Key == "" {
			continue
		}
		c := keys[e.Key]
		if c == nil {
			c = &count{key: e.Key}
			keys[c.key] = c
		}
		if c.n++; c.n > keyDepth {
			e.Key = c.key
			w.unload(e)
		}
	}
	w.Charge()
	return surplus, brisk
}

// Settle lets the cursor pass an entry from the log.
func (w *Window[M]) Settle(e *Entry[M]) {
	if e.settled = true; e.released {
		e.Key = ""
	}
	w.settled++
	w.maxSettled = max(w.maxSettled, e.Position)
}

// Settled returns how many entries wait for a sweep, and the highest position that
// was ever settled.
func (w *Window[M]) Settled() (count int, highest int64) { return w.settled, w.maxSettled }

// Oldest returns the position of the unsettled entry that was read first, if there is one.
func (w *Window[M]) Oldest() (position int64, ok bool) {
	for ; w.first < len(w.entries); w.first++ {
		if e := w.entries[w.first]; !e.settled {
			return e.Position, true
		}
	}
	return 0, false
}

// Sweep drops the settled entries and returns the others' positions. late lists the
// delivered ones that are not above passed.
func (w *Window[M]) Sweep(passed int64) (open []cursor.Range, late []int64) {
	w.entries = slices.DeleteFunc(w.entries, func(e *Entry[M]) bool {
		if !e.settled {
			open = cursor.Extend(open, e.Position)
		} else if e.Position <= passed && !e.Parked {
			late = append(late, e.Position)
		}
		return e.settled
	})
	w.settled, w.first = 0, 0
	return open, late
}

// Charge brings the budget up to date. Callers do it once after many changes, since
// routes contend for it.
func (w *Window[M]) Charge() {
	size := w.ahead + int64(len(w.entries))*entryBytes
	if w.closed {
		size = 0
	}
	w.budget.windows.Add(size - w.charged)
	w.charged = size
}

// Close gives the window's part of the budget back. It can still be swept.
func (w *Window[M]) Close() {
	w.closed = true
	w.Charge()
}
