package relay

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/outboxdb"
)

const (
	// longTail is how many uncommitted positions at the log's end make a poll costly.
	longTail = 10_000
	// A lull is proved anew this often, since it cannot see the database go backwards.
	lullFor = 30 * time.Second
)

// lull spares polls the walk over a long tail of uncommitted rows. No row up to the
// tail's end can appear until one of its writers has ended, which is cheap to ask. A lull
// only skips reads, and moves no cursor.
type lull[M any] struct {
	db      *outboxdb.DB
	through int64
	writers []uint64
	until   time.Time
	// Each route must have read since this time.
	since time.Time
}

// begin follows a read from high. If that found nothing, issued is the tail's end.
func (l *lull[M]) begin(ctx context.Context, high, issued int64) (err error) {
	if issued-high < longTail || time.Now().Before(l.until) {
		return nil
	}
	if l.writers, err = l.db.Suspects(ctx); err == nil {
		l.through, l.since, l.until = issued, time.Now(), time.Now().Add(lullFor)
	}
	return err
}

// interrupt has each route read once more.
func (l *lull[M]) interrupt() { l.since = time.Now() }

// lasts reports whether a poll for the group would find nothing.
func (l *lull[M]) lasts(ctx context.Context, group []*feed[M]) (bool, error) {
	if time.Now().After(l.until) || slices.ContainsFunc(group, func(f *feed[M]) bool { return !f.readAt.After(l.since) }) {
		return false, nil
	}
	found, snapshot, err := l.db.Beyond(ctx, l.through)
	if err != nil || found || slices.ContainsFunc(l.writers, snapshot.Ended) {
		l.until = time.Time{}
		return false, err
	}
	return true, nil
}
