package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/wake"
)

const (
	// The pause between polls is a quarter of the time since the last sign of life.
	fastestPoll = time.Millisecond
	slowestPoll = 220 * time.Millisecond
	// Under a steady flow each row found adds rowPause, up to busyPoll: larger
	// reads take less from the writers.
	rowPause = 200 * time.Microsecond
	busyPoll = 4 * time.Millisecond

	// Most gaps fill by themselves, so suspects are listed only this often, or
	// once there are this many gaps.
	listEvery = 250 * time.Millisecond
	listAbove = 128
)

var errWentBack = errors.New("the database's transaction ids have gone backwards")

// reader makes every read of the log for one instance. It alone changes the
// terms' cursors and anchors, so it reads them without their locks.
type reader struct {
	in       *instance
	enqueued wake.Signal // something is about to commit
	room     wake.Signal // a term can take a page

	mu    sync.Mutex
	terms []*term // replaced, never changed in place

	active, polled, listed time.Time
	found                  int // rows in the last poll
}

// readState is the reader's own note on a term.
type readState struct {
	behind bool // its last page did not reach the log's end
	bulk   bool // and was worth reading in bulk
	at     time.Time
	xmax   uint64
}

func newReader(in *instance) *reader {
	return &reader{in: in, enqueued: wake.New(), room: wake.New()}
}

func (r *reader) add(t *term) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.terms = append(slices.Clone(r.terms), t)
	r.in.budget.routes.Store(int64(len(r.terms)))
	r.room.Send()
}

func (r *reader) remove(t *term) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.terms = slices.DeleteFunc(slices.Clone(r.terms), func(other *term) bool { return other == t })
	r.in.budget.routes.Store(int64(len(r.terms)))
}

func (r *reader) run(ctx context.Context) {
	defer wake.Listen(r.enqueued)()
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		pause, err := r.turn(ctx)
		if r.in.health.report(ctx, taskRead, err); err != nil {
			sleep(ctx, surveyEvery)
			continue
		}
		if pause <= 0 {
			continue
		}
		enqueued := r.enqueued
		if pause <= busyPoll {
			enqueued = nil // Waking for each enqueue would cost more than it gains.
		}
		timer.Reset(pause)
		select {
		case <-enqueued:
			r.active = time.Now()
		case <-r.room:
		case <-timer.C:
		case <-ctx.Done():
		}
	}
}

// turn polls for the routes that have caught up, if it is time, and reads one page
// for those that have not. It returns how long there is nothing more to do.
func (r *reader) turn(ctx context.Context) (time.Duration, error) {
	select {
	case <-r.enqueued:
		r.active = time.Now()
	default:
	}
	r.mu.Lock()
	terms := r.terms
	r.mu.Unlock()
	now := time.Now()
	hungry := slices.DeleteFunc(slices.Clone(terms), func(t *term) bool { return !t.wantsPage(now) })
	if err := r.listSuspects(ctx, hungry); err != nil {
		return 0, err
	}

	poll := !now.Before(r.nextPoll())
	if poll {
		r.polled, r.found = now, 0
	}
	var lagging []*term
	for _, group := range neighbours(hungry) {
		if slices.ContainsFunc(group, func(t *term) bool { return t.read.behind }) {
			if lagging == nil || group[0].read.at.Before(lagging[0].read.at) {
				lagging = group
			}
		} else if poll {
			if err := r.read(ctx, group); err != nil {
				return 0, err
			}
		}
	}
	if lagging != nil {
		return 0, r.read(ctx, lagging)
	}
	if slices.ContainsFunc(hungry, func(t *term) bool { return t.read.behind }) {
		return 0, nil
	}
	pause := time.Until(r.nextPoll())
	if len(hungry) < len(terms) {
		pause = min(pause, shedAfter)
	}
	return pause, nil
}

func (r *reader) nextPoll() time.Time {
	busy := min(fastestPoll+time.Duration(r.found)*rowPause, busyPoll)
	return r.polled.Add(min(max(r.polled.Sub(r.active)/4, busy), slowestPoll))
}

// neighbours groups the terms that are close enough in the log to share a pass.
func neighbours(terms []*term) (groups [][]*term) {
	slices.SortFunc(terms, func(a, b *term) int { return cmp.Compare(a.cursor.High(), b.cursor.High()) })
	for len(terms) > 0 {
		n := 1
		for n < len(terms) && terms[n].cursor.High()-terms[0].cursor.High() <= outboxdb.PageRows {
			n++
		}
		groups, terms = append(groups, terms[:n]), terms[n:]
	}
	return groups
}

func (r *reader) listSuspects(ctx context.Context, terms []*term) error {
	most := 0
	for _, t := range terms {
		most = max(most, t.cursor.Unlisted())
	}
	if most == 0 || most <= listAbove && time.Since(r.listed) < listEvery {
		return nil
	}
	xids, err := r.in.db.Suspects(ctx)
	if err != nil {
		return err
	}
	r.listed = time.Now()
	for _, t := range terms {
		t.mu.Lock()
		t.cursor.Suspect(xids)
		t.mu.Unlock()
	}
	return nil
}

// routePage is the rows that a pass found for one route.
type routePage struct {
	name string
	rows []arrival
}

// read makes one pass for a group, which is sorted by position.
func (r *reader) read(ctx context.Context, group []*term) error {
	pass := outboxdb.Pass{High: group[0].cursor.High(), Bulk: group[0].read.bulk}
	arrivals := make(map[string]*routePage, len(group))
	for _, t := range group {
		pass.Gaps = t.cursor.Gaps(pass.Gaps)
		if !slices.Contains(pass.Anchors, t.anchor) {
			pass.Anchors = append(pass.Anchors, t.anchor)
		}
		p := &routePage{name: t.route.Name}
		for _, name := range t.route.names() {
			pass.Routes, arrivals[name] = append(pass.Routes, name), p
		}
	}
	pass.Gaps = cursor.Normalize(pass.Gaps, pass.High)
	count, size := 0, 0
	var stray error
	page, newest, err := r.in.db.Read(ctx, pass, func(row *outboxdb.Row) {
		count, size = count+1, size+min(row.Size, outboxdb.InlineBytes)+row.TextSize+messageBytes
		if p := arrivals[row.Route]; p != nil {
			p.rows = append(p.rows, newArrival(row, p.name, size < r.in.budget.page()))
		} else {
			stray = fmt.Errorf("the event at position %d came back under the route %+q, which was not asked for", row.Position, row.Route)
		}
	})
	err = cmp.Or(err, stray)
	if outboxdb.Stale(err) {
		for _, t := range group {
			t.cancel(err)
		}
		return nil
	} else if err != nil {
		return err
	}
	now, behind := time.Now(), page.Through != cursor.End
	bulk := behind && count > outboxdb.PageRows/2 && size/count*outboxdb.BulkRows < r.in.budget.page()
	for _, t := range group {
		if page.Snapshot.Xmax < t.read.xmax {
			t.cancel(errWentBack) // Its suspects would never be seen to end.
			continue
		}
		rows := arrivals[t.route.Name].rows
		rows = slices.DeleteFunc(rows, func(a arrival) bool { return a.position > page.Through })
		slices.SortFunc(rows, func(a, b arrival) int { return cmp.Compare(a.position, b.position) })
		if rows, err = t.adopt(ctx, rows); err != nil {
			t.cancel(err)
			continue
		}
		if len(rows) > 0 {
			r.active, r.found = now, r.found+len(rows)
		}
		accepted := t.receive(page, newest, rows)
		t.read = readState{behind: behind || !accepted, bulk: bulk, at: now, xmax: page.Snapshot.Xmax}
	}
	return nil
}
