package line

import (
	"time"

	"github.com/postern/postern/internal/outboxdb"
)

// rescanAfter bounds the wait of a row that has come to lie before the mark.
const rescanAfter = 2 * time.Second

// dueScan says when to look for due rows, and from where. Delivered rows stay in the index
// while an old snapshot is open, so most looks begin after the last row that came back.
type dueScan struct {
	// at is when a row may next be due; zero if none will.
	at   time.Time
	mark outboxdb.DueMark
	// wholeAt is when a look begins at the start again, and partial says that the last did not.
	wholeAt time.Time
	partial bool
	// unfinished says that the last look gave up at the mark, among rows that it could not have.
	unfinished bool
}

// rewind has a look begin at the start, at once or after an unfinished one.
func (d *dueScan) rewind(now time.Time) { d.at, d.wholeAt = now, now }

// goOn has the next look continue one that gave up at a mark. Were it to begin at the start,
// it might never get past the timers that an open transaction has locked.
func (d *dueScan) goOn(now time.Time, from outboxdb.DueMark) {
	d.at, d.mark, d.unfinished = now, from, true
}

// begin returns the mark for a look.
func (d *dueScan) begin(now time.Time) outboxdb.DueMark {
	if !now.Before(d.wholeAt) && !d.unfinished {
		d.mark = outboxdb.DueMark{}
	}
	d.partial, d.unfinished = d.mark != outboxdb.DueMark{}, false
	return d.mark
}

// end takes the time at which a look found that more will be due, or the zero time.
func (d *dueScan) end(now, next time.Time) {
	if d.at = next; !d.partial {
		d.wholeAt = now.Add(rescanAfter)
	} else if next.IsZero() || next.After(d.wholeAt) {
		d.at = d.wholeAt
	}
}
