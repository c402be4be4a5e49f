package core

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
)

const (
	// Progress is recorded every checkpointEvery, or less often with so many
	// routes that the instance would make more than one each checkpointSpacing.
	checkpointEvery   = 100 * time.Millisecond
	checkpointSpacing = 10 * time.Millisecond
	// changesPerCheckpoint keeps the statement short.
	changesPerCheckpoint = 10_000
	// The mark waits this long for a straggler before it passes. Passing costs a
	// gap now and an outcome row later, and most stragglers are just in flight.
	passAfter = 400 * time.Millisecond
	thinEvery = time.Minute
)

// stored is what the database holds for a term's route.
type stored struct {
	head     outboxdb.Head
	high     int64
	gaps     []cursor.Range
	at       time.Time // when the last checkpoint began
	released bool
	// dueAt is when a parked row may next be due; zero if none will.
	dueAt time.Time
	// The mark will reach pass at passAt.
	pass   int64
	passAt time.Time

	thinFrom int64
	thinAt   time.Time
}

func (t *term) nextCheckpoint() time.Time {
	switch {
	case t.urgent:
		return t.stored.at.Add(checkpointSpacing)
	case t.dirty:
		return t.stored.at.Add(min(max(checkpointEvery, time.Duration(t.in.budget.routes.Load())*checkpointSpacing), renewAfter))
	}
	return t.stored.at.Add(renewAfter)
}

// checkpoint records progress and renews the lease, or releases it if the term
// is closed and nothing is left to record. After an error the term must end.
func (t *term) checkpoint(ctx context.Context) error {
	s, began := &t.stored, time.Now()
	c := &outboxdb.Checkpoint{Route: t.route.Name, Instance: t.in.id, Previous: s.head, Lease: leaseLength}
	if began.After(s.thinAt) && !s.at.IsZero() {
		c.ThinFrom = &s.thinFrom
	}
	t.mu.Lock()
	unsettled, resumable := t.describe(c, began)
	t.mu.Unlock()
	gaps := cursor.Normalize(slices.Concat(unsettled...), c.High)
	c.ClosedGaps, c.NewGaps = cursor.Diff(s.gaps, gaps)
	c.InFlight = cursor.Normalize(c.InFlight, cursor.End)

	receipt, err := t.in.db.Append(ctx, c)
	if err != nil {
		return err
	}
	s.head, s.high, s.gaps, s.at, s.released = receipt.Head, c.High, gaps, began, c.Lease == 0
	if c.ThinFrom != nil {
		s.thinFrom, s.thinAt = receipt.ThinFrom, began.Add(thinEvery)
	}
	if c.Obey || slices.ContainsFunc(c.Parks, func(p outboxdb.Park) bool { return p.Wait > 0 || !p.Until.IsZero() }) {
		s.dueAt = began
	}
	if receipt.Contended {
		// The last checkpoint of a term has nothing in memory to contend with.
		t.stop()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil
	}
	t.extendLease(began.Add(sendFor))
	t.unsure = t.unsure && t.requested
	t.resumable = append(t.resumable, resumable...)
	t.freed = append(t.freed, receipt.Freed...)
	if receipt.More {
		t.requested = true
		t.note(true)
	} else {
		for _, key := range t.freed {
			t.resume(key)
		}
		t.freed = nil
	}
	t.account()
	t.dispatch()
	return nil
}

// describe moves the term's progress into c. It returns the positions that are not
// settled, and the keys that can resume once c is stored.
func (t *term) describe(c *outboxdb.Checkpoint, now time.Time) (unsettled [][]cursor.Range, resumable []string) {
	resumable, parkedUpTo := t.takeChanges(c)
	open := t.sweep(c)
	c.High = max(t.mark(open, now), parkedUpTo)
	c.LastLine, c.Anchor = t.lastLine, t.anchor
	c.Obey, t.requested = t.requested, false
	if t.closed && len(t.changes) == 0 {
		c.Lease, c.Obey = 0, true
	} else {
		c.Outage = t.outage.reason
		if c.Obey {
			c.Busy = slices.Collect(maps.Keys(t.busy))
		}
	}
	for f := range t.flights {
		for _, e := range f.entries {
			c.InFlight = cursor.Extend(c.InFlight, e.position)
		}
	}
	t.urgent = len(t.changes) > 0
	t.dirty = t.urgent || t.maxSettled > c.High
	return append(t.cursor.Unread(), open), resumable
}

func (t *term) takeChanges(c *outboxdb.Checkpoint) (resumable []string, parkedUpTo int64) {
	n := min(len(t.changes), changesPerCheckpoint)
	for _, ch := range t.changes[:n] {
		e := ch.entry
		switch {
		case e == nil:
			resumable = append(resumable, ch.resume)
			continue
		case ch.park.Status == "":
			c.Delivered = append(c.Delivered, e.position)
		default:
			c.Parks = append(c.Parks, ch.park)
		}
		if e.parked {
			delete(t.busy, e.position)
		} else {
			t.settle(e)
			e.parked, parkedUpTo = true, max(parkedUpTo, e.position)
		}
	}
	clear(t.changes[:n])
	t.changes = t.changes[n:]
	return resumable, parkedUpTo
}

// sweep drops the settled entries from the window, and returns the others' positions.
func (t *term) sweep(c *outboxdb.Checkpoint) (open []cursor.Range) {
	t.open = slices.DeleteFunc(t.open, func(e *entry) bool {
		if !e.settled {
			open = cursor.Extend(open, e.position)
		} else if e.position <= t.stored.high && !e.parked {
			c.Late = append(c.Late, e.position)
		}
		return e.settled
	})
	t.settled = 0
	return open
}

// mark returns the new high-water mark: just below the first open position that it
// has not passed, or beyond it if that one has kept settled positions waiting.
func (t *term) mark(open []cursor.Range, now time.Time) int64 {
	s, high := &t.stored, t.cursor.High()
	for _, r := range open {
		if r.Last > s.high {
			high = min(high, max(r.First-1, s.high))
		}
	}
	if t.closed {
		return max(high, t.maxSettled)
	}
	if now.After(s.passAt) {
		high = max(high, s.pass)
	}
	if s.pass <= high {
		s.pass, s.passAt = t.maxSettled, now.Add(passAfter)
	}
	return high
}
