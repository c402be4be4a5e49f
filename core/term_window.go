package core

import (
	"strings"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/outboxdb"
)

const (
	// readAhead is enough to keep a fast transport busy.
	readAhead = 12 << 20
	// A window that stays full for shedAfter while the transport has room is
	// clogged by a few keys. Past keyDepth, they then keep only their positions.
	shedAfter = 50 * time.Millisecond
	keyDepth  = 16
	// outageEntries is how far a route that cannot send looks for keys to probe with.
	outageEntries = 20_000
)

// window is what a term holds of the log, and what that costs.
type window struct {
	// open lists the entries from the log, until a checkpoint finds them settled.
	open       []*entry
	settled    int   // how many of them are
	maxSettled int64 // the highest position that ever was
	ahead      int64 // bytes read and not yet sent, apart from what was shed
	charged    int64 // bytes counted in the instance's budget
	fullSince  time.Time
}

// wantsPage reports whether the window has room, making some if it should.
func (t *term) wantsPage(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil || !t.stopBy.IsZero() {
		return false
	}
	if !t.hasRoom() {
		if t.fullSince.IsZero() {
			t.fullSince = now
		}
		if t.settled > 0 && !t.in.budget.allows(t.charged) {
			t.note(true)
		}
		if now.Sub(t.fullSince) < shedAfter || t.stalled() || len(t.flights) == t.route.traits.Concurrency {
			return false
		}
		t.shed(keyDepth)
		if !t.hasRoom() {
			t.fullSince = now.Add(time.Duration(len(t.open)) * time.Microsecond) // Shedding takes time.
			return false
		}
	}
	t.fullSince = time.Time{}
	return true
}

func (t *term) stalled() bool { return t.paused || t.outage.on() }

// crowded reports whether the window holds all that a stalled route may.
func (t *term) crowded() bool {
	return len(t.open) >= outageEntries || !t.in.budget.guarantees(t.charged)
}

func (t *term) hasRoom() bool {
	if t.stalled() && t.crowded() {
		return false
	}
	return t.ahead < min(readAhead, t.in.budget.limit/4) && t.in.budget.allows(t.charged) && len(t.changes) < 2*changesPerCheckpoint
}

// receive takes in a page, unless the cursor refuses it.
func (t *term) receive(page cursor.Page, newest outboxdb.Anchor, rows []arrival) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed || !t.cursor.Accepts(page.Snapshot) {
		return false
	}
	for i, a := range rows {
		if !t.cursor.Wants(a.position) {
			continue
		}
		t.open = append(t.open, a.entry)
		t.ahead += int64(a.weight)
		if !a.delayedUntil.IsZero() {
			t.park(a.entry, outboxdb.Park{Status: outboxdb.Scheduled, Until: a.delayedUntil})
			continue
		}
		if i%64 == 0 {
			t.account()
		}
		if t.stalled() || !t.in.budget.allows(t.charged) {
			a.key = strings.Clone(a.key)
			t.unload(a.entry)
		}
		t.admit(a.entry)
	}
	t.cursor.Advance(page)
	if newest.Position > t.anchor.Position {
		t.anchor = newest
	}
	t.admitDue(page.Through == cursor.End)
	t.account()
	t.dispatch()
	return true
}

// shed drops the messages that have more than depth others before them in their line.
func (t *term) shed(depth int) {
	type count struct {
		key string // a copy that pins no message's text
		n   int
	}
	counts := map[string]*count{}
	for _, e := range t.open {
		if e.gone || e.flying || e.key == "" && depth > 0 {
			continue
		}
		c := counts[e.key]
		if c == nil {
			c = &count{key: strings.Clone(e.key)}
			counts[e.key] = c
		}
		if c.n++; c.n > depth {
			e.key = c.key
			t.unload(e)
		}
	}
	t.account()
}

func (t *term) unload(e *entry) {
	t.ahead -= int64(e.weight)
	e.message, e.weight = nil, 0
}

// settle lets the cursor pass an entry from the log.
func (t *term) settle(e *entry) {
	e.settled, e.key = true, ""
	t.settled++
	t.maxSettled = max(t.maxSettled, e.position)
}

// account brings the budget up to date, and tells the reader of new room.
func (t *term) account() {
	size := t.ahead + int64(len(t.open))*entryBytes
	if t.closed {
		size = 0
	}
	t.in.budget.window.Add(size - t.charged)
	t.charged = size
	if !t.fullSince.IsZero() && t.hasRoom() {
		t.in.reader.room.Send()
	}
}
