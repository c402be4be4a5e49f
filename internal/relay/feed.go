package relay

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

var errWentBack = errors.New("the database's transaction ids have gone backwards")

// feed is what the reader knows of one route.
type feed[M any] struct {
	*worker[M]
	// These are copied from its cursor at each turn.
	high     int64
	unlisted int

	behind bool // its last page did not reach the log's end
	bulk   bool // and was worth reading in bulk
	readAt time.Time // when that read began
	xmax   uint64
	rows   []arrival[M] // of the page that is being read
}

func (f *feed[M]) wantsPage() (wants bool) {
	f.update(func(now time.Time, s *state[M]) {
		if wants = f.ctx.Err() == nil && !s.stopping() && s.wantsPage(now); wants {
			f.high, f.unlisted = s.cursor.High(), s.cursor.Unlisted()
		}
	})
	return wants
}

// add puts a row in the page. It keeps the message only if it may, and the row has it.
func (f *feed[M]) add(row *outboxdb.Row, keep bool) {
	a := arrival[M]{former: row.Route != f.route.Name}
	var message *M
	if row.AvailableAt.After(row.CreatedAt) {
		a.delayedUntil = row.AvailableAt
	} else if keep && row.Payload != nil {
		// The fetch meets any error again, and reports it.
		message, _ = f.in.Messages.Decode(row, Delivery{Route: f.route.Name, Attempt: 1})
	}
	a.origin = originOf(f.route, f.in.Messages, row, message)
	a.Entry = window.NewEntry(row.Position, row.Key, message, row.Size, row.TextSize)
	f.rows = append(f.rows, a)
}

// deliver gives the route its page, and reports whether its cursor accepted it.
func (f *feed[M]) deliver(ctx context.Context, page cursor.Page, newest outboxdb.Anchor) (accepted bool, err error) {
	if page.Snapshot.Xmax < f.xmax {
		return false, errWentBack // Its suspects would never be seen to end.
	}
	f.xmax = page.Snapshot.Xmax
	f.rows = slices.DeleteFunc(f.rows, func(a arrival[M]) bool { return a.Position > page.Through })
	slices.SortFunc(f.rows, func(a, b arrival[M]) int { return cmp.Compare(a.Position, b.Position) })
	if f.route.Formerly != "" {
		if err := f.adopt(ctx); err != nil {
			return false, err
		}
	}
	f.update(func(now time.Time, s *state[M]) { accepted = s.receive(now, page, newest, f.rows) })
	return accepted, nil
}

// adopt takes over the page's undelivered rows of the former name, and drops its others.
func (f *feed[M]) adopt(ctx context.Context) (err error) {
	var positions []int64
	f.view(func(s *state[M]) {
		for _, a := range f.rows {
			if a.former && s.cursor.Wants(a.Position) {
				positions = append(positions, a.Position)
			}
		}
	})
	if len(positions) > 0 {
		if positions, err = f.in.db.Adopt(ctx, f.route.Formerly, f.route.Name, positions); err != nil {
			return err
		}
	}
	f.rows = slices.DeleteFunc(f.rows, func(a arrival[M]) bool {
		_, adopted := slices.BinarySearch(positions, a.Position)
		return a.former && !adopted
	})
	return nil
}
