package relay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/wake"
)

// adoptAgainAfter is how often a route asks about the timers that it left for an open cancel or move.
const adoptAgainAfter = 2 * time.Second

var errWentBack = errors.New("the database's transaction ids have gone backwards")

// feed is what the reader knows of one route.
type feed[M any] struct {
	*worker[M]
	// These are copied from its cursor at each turn.
	high     int64
	unlisted int

	behind bool      // its last page did not reach the log's end
	bulk   int       // how many positions to read next, if that is worth doing in bulk
	readAt time.Time // when that read began
	xmax   uint64
	spare  []arrival[M]
}

func (f *feed[M]) wantsPage() (wants bool) {
	f.update(func(now time.Time, s *state[M]) {
		if wants = f.ctx.Err() == nil && !s.stopping() && s.wantsPage(now); wants {
			f.high, f.unlisted = s.cursor.High(), s.cursor.Unlisted()
		}
	})
	return wants
}

// spareRows returns an empty list for a page's rows.
func (f *feed[M]) spareRows() (rows []arrival[M]) {
	rows, f.spare = f.spare, nil
	return rows
}

// recycle keeps a page's list if the route is far behind, and so fills another at once.
func (f *feed[M]) recycle(rows []arrival[M]) {
	if f.spare = nil; f.bulk > 0 {
		clear(rows)
		f.spare = rows[:0]
	}
}

// deliver gives the route its page, and reports whether its cursor accepted it.
func (f *feed[M]) deliver(ctx context.Context, page cursor.Page, newest outboxdb.Anchor, rows []arrival[M]) (accepted bool, err error) {
	if page.Snapshot.Xmax < f.xmax {
		return false, errWentBack // Its suspects would never be seen to end.
	}
	f.xmax = page.Snapshot.Xmax
	rows = slices.DeleteFunc(rows, func(a arrival[M]) bool { return a.Position > page.Through })
	slices.SortFunc(rows, func(a, b arrival[M]) int { return cmp.Compare(a.Position, b.Position) })
	if f.route.Formerly != "" {
		if rows, err = f.adopt(ctx, rows); err != nil {
			return false, err
		}
	}
	f.update(func(now time.Time, s *state[M]) { accepted = s.receive(now, page, newest, rows) })
	return accepted, nil
}

// adopt takes over the page's undelivered rows of the former name, and drops its others.
func (f *feed[M]) adopt(ctx context.Context, rows []arrival[M]) (_ []arrival[M], err error) {
	var positions []int64
	f.view(func(s *state[M]) {
		for _, a := range rows {
			if a.former && s.cursor.Wants(a.Position) {
				positions = append(positions, a.Position)
			}
		}
	})
	if len(positions) > 0 {
		var locked []int64
		if positions, locked, err = f.in.db.Adopt(ctx, f.route.Formerly, f.route.Name, positions); err != nil {
			return nil, err
		} else if len(locked) > 0 {
			go f.stopOnceUnlocked(locked)
		}
	}
	return slices.DeleteFunc(rows, func(a arrival[M]) bool {
		_, adopted := slices.BinarySearch(positions, a.Position)
		return a.former && !adopted
	}), nil
}

// stopOnceUnlocked hands the route over when one of the timers that adopt left behind is
// free, or if it cannot tell. The next holder reads them again.
func (f *feed[M]) stopOnceUnlocked(positions []int64) {
	for wake.Sleep(f.ctx, adoptAgainAfter) {
		if unlocked, err := f.in.db.AnyUnlocked(f.ctx, positions); unlocked || err != nil {
			f.stop()
			return
		}
	}
}
