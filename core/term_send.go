package core

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/text"
)

const (
	// batchBytes bounds a batch of more than one message.
	batchBytes = 4 << 20
	// A fetch also brings up to prefetch small messages that wait behind its own.
	prefetch = 64
)

// errUnsent is the outcome of a message that the transport was not given.
var errUnsent = errors.New("not sent")

// sending is a term's calls to its transport.
type sending struct {
	flights map[*flight]struct{}
	fetched int64 // by them all
	// sendUntil is the end of the lease, by this process's monotonic clock.
	sendUntil time.Time
	// notBefore holds back flights after a fetch has failed.
	notBefore     time.Time
	expiry, alarm *time.Timer
	taken         []*keyed.Item[*entry] // reused by take
}

// flight is one call to the transport.
type flight struct {
	entries []*entry
	batch   []*Message // beside entries; nil where it must be fetched
	missing []*entry   // those, and the ones to prefetch
	fetched int64      // the bytes of missing
	epoch   int        // see outage
	probe   bool
	spill   bool // a probe of a whole batch
}

// dispatch starts as many flights as the route allows.
func (t *term) dispatch() {
	for t.queue.Len() > 0 && len(t.flights) < t.route.traits.Concurrency {
		now := time.Now()
		if t.paused || t.unsure || !t.stopBy.IsZero() || t.ctx.Err() != nil || now.After(t.sendUntil) {
			return
		}
		wait, spill := t.notBefore.Sub(now), t.spills(now)
		if !spill {
			wait = max(wait, t.outage.probeAt.Sub(now))
		}
		if wait > 0 {
			t.dispatchAfter(wait)
			return
		}
		f := t.take(now, spill)
		if f == nil {
			return
		}
		t.flights[f] = struct{}{}
		t.chargeFetch(f.fetched)
		t.note(false)
		go t.fly(f)
	}
}

func (t *term) chargeFetch(size int64) {
	t.fetched += size
	t.in.budget.fetched.Add(size)
}

func (t *term) dispatchAfter(wait time.Duration) {
	if t.alarm != nil {
		t.alarm.Reset(wait)
		return
	}
	t.alarm = time.AfterFunc(wait, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.dispatch()
	})
}

// extendLease lets the term send until the given time, and ends it then.
func (t *term) extendLease(until time.Time) {
	t.sendUntil = until
	if t.expiry == nil {
		t.expiry = time.AfterFunc(time.Until(until), func() { t.cancel(errLeaseExpired) })
	} else {
		t.expiry.Reset(time.Until(until))
	}
}

func (t *term) stopTimers() {
	for _, timer := range []*time.Timer{t.expiry, t.alarm} {
		if timer != nil {
			timer.Stop()
		}
	}
}

// take forms the next flight, or returns nil if no key is free.
func (t *term) take(now time.Time, spill bool) *flight {
	items := t.taken[:0]
	if t.outage.on() && !spill {
		if it := t.takeProbe(now); it != nil {
			items = append(items, it)
		}
	} else {
		items = t.queue.Take(items, t.route.traits.BatchSize, t.route.traits.Ordered, t.fits())
	}
	if len(items) == 0 {
		return nil
	}
	f := &flight{
		entries: make([]*entry, len(items)), batch: make([]*Message, len(items)),
		epoch: t.outage.epoch, probe: t.outage.on(), spill: spill,
	}
	for i, it := range items {
		e := it.Value
		e.flying, f.entries[i], f.batch[i] = true, e, e.message
		if e.message == nil {
			f.want(e)
		}
	}
	if n := len(f.missing); n > 0 && n < prefetch && !t.route.traits.Ordered && !f.probe && t.in.budget.allows(t.charged) {
		for _, e := range f.missing[:n] {
			f.wantBehind(e, prefetch/n)
		}
	}
	clear(items)
	t.taken = items
	return f
}

// fits returns a test that keeps one batch within the byte limits. A route with
// nothing in flight may always send one message.
func (t *term) fits() func(*keyed.Item[*entry]) bool {
	var count, size, fetch int64
	return func(it *keyed.Item[*entry]) bool {
		e := it.Value
		count, size = count+1, size+int64(e.size)
		if e.message == nil {
			fetch += int64(e.size) + messageBytes
			if !t.in.budget.allowsFetch(t.fetched, fetch) && (count > 1 || len(t.flights) > 0) {
				return false
			}
		}
		return count == 1 || size <= batchBytes
	}
}

func (f *flight) want(e *entry) {
	f.missing = append(f.missing, e)
	f.fetched += int64(e.size) + messageBytes
}

func (f *flight) wantBehind(e *entry, limit int) {
	for it := range e.item.Behind {
		if limit--; limit < 0 || it.Value.message != nil || it.Value.size > outboxdb.InlineBytes {
			return
		}
		f.want(it.Value)
	}
}

// fly runs one flight, in a goroutine of its own.
func (t *term) fly(f *flight) {
	if len(f.missing) > 0 {
		if outcomes := t.fetch(f); outcomes != nil {
			t.finish(f, outcomes)
			return
		}
	}
	// The process may have been frozen since the flight was formed.
	t.mu.Lock()
	expired := time.Now().After(t.sendUntil)
	t.mu.Unlock()
	if expired || t.ctx.Err() != nil {
		t.finish(f, f.all(errUnsent))
		return
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.route.Timeout)
	defer cancel()
	watchdog := time.AfterFunc(t.route.Timeout+cancelGrace, func() {
		t.finish(f, f.all(fmt.Errorf("the transport ignored its deadline: %w", context.DeadlineExceeded)))
	})
	defer watchdog.Stop()
	t.finish(f, t.publish(ctx, f))
}

// publish calls the transport, and returns one outcome per message whatever it does.
func (t *term) publish(ctx context.Context, f *flight) (outcomes []error) {
	defer func() {
		if v := recover(); v != nil {
			outcomes = f.all(&Failure{Kind: KindRetryable, Code: "panic", Err: errors.New(text.Panic(v))})
		}
	}()
	outcomes = t.route.publish(ctx, slices.Clone(f.batch))
	if len(outcomes) != len(f.batch) {
		return f.all(&Failure{Kind: KindRetryable, Code: "bad_outcomes",
			Err: fmt.Errorf("the transport returned %d outcomes for %d messages", len(outcomes), len(f.batch))})
	}
	for _, err := range outcomes {
		if err != nil && !errors.Is(err, errUnsent) {
			_ = Classify(err) // An error that holds a nil pointer panics here, not under the lock.
		}
	}
	return outcomes
}

func (f *flight) all(err error) []error { return slices.Repeat([]error{err}, len(f.entries)) }
