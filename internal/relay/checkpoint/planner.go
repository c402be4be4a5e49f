// Package checkpoint decides when a route records its progress, and how far its
// stored cursor moves. It has no clock, lock or goroutine.
package checkpoint

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
)

const (
	// Lease is how long a checkpoint holds its route.
	Lease      = 8 * time.Second
	renewAfter = Lease / 2
	// Progress is recorded this often, or less often with so many routes that the
	// instance would make more than one checkpoint each spacing.
	every   = 100 * time.Millisecond
	spacing = 10 * time.Millisecond
	// The mark waits this long for a straggler before it passes. Passing costs a
	// gap now and an outcome row later, and most stragglers are just in flight.
	passAfter = 400 * time.Millisecond
)

// Planner knows what the database holds of one route's cursor.
type Planner struct {
	head  outboxdb.Head
	high  int64
	gaps  []cursor.Range // never changed in place
	at    time.Time      // when the last checkpoint began
	dirty bool           // there is progress to record

	// The mark will reach pass at passAt.
	pass   int64
	passAt time.Time
}

// Progress is what a route has done. Every position up to Read is settled, apart from
// those in Unread and Open.
type Progress struct {
	Read int64
	// Unread holds the cursor's gaps, and Open the positions in the window.
	Unread [][]cursor.Range
	Open   []cursor.Range
	// MaxSettled is the highest settled position, and ParkedUpTo the highest that
	// this checkpoint parks, which it must pass.
	MaxSettled, ParkedUpTo int64
	// Final says that no straggler is worth waiting for.
	Final bool
}

// Plan is a checkpoint on its way to the database.
type Plan struct {
	outboxdb.Checkpoint
	// At is when it began, and so when its lease starts at the earliest.
	At time.Time

	unsettled    [][]cursor.Range
	before, gaps []cursor.Range
}

// New returns the planner of a route as it is stored.
func New(stored outboxdb.State) *Planner {
	return &Planner{head: stored.Head, high: stored.High, gaps: stored.Gaps}
}

// High returns the stored mark.
func (p *Planner) High() int64 { return p.high }

// Touch notes that there is progress to record.
func (p *Planner) Touch() { p.dirty = true }

// Next returns when the next checkpoint is due, on an instance that holds so many
// routes. It is urgent if work waits for it.
func (p *Planner) Next(urgent bool, routes int) time.Time {
	switch {
	case urgent:
		return p.at.Add(spacing)
	case p.dirty:
		return p.at.Add(min(max(every, time.Duration(routes)*spacing), renewAfter))
	}
	// Idle routes renew at the same moments, and so share their statements.
	return p.at.Add(renewAfter - time.Duration(p.at.UnixNano())%renewAfter)
}

// Plan begins a checkpoint that renews the lease. The caller adds what else it
// records, calls [Plan.Finish], stores it, and then calls [Planner.Stored].
func (p *Planner) Plan(now time.Time, progress Progress) *Plan {
	plan := &Plan{At: now, before: p.gaps, unsettled: append(progress.Unread, progress.Open)}
	plan.Previous, plan.Lease = p.head, Lease
	plan.High = max(p.mark(now, progress), progress.ParkedUpTo)
	p.dirty = progress.MaxSettled > plan.High
	return plan
}

// mark returns the new high-water mark: just below the first open position that it
// has not passed, or beyond it if that one has kept settled positions waiting.
func (p *Planner) mark(now time.Time, progress Progress) int64 {
	high := progress.Read
	for _, r := range progress.Open {
		if r.Last > p.high {
			high = min(high, max(r.First-1, p.high))
		}
	}
	if progress.Final {
		return max(high, progress.MaxSettled)
	}
	if now.After(p.passAt) {
		high = max(high, p.pass)
	}
	if p.pass <= high {
		p.pass, p.passAt = progress.MaxSettled, now.Add(passAfter)
	}
	return high
}

// Finish works out the changes to the gaps. That takes time if there are many, so it
// uses nothing but the plan and needs no lock.
func (p *Plan) Finish() {
	p.gaps = cursor.Normalize(slices.Concat(p.unsettled...), p.High)
	p.ClosedGaps, p.NewGaps = cursor.Diff(p.before, p.gaps)
	p.InFlight = cursor.Normalize(p.InFlight, cursor.End)
}

// Stored notes that the database has the plan.
func (p *Planner) Stored(plan *Plan, receipt outboxdb.Receipt) {
	p.head, p.high, p.gaps, p.at = receipt.Head, plan.High, plan.gaps, plan.At
}
