package line

import (
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

const (
	// LoadRows is about the most parked rows that one query brings back.
	LoadRows = 5000
	// Due rows and HELD ones each stop coming at their own count of busy rows, so
	// that neither kind can shut the other out.
	busyForDue   = 2 * LoadRows
	busyForLines = 4 * LoadRows
	// Rows that fall due this close together come back together.
	dueTogether = 10 * time.Millisecond
)

// Loader decides which parked rows to bring back into memory, and when. Its queries
// and the route's checkpoints must not overlap.
type Loader[M any] struct {
	lines *Lines[M]
	// dueAt is when a parked row may next be due; zero if none will.
	dueAt time.Time
	// scheduled holds due rows until the log has been read as far as it went when
	// they fell due, so that they join the back of their lines.
	scheduled []scheduled[M]
	// freed lists the keys whose blocker has gone. They stay blocked while requests
	// wait, since those may discard the rest of their lines.
	freed []string
	// resumable lists the resuming keys whose lines are stored whole.
	resumable []string
}

type scheduled[M any] struct {
	entry *window.Entry[M]
	after int64
}

// NewLoader returns the loader of lines that were made from the stored state.
func NewLoader[M any](now time.Time, lines *Lines[M], stored outboxdb.State) *Loader[M] {
	return &Loader[M]{lines: lines, dueAt: now, freed: stored.Freed}
}

// Next returns when there are rows to load, or false if there will be none.
func (l *Loader[M]) Next() (time.Time, bool) {
	busy := len(l.lines.Journal.busy)
	if len(l.resumable) > 0 && busy < busyForLines {
		return time.Time{}, true
	}
	return l.dueAt, !l.dueAt.IsZero() && busy < busyForDue
}

// Stored notes that a checkpoint has stored the changes, and perhaps applied
// operators' requests.
func (l *Loader[M]) Stored(now time.Time, changes Changes, requests bool, receipt outboxdb.Receipt) {
	if requests || slices.ContainsFunc(changes.Parks, func(p outboxdb.Park) bool { return p.Wait > 0 || !p.Until.IsZero() }) {
		l.dueAt = now
	}
	l.resumable = append(l.resumable, changes.resumable...)
	l.freed = append(l.freed, receipt.Freed...)
	if !receipt.More {
		for _, key := range l.freed {
			l.lines.resume(key)
		}
		l.freed = nil
	}
}

// WantsDue reports whether to ask for up to [LoadRows] due rows that are not busy.
func (l *Loader[M]) WantsDue(now time.Time) bool {
	return !l.dueAt.IsZero() && !l.dueAt.After(now) && len(l.lines.Journal.busy) < busyForDue
}

// AddDue takes the due rows, and after them the next to fall due, if there is one.
func (l *Loader[M]) AddDue(now time.Time, rows []outboxdb.Parked) {
	l.dueAt = time.Time{}
	if n := len(rows); n > 0 && rows[n-1].Wait > 0 {
		l.dueAt, rows = now.Add(max(rows[n-1].Wait, dueTogether)), rows[:n-1]
	}
	if len(rows) == LoadRows {
		l.dueAt = now
	}
	for _, row := range rows {
		if e := l.entry(row); row.Line == 0 && row.Key != "" {
			l.scheduled = append(l.scheduled, scheduled[M]{e, row.Newest})
		} else {
			l.enqueue(e)
		}
	}
}

// CatchUp admits the due rows that waited for the log to be read up to this
// position. It reports whether others still wait.
func (l *Loader[M]) CatchUp(read int64) (waiting bool) {
	for len(l.scheduled) > 0 && l.scheduled[0].after <= read {
		l.lines.Admit(l.scheduled[0].entry)
		l.scheduled[0], l.scheduled = scheduled[M]{}, l.scheduled[1:]
	}
	return len(l.scheduled) > 0
}

// TakeKeys returns the keys whose lines to load, if any, and how many rows of each.
func (l *Loader[M]) TakeKeys() (keys []string, depth int) {
	n := min(len(l.resumable), LoadRows/4)
	if n == 0 || len(l.lines.Journal.busy) >= busyForLines {
		return nil, 0
	}
	keys, l.resumable = l.resumable[:n], l.resumable[n:]
	return keys, LoadRows / n
}

// AddLines takes the rows that TakeKeys asked for, each key's in order.
func (l *Loader[M]) AddLines(keys []string, depth int, rows []outboxdb.Parked) error {
	for _, row := range rows {
		if l.lines.held[row.Key] == nil {
			return fmt.Errorf("the parked event at position %d came back under a key that was not asked for", row.Position)
		}
		l.enqueue(l.entry(row))
	}
	for _, key := range keys {
		// With its whole line in the queue, a key is like any other.
		if k := l.lines.held[key]; k != nil && k.active < depth {
			delete(l.lines.held, key)
			for _, e := range k.waiting {
				l.lines.enqueue(e)
			}
		}
	}
	return nil
}

// entry marks a row as busy, and returns its entry.
func (l *Loader[M]) entry(row outboxdb.Parked) *window.Entry[M] {
	l.lines.Journal.busy[row.Position] = struct{}{}
	return &window.Entry[M]{
		Position: row.Position, Key: row.Key, Line: row.Line,
		Size: int32(row.Size), Attempts: int32(row.Attempts), Parked: true,
	}
}

// enqueue lets a row that has a place in its line be sent.
func (l *Loader[M]) enqueue(e *window.Entry[M]) {
	if k := l.lines.held[e.Key]; k != nil {
		k.active++
	}
	l.lines.enqueue(e)
}
