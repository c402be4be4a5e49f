// Package dispatch forms a route's calls to its transport, with each key in one call
// at a time, and acts on their results. It has no clock, lock or goroutine.
package dispatch

import (
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/relay/line"
	"github.com/postern/postern/internal/relay/window"
)

const (
	// batchBytes bounds a batch of more than one message.
	batchBytes = 4 << 20
	// A fetch also brings up to prefetch small messages that wait behind its own.
	prefetch = 64
)

// Config is a route's limits. Package core documents them for users.
type Config struct {
	BatchSize, Concurrency int
	Ordered                bool
	Retry                  failure.Policy
	Rand                   failure.Rand
}

// Dispatcher takes entries from a route's lines, and gives them back delivered or parked.
type Dispatcher[M any] struct {
	cfg    Config
	window *window.Window[M]
	lines  *line.Lines[M]
	blame  failure.Blame[sent[M]]
	calls  map[*Call[M]]struct{}
	// notBefore holds back calls after a fetch has failed.
	notBefore time.Time
	taken     []*keyed.Item[*window.Entry[M]] // reused by take
	notices   []Notice[M]
}

// New returns a dispatcher with no call in flight.
func New[M any](cfg Config, w *window.Window[M], lines *line.Lines[M]) *Dispatcher[M] {
	return &Dispatcher[M]{cfg: cfg, window: w, lines: lines, calls: map[*Call[M]]struct{}{}}
}

// Idle reports whether no call is in flight.
func (d *Dispatcher[M]) Idle() bool { return len(d.calls) == 0 }

// Saturated reports whether the transport has all the calls that it takes.
func (d *Dispatcher[M]) Saturated() bool { return len(d.calls) >= d.cfg.Concurrency }

// Outage returns why the destination is out, or the empty string.
func (d *Dispatcher[M]) Outage() string { return d.blame.Reason() }

// InFlight returns the positions in all calls, in no order.
func (d *Dispatcher[M]) InFlight() (positions []cursor.Range) {
	for c := range d.calls {
		for _, e := range c.entries {
			positions = cursor.Extend(positions, e.Position)
		}
	}
	return positions
}

// Dispatch returns the calls to make now, of which there are none unless the route
// may send. If wait is positive, more may be due after that long.
func (d *Dispatcher[M]) Dispatch(now time.Time, maySend bool) (calls []*Call[M], wait time.Duration) {
	for maySend && d.lines.Queue.Len() > 0 && !d.Saturated() {
		try, at := d.blame.Next(now, d.window.Crowded())
		if wait = max(at.Sub(now), d.notBefore.Sub(now)); wait > 0 {
			break
		}
		c := d.take(now, try)
		if c == nil {
			break
		}
		d.calls[c] = struct{}{}
		d.window.ChargeFetch(c.FetchBytes)
		calls = append(calls, c)
	}
	if d.Idle() {
		d.park(now, d.blame.Undecided())
	}
	return calls, wait
}

// Hold keeps calls back until the given time. It reports whether none were held already.
func (d *Dispatcher[M]) Hold(now, until time.Time) bool {
	if !now.After(d.notBefore) {
		return false
	}
	d.notBefore = until
	return true
}

// take forms the next call, or returns nil if no key is free.
func (d *Dispatcher[M]) take(now time.Time, try failure.Try) *Call[M] {
	items := d.taken[:0]
	if !try.Probe || try.Batch {
		items = d.lines.Queue.Take(items, d.cfg.BatchSize, d.cfg.Ordered, d.fits())
	} else if it := d.lines.Queue.TakeLeast(d.doubt(try)); it != nil {
		items = append(items, it)
		d.blame.Probe(now)
	}
	if len(items) == 0 {
		return nil
	}
	c := &Call[M]{entries: make([]*window.Entry[M], len(items)), Batch: make([]*M, len(items)), try: try}
	for i, it := range items {
		e := it.Value
		e.InFlight, c.entries[i], c.Batch[i] = true, e, e.Message
		if e.Message == nil {
			c.want(e, i)
		}
	}
	if n := len(c.Missing); n > 0 && n < prefetch && !d.cfg.Ordered && !try.Probe && d.window.MayGrow() {
		for _, m := range c.Missing[:n] {
			c.wantBehind(m.entry, prefetch/n)
		}
	}
	clear(items)
	d.taken = items
	return c
}

// doubt returns a score that is lowest for the probe most likely to succeed.
func (d *Dispatcher[M]) doubt(try failure.Try) func(*keyed.Item[*window.Entry[M]]) int {
	const step = 1 << 14
	return func(it *keyed.Item[*window.Entry[M]]) int {
		score := int(it.Value.Misses) * 2 * step
		if it.Value.Parked {
			score += step
		}
		if try.Shuffle {
			score += int(d.cfg.Rand(step))
		}
		return score
	}
}

// fits returns a test that keeps one batch within the byte limits. A route with
// nothing in flight may always send one message.
func (d *Dispatcher[M]) fits() func(*keyed.Item[*window.Entry[M]]) bool {
	var count, size, fetch int64
	return func(it *keyed.Item[*window.Entry[M]]) bool {
		e := it.Value
		count, size = count+1, size+int64(e.Size)
		if e.Message == nil {
			fetch += int64(e.Size) + window.MessageBytes
			if !d.window.MayFetch(fetch) && (count > 1 || !d.Idle()) {
				return false
			}
		}
		return count == 1 || size <= batchBytes
	}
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
