package relay

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
	"github.com/postern/postern/internal/wake"
)

// Most gaps fill by themselves, so their suspects are listed only this often, or
// once there are this many gaps. Bulk reads that overlap bear more.
const (
	listEvery    = 250 * time.Millisecond
	listAbove    = 128
	overlapBelow = 8 * listAbove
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
	// Over a slow link the next poll is always due, so run never waits for these.
	select {
	case <-r.in.poll:
		r.hurry()
	case <-r.enqueued:
		r.pace.heard(time.Now())
	case <-r.in.room:
		r.idleSince = time.Time{}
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

// read makes one pass for a group, which is sorted by position. Through a backlog it
// makes more, each begun as soon as the one before has found its page. So the snapshots
// are in the pages' order, and the server sends one page while another is decoded.
func (r *reader[M]) read(ctx context.Context, group []*feed[M]) error {
	current := r.newReading(group, nil)
	if current.pass.Bulk == 0 {
		current.run(ctx)
		_, err := r.take(ctx, current)
		return err
	}
	go current.run(ctx)
	// Other routes wait for two pages, and the reader's other duties a little longer.
	until := current.began.Add(listEvery)
	for first := true; ; first = false {
		var next *reading[M]
		if current.unfinished() && (first || len(r.held()) == len(group) && time.Now().Before(until)) && r.mayOverlap(group) {
			next = r.newReading(group, current)
			go next.run(ctx)
		}
		<-current.done
		taken, err := r.take(ctx, current)
		if next == nil {
			return err
		}
		if !taken || err != nil {
			<-next.done // It began from a page that does not count.
			return err
		}
		current = next
	}
}

// mayOverlap reports whether a group can use a page beyond the one on its way. Suspects
// are listed only while no read is, so too many gaps must stop it.
func (r *reader[M]) mayOverlap(group []*feed[M]) bool {
	return !slices.ContainsFunc(group, func(f *feed[M]) bool { return f.bulk == 0 || !f.wantsPage() || f.unlisted > overlapBelow })
}

// take gives the routes their rows of a finished read, and reports whether all accepted them.
func (r *reader[M]) take(ctx context.Context, g *reading[M]) (taken bool, _ error) {
	if outboxdb.Stale(g.err) {
		for _, f := range g.group {
			f.cancel(g.err)
		}
		return false, nil
	} else if g.err != nil {
		return false, g.err
	}
	now, bulk, taken := time.Now(), g.nextBulk(), true
	for i, f := range g.group {
		accepted, err := f.deliver(ctx, g.page, g.newest, g.rows[i])
		if taken = taken && accepted; err != nil {
			f.cancel(err)
			continue
		}
		if n := len(g.rows[i]); n > 0 {
			r.pace.saw(now, n)
		}
		f.behind, f.bulk, f.readAt = g.page.Through != cursor.End || !accepted, bulk, g.began
		f.recycle(g.rows[i])
	}
	if len(g.page.Present) > 0 {
		return taken, nil
	}
	return taken, r.lull.begin(ctx, now, g.pass.High, g.page.Issued, r.pace.quiet())
}
