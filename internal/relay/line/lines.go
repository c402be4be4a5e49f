// Package line keeps each key's events in order while some of them are parked.
//
// A key's FAILED, DEAD and HELD rows form a numbered line in the database, and its
// new events join the end. [Lines] decides where each event goes, its [Journal] holds
// the changes until a checkpoint stores them, and a [Loader] brings rows back. The
// backlog of a slow key or lane is set aside in the same lines. Nothing here has a
// clock, lock or goroutine.
package line

import (
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// Lines is one route's waiting events.
type Lines[M any] struct {
	// Queue holds the entries that may be sent. Whoever takes one ends it with
	// Acknowledge or Park, or returns it to the queue.
	Queue   *lanes.Scheduler[*window.Entry[M]]
	Journal Journal[M]

	window *window.Window[M]
	// held holds the keys whose new events may not be sent yet.
	held map[string]*line[M]
	last int64 // the highest place given out in any line
	// backlogs holds the lanes that have keys set aside.
	backlogs map[*lanes.Lane[*window.Entry[M]]]*backlog[M]
	maxKeys  int
	// failed holds the first positions of each lane that wait for a retry.
	failed map[lanes.ID][]int64
	expiry expiry[M]
}

// line is a key with FAILED, DEAD or HELD rows.
type line[M any] struct {
	// resuming means that its blocker has gone, and its HELD rows are being sent.
	// New events then wait in memory: parking them too would keep a busy key
	// parked for ever.
	resuming bool
	waiting  []*window.Entry[M]
	// active counts its parked rows in the queue or in flight.
	active int
	// loaded is how many rows came back last time, at loadedAt.
	loaded   int
	loadedAt time.Time
	// backlog is its lane's from when the key is woken until it is loaded.
	backlog *backlog[M]
}

// New returns the lines of a route as they are stored.
func New[M any](w *window.Window[M], queue *lanes.Scheduler[*window.Entry[M]], stored outboxdb.State, maxKeys int) *Lines[M] {
	l := &Lines[M]{
		Queue: queue, window: w, held: map[string]*line[M]{}, last: stored.LastLine,
		backlogs: map[*lanes.Lane[*window.Entry[M]]]*backlog[M]{}, maxKeys: maxKeys, failed: map[lanes.ID][]int64{},
		expiry: expiry[M]{of: map[*window.Entry[M]]*deadline[M]{}},
	}
	queue.Name = func(e *window.Entry[M]) string { return "\x00" + strconv.FormatInt(e.Position, 10) }
	l.Journal = Journal[M]{window: w, busy: map[int64]struct{}{}}
	for _, key := range slices.Concat(stored.Blocked, stored.Freed) {
		l.held[key] = &line[M]{}
	}
	return l
}

// Last returns the highest place given out in any line.
func (l *Lines[M]) Last() int64 { return l.last }

// Admit puts an entry at the back of its key's line.
func (l *Lines[M]) Admit(e *window.Entry[M]) {
	switch k := l.held[e.Key]; {
	case k == nil:
		if !l.joinBacklog(e) {
			l.enqueue(e)
		}
	case k.resuming:
		k.waiting = append(k.waiting, e)
	default:
		l.hold(e)
	}
}

// Delay parks a new entry whose time has not come. It holds nothing.
func (l *Lines[M]) Delay(e *window.Entry[M], until time.Time) {
	l.park(e, outboxdb.Park{Status: outboxdb.Scheduled, Until: until})
}

// Acknowledge ends a taken entry that the destination has accepted.
func (l *Lines[M]) Acknowledge(e *window.Entry[M]) {
	l.Queue.Done(&e.Item)
	l.release(e)
	if !e.Parked {
		l.window.Settle(e)
		return
	}
	l.noteFailed(e, false)
	l.Journal.record(change[M]{entry: e})
	l.leave(e)
}

// Park takes a taken entry out of memory, and with a FAILED or DEAD one all that
// wait behind it.
func (l *Lines[M]) Park(e *window.Entry[M], p outboxdb.Park) {
	l.Queue.Done(&e.Item)
	l.noteFailed(e, p.Status == outboxdb.Failed)
	p.Aside = p.Aside || e.Unordered
	l.park(e, p)
}

func (l *Lines[M]) enqueue(e *window.Entry[M]) {
	if !e.Expired {
		e.Item.Value = e
		l.Queue.Push(e.Key, &e.Item)
	}
}

func (l *Lines[M]) park(e *window.Entry[M], p outboxdb.Park) {
	l.release(e)
	p.Position = e.Position
	p.Aside = p.Aside || p.Status == outboxdb.Scheduled
	if !p.Aside {
		l.place(e, &p)
	}
	l.Journal.record(change[M]{entry: e, park: p})
	switch {
	case p.Aside:
		l.leave(e)
	case p.Status != outboxdb.Held:
		l.block(e.Key)
	}
}

// place gives a row its entry's place in line, or the next.
func (l *Lines[M]) place(e *window.Entry[M], p *outboxdb.Park) {
	if p.Line = e.Line; p.Line == 0 {
		l.last++
		p.Line = l.last
	}
	if e.Unordered {
		p.Key = e.Key
	}
}

func (l *Lines[M]) block(key string) {
	var waiting []*window.Entry[M]
	if k := l.held[key]; k != nil {
		waiting = k.waiting
	}
	l.held[key] = &line[M]{}
	for _, e := range append(l.Queue.Drain(key), waiting...) {
		l.hold(e)
	}
}

func (l *Lines[M]) hold(e *window.Entry[M]) {
	if e.Expired {
		return
	}
	if e.Line == 0 {
		l.park(e, outboxdb.Park{Status: outboxdb.Held, Attempts: int(e.Attempts)})
		return
	}
	// Its row already says so.
	l.release(e)
	l.Journal.drop(e)
}

// leave notes that a parked row no longer holds its key.
func (l *Lines[M]) leave(e *window.Entry[M]) {
	k := l.held[e.Key]
	if k == nil || e.Line == 0 {
		return
	}
	if k.active--; k.active == 0 {
		l.resume(e.Key)
	}
}

// resume asks for a key's next HELD rows, once the changes so far are stored.
func (l *Lines[M]) resume(key string) {
	// With no line, its rows were parked by someone else.
	if l.held[key] == nil {
		l.held[key] = &line[M]{}
	}
	l.held[key].resuming = true
	l.Journal.record(change[M]{resume: key})
}
