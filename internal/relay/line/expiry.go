package line

import (
	"container/heap"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// deadline is when an entry in memory expires.
type deadline[M any] struct {
	entry *window.Entry[M]
	at    time.Time
	index int // in the heap, or -1
}

// expiry holds the deadlines. They are apart from the entries, most of which have none.
type expiry[M any] struct {
	of      map[*window.Entry[M]]*deadline[M]
	soonest deadlines[M]
	// overdue lists those that passed while a call had their entries, or its verdict.
	overdue []*deadline[M]
}

// ExpireAt gives a new entry a time from which it is not sent. The zero time is none.
func (l *Lines[M]) ExpireAt(e *window.Entry[M], at time.Time) {
	if !at.IsZero() {
		d := &deadline[M]{entry: e, at: at}
		l.expiry.of[e] = d
		heap.Push(&l.expiry.soonest, d)
	}
}

// NextExpiry returns when an entry next expires, or the zero time.
func (l *Lines[M]) NextExpiry() time.Time {
	if len(l.expiry.soonest) == 0 {
		return time.Time{}
	}
	return l.expiry.soonest[0].at
}

// Expire takes the entries whose time has passed out of memory and out of their lines, and
// reports whether there were any. They are parked as SCHEDULED, so that the checkpoint ends
// them like those that expire while they are parked.
func (l *Lines[M]) Expire(now time.Time) (some bool) {
	x := &l.expiry
	for len(x.soonest) > 0 && !x.soonest[0].at.After(now) {
		x.overdue = append(x.overdue, heap.Pop(&x.soonest).(*deadline[M]))
	}
	x.overdue = slices.DeleteFunc(x.overdue, func(d *deadline[M]) bool {
		switch e := d.entry; {
		case x.of[e] == nil:
		case e.InFlight || e.Item.Undecided():
			return false
		default:
			if l.Queue.Has(&e.Item) {
				l.Queue.Remove(&e.Item)
			}
			e.Expired, some = true, true
			l.noteFailed(e, false)
			l.park(e, outboxdb.Park{Status: outboxdb.Scheduled, Attempts: int(e.Attempts), Until: d.at})
		}
		return true
	})
	return some
}

// release drops an entry that will not be sent again from memory.
func (l *Lines[M]) release(e *window.Entry[M]) {
	l.window.Release(e)
	if len(l.expiry.of) == 0 {
		return
	}
	if d := l.expiry.of[e]; d != nil && d.index >= 0 {
		heap.Remove(&l.expiry.soonest, d.index)
	}
	delete(l.expiry.of, e)
}

// deadlines is a [heap.Interface] with the soonest first.
type deadlines[M any] []*deadline[M]

func (h deadlines[M]) Len() int { return len(h) }

// Less keeps the log's order among equals, in which they are quickest to take from their lines.
func (h deadlines[M]) Less(i, j int) bool {
	return h[i].at.Before(h[j].at) || h[i].at.Equal(h[j].at) && h[i].entry.Position < h[j].entry.Position
}

func (h deadlines[M]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = i, j
}

func (h *deadlines[M]) Push(value any) {
	d := value.(*deadline[M])
	d.index, *h = len(*h), append(*h, d)
}

func (h *deadlines[M]) Pop() any {
	last := len(*h) - 1
	d := (*h)[last]
	d.index, (*h)[last], *h = -1, nil, (*h)[:last]
	return d
}
