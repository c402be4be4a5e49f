package line

import (
	"fmt"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

const (
	// LoadRows is about the most parked rows that one query brings back.
	LoadRows = 5000
	// Due rows and HELD ones each stop coming at their own count of busy rows, so
	// that neither kind can shut the other out.
	busyForDue   = 6 * LoadRows
	busyForLines = 8 * LoadRows
	// Those counts leave out so many for each lane, which one that is stuck may keep for ever.
	busyPerLane = 16
	// A key that has sent its last rows within quickLine then gets more, and any other slowRows.
	quickLine = time.Second
	slowRows  = 16
	// So many freed keys resume at a time even while others do, which a backlog's may for ever.
	leastFreed = 64
	// Rows that fall due this close together come back together.
	dueTogether = 10 * time.Millisecond
)

// Row is a parked row with what is known of its event.
type Row[M any] struct {
	outboxdb.Parked
	Lane lanes.ID
	// Message is nil if it is large.
	Message *M
}

// Loader decides which parked rows to bring back into memory, and when. Its queries
// and the route's checkpoints must not overlap.
type Loader[M any] struct {
	// BusyForAll is the number of busy rows past which no key or lane gets more than it
	// will soon have sent.
	BusyForAll int

	lines *Lines[M]
	due   dueScan
	// scheduled holds due rows until the log has been read as far as it went when
	// they fell due, so that they join the back of their lines.
	scheduled []scheduled[M]
	// freed lists the keys whose blocker has gone. They stay blocked while requests
	// wait, since those may discard the rest of their lines.
	freed        []string
	requestsWait bool
	// resumable lists the resuming keys whose lines are stored whole.
	resumable []string
}

type scheduled[M any] struct {
	entry *window.Entry[M]
	after int64
}

// NewLoader returns the loader of lines that were made from the stored state.
func NewLoader[M any](now time.Time, lines *Lines[M], stored outboxdb.State) *Loader[M] {
	return &Loader[M]{BusyForAll: 2 * LoadRows, lines: lines, due: dueScan{at: now}, freed: stored.Freed}
}

func (l *Loader[M]) busy() int { return len(l.lines.Journal.busy) - busyPerLane*l.lines.Queue.Lanes() }

// Next returns when there are rows to load, or false if there will be none.
func (l *Loader[M]) Next() (time.Time, bool) {
	busy := l.busy()
	if len(l.resumable) > 0 && busy < busyForLines {
		return time.Time{}, true
	}
	return l.due.at, !l.due.at.IsZero() && busy < busyForDue
}

// Stored notes that a checkpoint has stored the changes, and perhaps applied
// operators' requests.
func (l *Loader[M]) Stored(now time.Time, changes Changes, requests bool, receipt outboxdb.Receipt) {
	if requests {
		l.due.rewind(now)
	}
	for _, p := range changes.Parks {
		if !p.Until.IsZero() && !p.Until.After(l.due.mark.At) {
			l.due.rewind(now)
		} else if p.Wait > 0 || !p.Until.IsZero() {
			l.due.at = now
		}
	}
	l.resumable = append(l.resumable, changes.resumable...)
	l.freed = append(l.freed, receipt.Freed...)
	l.requestsWait = receipt.More
	l.Wake(now)
}

// Wake resumes the keys whose turn has come.
func (l *Loader[M]) Wake(now time.Time) {
	l.lines.wake(now)
	if l.requestsWait {
		return
	}
	// A new holder may find very many, and keys that are freed later must not wait for all.
	n := min(len(l.freed), LoadRows)
	if len(l.resumable) >= LoadRows/2 || l.lines.Journal.urgent {
		n = min(n, leastFreed)
	}
	for _, key := range l.freed[len(l.freed)-n:] {
		l.lines.resume(key)
	}
	l.freed = l.freed[:len(l.freed)-n]
}

// WantsDue reports whether to ask for up to [LoadRows] due rows that are not busy, and
// after which mark.
func (l *Loader[M]) WantsDue(now time.Time) (outboxdb.DueMark, bool) {
	if l.due.at.IsZero() || l.due.at.After(now) || l.busy() >= busyForDue {
		return outboxdb.DueMark{}, false
	}
	return l.due.begin(now), true
}

// AddDue takes the result of a look for due rows.
func (l *Loader[M]) AddDue(now time.Time, rows []Row[M], more outboxdb.NextDue) {
	var next time.Time
	if more.Wait > 0 {
		next = now.Add(max(more.Wait, dueTogether))
	}
	if len(rows) == LoadRows {
		next = now
	}
	l.due.end(now, next)
	for _, row := range rows {
		l.due.mark = outboxdb.DueMark{At: row.DueAt, Position: row.Position}
		switch e := l.entry(row); {
		case row.Line == 0 && row.Key != "":
			l.scheduled = append(l.scheduled, scheduled[M]{e, row.Newest})
		case !l.sated(now, e.Item.Lane):
			l.enqueue(e)
		case row.Line != 0:
			// It stays the first of its line, and waits for its lane in place of a time.
			l.lines.park(e, outboxdb.Park{Status: outboxdb.Held, Attempts: row.Attempts})
			l.lines.sleep(e.Key, e.Item.Lane)
		case !l.lines.parkAlone(e):
			l.enqueue(e)
		}
	}
	if more.From.Position != 0 {
		l.due.goOn(now, more.From)
	}
}

// sated reports whether a lane would keep more rows from other lanes.
func (l *Loader[M]) sated(now time.Time, lane *lanes.Lane[*window.Entry[M]]) bool {
	return len(l.lines.Journal.busy) > l.BusyForAll && l.lines.Queue.Available(lane) >= 2*lane.Appetite(now)
}

// CatchUp admits the due rows that waited for the log to be read up to this
// position. It reports whether others still wait.
func (l *Loader[M]) CatchUp(now time.Time, read int64) (waiting bool) {
	for len(l.scheduled) > 0 && l.scheduled[0].after <= read {
		if e := l.scheduled[0].entry; !e.Expired && (!l.sated(now, e.Item.Lane) || !l.lines.parkAlone(e)) {
			l.lines.Admit(e)
		}
		l.scheduled[0], l.scheduled = scheduled[M]{}, l.scheduled[1:]
	}
	return len(l.scheduled) > 0
}

// TakeKeys returns the keys whose lines to load, if any, and how many rows of each.
func (l *Loader[M]) TakeKeys() (keys []string, depth int) {
	n := min(len(l.resumable), LoadRows/4)
	if n == 0 || l.busy() >= busyForLines {
		return nil, 0
	}
	keys, l.resumable = l.resumable[:n], l.resumable[n:]
	return keys, LoadRows / n
}

// AddLines takes the rows that TakeKeys asked for, each key's in order.
func (l *Loader[M]) AddLines(now time.Time, keys []string, depth int, rows []Row[M]) error {
	// cut holds the keys that have left rows behind, with the lane of the first.
	cut := map[string]*lanes.Lane[*window.Entry[M]]{}
	for _, row := range rows {
		k := l.lines.held[row.Key]
		switch {
		case k == nil:
			return fmt.Errorf("the parked event at position %d came back under a key that was not asked for", row.Position)
		case cut[row.Key] != nil:
		case l.takes(now, k, l.lines.Queue.Lane(row.Lane)):
			l.enqueue(l.entry(row))
		default:
			cut[row.Key] = l.lines.Queue.Lane(row.Lane)
		}
	}
	for _, key := range keys {
		if k := l.lines.held[key]; k != nil {
			l.loaded(now, key, k, cut[key] == nil && k.active < depth, cut[key])
		}
	}
	l.Wake(now)
	return nil
}

// takes reports whether a key that is being loaded takes another row, of this lane.
func (l *Loader[M]) takes(now time.Time, k *line[M], lane *lanes.Lane[*window.Entry[M]]) bool {
	switch {
	case k.active == 0:
		return !l.sated(now, lane)
	case lane.Blocked():
		return false
	case len(l.lines.Journal.busy) <= l.BusyForAll || k.active < slowRows:
		return true
	}
	return now.Sub(k.loadedAt) < quickLine && k.active < 8*k.loaded
}

// loaded follows the load of a key, which brought all its stored rows or stopped at one of a lane.
func (l *Loader[M]) loaded(now time.Time, key string, k *line[M], all bool, lane *lanes.Lane[*window.Entry[M]]) {
	if k.backlog != nil {
		k.backlog.waking--
	}
	k.backlog, k.loaded, k.loadedAt = nil, k.active, now
	switch {
	case all && k.resuming:
		// With its whole line in the queue, a key is like any other.
		delete(l.lines.held, key)
		for _, e := range k.waiting {
			l.lines.enqueue(e)
		}
	case k.active > 0:
	case lane != nil:
		l.lines.stopWaiting(k)
		l.lines.sleep(key, lane)
	default:
		l.lines.resume(key) // Rows were parked while these were on their way.
	}
}

// entry marks a row as busy, and returns its entry.
func (l *Loader[M]) entry(row Row[M]) *window.Entry[M] {
	l.lines.Journal.busy[row.Position] = struct{}{}
	e := &window.Entry[M]{
		Position: row.Position, Key: row.Key, Line: row.Line, Unordered: row.Unordered,
		Size: int32(row.Size), Attempts: int32(row.Attempts), Parked: true, Requeued: true,
	}
	e.Item.Lane, e.Item.History = l.lines.Queue.Lane(row.Lane), history(row.Parked)
	l.lines.ExpireAt(e, row.ExpiresAt)
	// No eviction reaches these, so few get their messages.
	if w := l.lines.window; row.Message != nil && len(l.lines.Journal.busy) <= l.BusyForAll && !e.Item.Lane.Blocked() && w.Spacious() {
		w.Load(e, row.Message)
	}
	return e
}

func history(row outboxdb.Parked) lanes.History {
	switch row.Code {
	case "":
		return lanes.Untried
	case failure.CodeTimeout:
		return lanes.TimedOut
	}
	return lanes.Failed
}

// enqueue lets a row that has a place in its line be sent.
func (l *Loader[M]) enqueue(e *window.Entry[M]) {
	if k := l.lines.held[e.Key]; k != nil {
		k.active++
	}
	l.lines.enqueue(e)
}
