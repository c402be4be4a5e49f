// Package dispatch makes calls of the batches that a route's lanes offer, within the
// byte limits, and acts on their results. It has no clock, lock or goroutine.
package dispatch

import (
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/relay/line"
	"github.com/postern/postern/internal/relay/window"
)

const (
	// batchBytes bounds a batch of more than one message.
	batchBytes = 4 << 20
	// A fetch also brings up to prefetch small messages that are soon to be sent, or a
	// quarter of a brisk lane's appetite.
	prefetch = 64
	// A route that lacks room for a message asks again this often, if nothing wakes it.
	askEvery = 100 * time.Millisecond
)

// Dispatcher takes entries from a route's lines, and gives them back delivered or parked.
type Dispatcher[M any] struct {
	retry  failure.Policy
	random failure.Rand
	window *window.Window[M]
	bodies *window.Account
	lines  *line.Lines[M]
	calls  map[*Call[M]]struct{}
	room   room // of the batch that is being formed
	// doubtful is the bytes fetched for calls that are likely to fail, and perhaps to hang.
	doubtful int64
	// notBefore holds back calls after a fetch has failed.
	notBefore time.Time
	// failed holds the messages that await a verdict, for the log.
	failed  map[*window.Entry[M]]*M
	notices []Notice[M]
	// Delivered counts the messages that the destination has taken.
	Delivered int64
}

// New returns a dispatcher with no call in flight.
func New[M any](retry failure.Policy, random failure.Rand, w *window.Window[M], bodies *window.Account, lines *line.Lines[M]) *Dispatcher[M] {
	return &Dispatcher[M]{retry: retry, random: random, window: w, bodies: bodies, lines: lines, calls: map[*Call[M]]struct{}{}, failed: map[*window.Entry[M]]*M{}}
}

// Idle reports whether no call is in flight.
func (d *Dispatcher[M]) Idle() bool { return len(d.calls) == 0 }

// InFlight yields the entries of all calls, each key's in order.
func (d *Dispatcher[M]) InFlight(yield func(*window.Entry[M]) bool) {
	for c := range d.calls {
		for _, it := range c.items.Items {
			if !yield(it.Value) {
				return
			}
		}
	}
}

// Dispatch parks what has expired or been found at fault, and returns the calls to make now, of
// which there are none unless the route may send. If at is set, more may be due then.
func (d *Dispatcher[M]) Dispatch(now time.Time, maySend bool) (calls []*Call[M], at time.Time) {
	for d.judge(now); d.lines.Expire(now); {
		d.judge(now)
	}
	if now.Before(d.notBefore) {
		maySend, at = false, d.notBefore
	}
	for maySend && d.lines.Queue.Len() > 0 {
		d.room = room{}
		var items *lanes.Batch[*window.Entry[M]]
		if items, at = d.lines.Queue.Next(now, d.fits); items == nil {
			if d.room.lacking {
				return calls, now.Add(askEvery)
			}
			break
		}
		c := d.call(now, items)
		d.calls[c], d.doubtful = struct{}{}, d.doubtful+c.room.doubtful
		calls = append(calls, c)
	}
	d.bodies.Withdraw()
	return calls, at
}

// Hold keeps calls back until the given time. It reports whether none were held already.
func (d *Dispatcher[M]) Hold(now, until time.Time) bool {
	if !now.After(d.notBefore) {
		return false
	}
	d.notBefore = until
	return true
}

func (d *Dispatcher[M]) call(now time.Time, items *lanes.Batch[*window.Entry[M]]) *Call[M] {
	c := &Call[M]{items: items, room: d.room, Batch: make([]*M, len(items.Items))}
	for i, it := range items.Items {
		e := it.Value
		if e.InFlight, c.Batch[i] = true, e.Message; e.Message == nil {
			c.want(e, i)
		}
	}
	if n := len(c.Missing); n > 0 && n < prefetch && !items.Probe && d.window.MayGrow() {
		for _, m := range c.Missing[:n] {
			it := &m.entry.Item
			appetite := it.Lane.Appetite(now)
			limit := min(max(prefetch, appetite/4)/n, appetite)
			c.wantAlso(it.Behind, limit, d.bodies)
			c.wantAlso(it.Lane.Soon, limit, d.bodies)
		}
	}
	return c
}

// fits reports whether the batch that is being formed can have an entry, and if so takes
// room for its message.
func (d *Dispatcher[M]) fits(e *window.Entry[M]) bool {
	r := &d.room
	if r.count > 0 && r.size+int64(e.Size) > batchBytes {
		return false
	}
	size, doubtful := fetchBytes(e), e.Message == nil && e.Item.Doubtful()
	switch held := d.doubtful + r.doubtful; {
	case e.Message != nil:
	case doubtful && held > 0 && held+size > d.bodies.Most()/2:
		return false // The end of a call makes room.
	case d.bodies.Fetch(size):
		r.fetched += size
	case r.count == 0 && d.bodies.Borrow(size):
		r.lent = size
	default:
		r.lacking = true
		return false
	}
	if doubtful {
		r.doubtful += size
	}
	r.count, r.size = r.count+1, r.size+int64(e.Size)
	return true
}

// Fetched takes in a call's missing messages. If that leaves it nothing to send, it
// returns the call's result.
func (d *Dispatcher[M]) Fetched(c *Call[M]) (_ Result, over bool) {
	var unreadable *Missing[M]
	for i := range c.Missing {
		switch m := &c.Missing[i]; {
		case m.index < 0:
			if m.Message != nil {
				d.window.Load(m.entry, m.Message)
			}
		case m.Message != nil:
			c.Batch[m.index] = m.Message
		case unreadable == nil:
			unreadable = m
		}
	}
	switch {
	case unreadable == nil:
	case unreadable.index == 0:
		return Result{Tried: 1, Failures: []*failure.Failure{unreadable.Unreadable}}, true
	default:
		// It fails only once those before it have gone.
		c.Batch = c.Batch[:unreadable.index]
	}
	return Result{}, false
}
