package relay

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
)

const (
	// longTail is how many uncommitted positions at the log's end make a read costly.
	longTail = 10_000
	// A lull cannot see the database go backwards, or a row that was copied in with its
	// position. So a route still reads this often, or less behind a long tail.
	rereadAfter, rereadTailAfter = time.Second, 30 * time.Second
)

// logEnd is what a lull asks of [outboxdb.DB].
type logEnd interface {
	Issued(context.Context) (int64, cursor.Snapshot, error)
	Beyond(context.Context, int64) (bool, cursor.Snapshot, error)
	Suspects(context.Context) ([]uint64, error)
}

// lull lets a quiet log be polled often. No row can appear until another position is
// given out, or a writer of the earlier ones has ended, and asking that reads no table.
// A lull only skips reads, and moves no cursor.
type lull struct {
	db logEnd
	on bool
	// writers may own positions up to through, at the log's end or in gaps.
	through int64
	writers []uint64
	long    bool // the tail is
	// Each route must have read since this time.
	since time.Time
	// listed is when the writers were, and passed when positions above through were first seen.
	listed, passed time.Time
}

// begin follows a read from high that found nothing, though positions up to issued had
// been given out. It is worth a list of the writers if the log is quiet, or its tail long.
func (l *lull) begin(ctx context.Context, now time.Time, high, issued int64, quiet bool) (err error) {
	long := issued-high >= longTail
	if l.on || !long && (!quiet || now.Sub(l.listed) < listEvery) {
		return nil
	}
	if l.writers, err = l.db.Suspects(ctx); err == nil {
		l.on, l.long, l.through = true, long, issued
		l.since, l.listed, l.passed = now, now, time.Time{}
	}
	return err
}

// interrupt has each route read once more.
func (l *lull) interrupt(now time.Time) { l.since = now }

// covers reports whether a route whose last read began at the given time may skip the next.
func (l *lull) covers(now, readAt time.Time) bool {
	limit := rereadAfter
	if l.long {
		limit = rereadTailAfter
	}
	return l.on && readAt.After(l.since) && now.Sub(readAt) < limit
}

// check ends the lull unless a read would still find nothing.
func (l *lull) check(ctx context.Context, now time.Time) (err error) {
	if l.on {
		l.on, err = l.lasts(ctx, now)
	}
	return err
}

func (l *lull) lasts(ctx context.Context, now time.Time) (bool, error) {
	issued, snapshot, err := l.db.Issued(ctx)
	if err != nil || issued < l.through || slices.ContainsFunc(l.writers, snapshot.Ended) {
		return false, err
	}
	if issued == l.through || !l.long {
		return issued == l.through, nil
	}
	// Before a read walks a long tail, it is worth looking beyond it.
	if l.passed.IsZero() {
		l.passed = now
	}
	// Most writers commit at once. One that does not joins the list, so that its rows
	// are not walked at each poll.
	through, writers := l.through, l.writers
	if now.Sub(l.passed) >= listEvery {
		if writers, err = l.db.Suspects(ctx); err != nil {
			return false, err
		}
		through, l.listed, l.passed = issued, now, time.Time{}
	}
	found, snapshot, err := l.db.Beyond(ctx, l.through)
	if err != nil || found || slices.ContainsFunc(l.writers, snapshot.Ended) {
		return false, err
	}
	l.through, l.writers = through, writers
	return true, nil
}
