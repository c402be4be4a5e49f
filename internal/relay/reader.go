package relay

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
	"github.com/postern/postern/internal/wake"
)

// Most gaps fill by themselves, so their suspects are listed only this often, or
// once there are this many gaps.
const (
	listEvery = 250 * time.Millisecond
	listAbove = 128
)

// reader makes every read of the log for one instance. It alone moves the routes'
// cursors.
type reader[M any] struct {
	in     *instance[M]
	pace   pace
	lull   lull
	listed time.Time
	// idleSince is the oldest of the routes' last reads, if they all wait only for new rows.
	idleSince time.Time
	// enqueued tells of an enqueue in this process, into whatever database.
	enqueued wake.Signal

	mu    sync.Mutex
	feeds []*feed[M] // replaced, never changed in place
}

// add has a route fed until remove is called.
func (r *reader[M]) add(w *worker[M]) (remove func()) {
	f := &feed[M]{worker: w, behind: true}
	change := func(edit func([]*feed[M]) []*feed[M]) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.feeds = edit(slices.Clone(r.feeds))
		r.in.budget.SetRoutes(len(r.feeds))
	}
	change(func(feeds []*feed[M]) []*feed[M] { return append(feeds, f) })
	r.in.room.Send()
	return func() {
		change(func(feeds []*feed[M]) []*feed[M] {
			return slices.DeleteFunc(feeds, func(other *feed[M]) bool { return other == f })
		})
	}
}

// held returns the feeds, which the caller must not change.
func (r *reader[M]) held() []*feed[M] {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.feeds
}

func (r *reader[M]) run(ctx context.Context) {
	defer wake.Listen(r.enqueued)()
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		pause, err := r.turn(ctx)
		if r.in.health.report(ctx, taskRead, err); err != nil {
			wake.Sleep(ctx, retryAfter)
			continue
		}
		if pause <= 0 {
			continue
		}
		enqueued := r.enqueued
		if pause <= busyPoll || !r.pace.listening() {
			enqueued = nil // Waking for each enqueue would cost more than it gains.
		}
		timer.Reset(pause)
		select {
		case <-enqueued:
			r.pace.heard(time.Now())
		case <-r.in.poll:
			r.hurry()
		case <-r.in.room:
			r.idleSince = time.Time{}
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// hurry has every route read soon.
func (r *reader[M]) hurry() {
	r.pace.saw(time.Now(), 0)
	r.lull.interrupt(time.Now())
}

// turn polls for the routes that have caught up, if it is time, and reads one page
// for those that have not. It returns how long there is nothing more to do.
func (r *reader[M]) turn(ctx context.Context) (time.Duration, error) {
	select {
	case <-r.in.poll:
		r.hurry()
	case <-r.enqueued:
		r.pace.heard(time.Now())
	default:
	}
	feeds, now := r.held(), time.Now()
	poll := r.pace.poll(now)
	if poll && len(feeds) > 0 {
		if err := r.lull.check(ctx, now); err != nil {
			return 0, err
		}
	}
	if r.lull.covers(now, r.idleSince) {
		return time.Until(r.pace.next()), nil // However many routes there are.
	}
	r.idleSince = time.Time{}
	hungry := slices.DeleteFunc(slices.Clone(feeds), func(f *feed[M]) bool { return !f.wantsPage() })
	if err := r.listSuspects(ctx, hungry); err != nil {
		return 0, err
	}

	isBehind := func(f *feed[M]) bool { return f.behind }
	mayFind := func(f *feed[M]) bool { return !r.lull.covers(now, f.readAt) }
	var lagging []*feed[M]
	for _, group := range neighbours(hungry) {
		if slices.ContainsFunc(group, isBehind) {
			if lagging == nil || group[0].readAt.Before(lagging[0].readAt) {
				lagging = group
			}
		} else if poll && slices.ContainsFunc(group, mayFind) {
			if err := r.read(ctx, group); err != nil {
				return 0, err
			}
		}
	}
	if lagging != nil {
		return 0, r.read(ctx, lagging)
	}
	if slices.ContainsFunc(hungry, isBehind) {
		return 0, nil
	}
	pause := time.Until(r.pace.next())
	if len(hungry) < len(feeds) {
		return min(pause, window.EvictAfter), nil
	}
	if len(feeds) > 0 && !slices.ContainsFunc(feeds, func(f *feed[M]) bool { return f.unlisted > 0 }) {
		r.idleSince = slices.MinFunc(feeds, func(a, b *feed[M]) int { return a.readAt.Compare(b.readAt) }).readAt
	}
	return pause, nil
}

// neighbours groups the routes that are close enough in the log to share a pass.
func neighbours[M any](feeds []*feed[M]) (groups [][]*feed[M]) {
	slices.SortFunc(feeds, func(a, b *feed[M]) int { return cmp.Compare(a.high, b.high) })
	for len(feeds) > 0 {
		n := 1
		for n < len(feeds) && feeds[n].high-feeds[0].high <= outboxdb.PageRows {
			n++
		}
		groups, feeds = append(groups, feeds[:n]), feeds[n:]
	}
	return groups
}

func (r *reader[M]) listSuspects(ctx context.Context, feeds []*feed[M]) error {
	most := 0
	for _, f := range feeds {
		most = max(most, f.unlisted)
	}
	if most == 0 || most <= listAbove && time.Since(r.listed) < listEvery {
		return nil
	}
	xids, err := r.in.db.Suspects(ctx)
	if err != nil {
		return err
	}
	r.listed = time.Now()
	r.lull.interrupt(r.listed)
	for _, f := range feeds {
		f.view(func(s *state[M]) { s.cursor.Suspect(xids) })
	}
	return nil
}

// read makes one pass for a group, which is sorted by position.
func (r *reader[M]) read(ctx context.Context, group []*feed[M]) error {
	pass := outboxdb.Pass{High: group[0].high, Bulk: group[0].bulk}
	byName := make(map[string]*feed[M], len(group))
	for _, f := range group {
		f.view(func(s *state[M]) {
			if pass.Gaps = s.cursor.Gaps(pass.Gaps); !slices.Contains(pass.Anchors, s.anchor) {
				pass.Anchors = append(pass.Anchors, s.anchor)
			}
		})
		// Both names in one pass keep a renamed route's events in one order.
		for _, name := range [...]string{f.route.Name, f.route.Formerly} {
			if name != "" {
				pass.Routes, byName[name] = append(pass.Routes, name), f
			}
		}
	}
	defer func() {
		for _, f := range group {
			// A route that is behind fills as large a page again at once.
			clear(f.rows)
			if f.rows = f.rows[:0]; !f.bulk {
				f.rows = nil
			}
		}
	}()
	pass.Gaps = cursor.Normalize(pass.Gaps, pass.High)
	began, count, size := time.Now(), 0, 0
	var stray error
	page, newest, err := r.in.db.Read(ctx, pass, func(row *outboxdb.Row) {
		count, size = count+1, size+min(row.Size, outboxdb.InlineBytes)+row.TextSize+window.MessageBytes
		if f := byName[row.Route]; f != nil {
			f.add(row, size < r.in.budget.Page())
		} else {
			stray = fmt.Errorf("the event at position %d came back under the route %+q, which was not asked for", row.Position, row.Route)
		}
	})
	if err = cmp.Or(err, stray); outboxdb.Stale(err) {
		for _, f := range group {
			f.cancel(err)
		}
		return nil
	} else if err != nil {
		return err
	}
	now, behind := time.Now(), page.Through != cursor.End
	bulk := behind && count > outboxdb.PageRows/2 && size/count*outboxdb.BulkRows < r.in.budget.Page()
	for _, f := range group {
		accepted, err := f.deliver(ctx, page, newest)
		if err != nil {
			f.cancel(err)
			continue
		}
		if len(f.rows) > 0 {
			r.pace.saw(now, len(f.rows))
		}
		f.behind, f.bulk, f.readAt = behind || !accepted, bulk, began
	}
	if len(page.Present) > 0 {
		return nil
	}
	return r.lull.begin(ctx, now, pass.High, page.Issued, r.pace.quiet())
}
