package inbox

import (
	"cmp"
	"maps"
	"time"

	"github.com/postern/postern/core"
)

// A parked message costs more to handle than one from memory, so only the backlog of
// what is slow or failing is set aside, and not that of a consumer that is merely busy.
const (
	// patience is how long a message waits before it may be set aside. With room to spare,
	// what is unavailable gets longPatience, which bounds the wait of a source that sends
	// only a few messages ahead of their acknowledgements.
	patience, longPatience = time.Second, 5 * time.Second
	// crowd is how many messages may be all that a source sends ahead.
	crowd = 1000
	// longLine is how many messages of a slow key or lane are a backlog.
	longLine = 64

	// A key or lane is slow after slowCalls calls in a row of slowCall each. From
	// verySlowCall, parking adds nothing to speak of.
	slowCalls              = 8
	slowCall, verySlowCall = 5 * time.Millisecond, 100 * time.Millisecond

	// A call that takes longPatience, and so many times the usual, may hang.
	hangFactor = 10

	// An outage of everything, on longLine keys without a tenant or on manyLanes lanes,
	// is best left to the broker. What waits is set aside only once in wideOutageTurn, in
	// case something that works is behind it.
	manyLanes      = 8
	wideOutageTurn = 10 * time.Second
)

// pace is the latest slow calls of a key or a lane.
type pace struct {
	calls int
	last  time.Duration
}

func (p pace) slow() bool     { return p.calls >= slowCalls || p.verySlow() }
func (p pace) verySlow() bool { return p.calls >= 2 && p.last >= verySlowCall }

// paces is what review remembers.
type paces struct {
	lines map[string]pace
	lanes map[*lane]pace
	// usualCall is about the longest of the latest calls that succeeded, or zero before the first.
	usualCall time.Duration
	// calmAt is when no message could have been handled, and wideAt when a wide outage last had a turn.
	calmAt, wideAt time.Time
}

func newPaces() paces { return paces{lines: map[string]pace{}, lanes: map[*lane]pace{}} }

// note takes the time of a task's handler, if that has run.
func (p *paces) note(t *task) {
	switch l := t.item.Lane; {
	case t.took >= slowCall:
		p.lines[t.line], p.lanes[l] = pace{p.lines[t.line].calls + 1, t.took}, pace{p.lanes[l].calls + 1, t.took}
	case t.took > 0:
		delete(p.lines, t.line)
		delete(p.lanes, l)
	}
	t.took = 0
}

func (p *paces) noteCall(took time.Duration) {
	if took > 0 {
		p.usualCall = max(took, p.usualCall-p.usualCall/8)
	}
}

// tally sums up the tasks of a line or a lane.
type tally struct {
	// first is the oldest task, and oldest the oldest of the count that are not parked.
	first, oldest *task
	count         int
	// overdue has the workers that have been at it for longer than patience.
	overdue          []*worker
	parked, unwanted bool
}

func (y *tally) add(now time.Time, t *task) {
	if y.first == nil {
		y.first = t
	}
	if n := len(y.overdue); t.worker != nil && now.Sub(t.takenAt) >= patience && (n == 0 || y.overdue[n-1] != t.worker) {
		y.overdue = append(y.overdue, t.worker)
	}
	if t.polled != 0 {
		y.parked = true
		return
	}
	if y.count++; y.oldest == nil {
		y.oldest = t
	}
	y.unwanted = y.unwanted || t.unwanted() != nil
}

func tallyOf[K comparable](tallies map[K]*tally, key K) *tally {
	if tallies[key] == nil {
		tallies[key] = &tally{}
	}
	return tallies[key]
}

// review drops the messages that their sources have taken back, and sets aside the
// backlogs that hold up others. It runs a few times a second.
func (q *queue) review(now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.tidy(now)
	calm := q.paused || q.databaseErr != nil
	if calm {
		q.paces.calmAt = now
	}
	if t := q.all.oldest; t == nil || now.Sub(t.since) < patience && len(q.backlogs.lanes) == 0 {
		return
	}
	byLine, byLane := map[string]*tally{}, map[*lane]*tally{}
	for t := q.all.oldest; t != nil; t = t.newer {
		tallyOf(byLine, t.line).add(now, t)
		tallyOf(byLane, t.item.Lane).add(now, t)
	}
	if !calm {
		q.relieve(now, byLine, byLane)
		q.breakUpHanging(now, byLine)
	}
	for line, y := range byLine {
		if !y.unwanted {
			continue
		}
		for _, t := range q.sift(line, (*task).dropped) {
			q.forget(t)
		}
		if b := q.backlogs.byLine[line]; b != nil {
			q.dropUnwanted(b)
		}
	}
	q.judge(now)
	q.work.Signal()
}

// tidy forgets the keys and lanes that have nothing left.
func (q *queue) tidy(now time.Time) {
	s := &q.backlogs
	for _, b := range s.byLine {
		s.release(now, b)
	}
	maps.DeleteFunc(s.lanes, func(_ *lane, d *diversion) bool {
		d.pass = true
		return now.After(d.until)
	})
	maps.DeleteFunc(q.paces.lines, func(line string, _ pace) bool {
		_, known := q.scheduler.Taken(line)
		return !known
	})
	maps.DeleteFunc(q.paces.lanes, func(l *lane, _ pace) bool { return l.Len() == 0 && s.lanes[l] == nil })
	q.scheduler.Sweep(now, func(l *lane) bool { return s.lanes[l] != nil })
}

// relieve decides what is set aside.
func (q *queue) relieve(now time.Time, byLine map[string]*tally, byLane map[*lane]*tally) {
	waited := func(t *task, d time.Duration) bool {
		return t != nil && now.Sub(t.since) >= d && now.Sub(q.paces.calmAt) >= d
	}
	wide, since := q.wideOutage(byLine, byLane)
	if wide {
		if clear(q.backlogs.lanes); now.Sub(since) < wideOutageTurn || now.Sub(q.paces.wideAt) < wideOutageTurn {
			return
		}
		q.paces.wideAt = now
	}
	failingPatience := longPatience
	if q.room != nil || q.tasks >= crowd {
		failingPatience = patience
	}

	aside := map[*lane]bool{}
	for l, y := range byLane {
		p := q.paces.lanes[l]
		verySlow := p.verySlow() || 2*len(y.overdue) >= q.workers
		slow := l.Tenant != "" && (p.slow() || verySlow) || verySlow && q.scheduler.Lanes() > 1
		aside[l] = l.Blocked() && waited(y.oldest, failingPatience) ||
			slow && y.count >= longLine && 4*y.count >= q.tasks && waited(y.oldest, patience)
		stays := q.backlogs.lanes[l] != nil && (l.Blocked() || slow) && l.Len() > q.workers
		if !wide && (aside[l] && y.count >= longLine || stays) {
			q.backlogs.lanes[l] = &diversion{until: now.Add(2 * patience), pass: true}
		}
	}

	var stuck []*worker
	behindStuck := 0
	for line, y := range byLine {
		if y.first.unkeyed {
			continue
		}
		p := q.paces.lines[line]
		taken, _ := q.scheduler.Taken(line)
		b := q.backlogs.byLine[line]
		slow := p.verySlow() || len(y.overdue) > 0 || p.slow() && q.idle > 0
		switch t := y.first; {
		case b != nil && len(b.tasks) > 0: // A worker may have some of them.
		case taken == 0 && t.unavailable != nil && waited(t, failingPatience):
			t.failure = cmp.Or(t.failure, decide(q.retry, core.Failure(*t.unavailable), t.attempts))
			q.setAside(now, line, !wide && y.count >= worthHolding)
		case y.oldest != nil && aside[y.oldest.item.Lane]:
			q.setAside(now, line, false)
		case waited(y.oldest, patience) && (y.parked || slow && (y.count >= longLine || q.room != nil && y.count >= worthHolding)):
			q.setAside(now, line, !wide)
		}
		if q.backlogs.byLine[line] != nil && !q.due.resuming[line] && len(y.overdue) > 0 {
			stuck, behindStuck = append(stuck, y.overdue...), behindStuck+y.count-1
		}
	}
	// A line cannot be parked behind a message that has no row, and a message cannot be
	// given one while it is handled. So it starts again, from the database.
	if behindStuck >= crowd || q.room != nil && 2*behindStuck >= q.tasks {
		for _, w := range stuck {
			w.interrupt()
		}
	}
}

// breakUpHanging cancels the calls that may hang, where their batch has several keys.
// Otherwise all of those would wait for the timeout.
func (q *queue) breakUpHanging(now time.Time, byLine map[string]*tally) {
	if q.paces.usualCall == 0 {
		return
	}
	since, lines := now.Add(-max(longPatience, hangFactor*q.paces.usualCall)), map[*worker]int{}
	for _, y := range byLine {
		for _, w := range y.overdue {
			if lines[w]++; lines[w] == 2 && w.inCallSince(since) {
				w.interrupt()
			}
		}
	}
}

// wideOutage reports whether everything seems to be out, and since when.
func (q *queue) wideOutage(byLine map[string]*tally, byLane map[*lane]*tally) (bool, time.Time) {
	reason, since := q.scheduler.Outage()
	if reason == "" || len(byLine) < longLine {
		return false, since
	}
	out := 0
	for l := range byLane {
		if !l.Blocked() {
			continue
		}
		if out++; l.Tenant == "" || out == manyLanes {
			return true, since
		}
	}
	return false, since
}
