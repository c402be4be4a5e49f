package line

import (
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// unorderedLines is how many lines hold a lane's unordered backlog, and so how many of
// its events can be in flight at once.
const unorderedLines = 1024

// backlog is a lane's keys whose HELD rows wait for nothing but the lane's appetite.
type backlog[M any] struct {
	asleep []string
	waking int
	// line stands in for each sleeping key's, to save memory.
	line line[M]
}

// SetAside parks waiting entries as HELD, so that they leave memory. A key's line must be
// whole, so its other entries go too; those in flight are parked and stay in flight.
func (l *Lines[M]) SetAside(entries []*window.Entry[M], inFlight map[string][]*window.Entry[M]) {
	for _, e := range entries {
		switch {
		case len(l.held) >= l.maxKeys:
			return
		case e.Parked: // with an earlier entry of its key
		case !e.Unordered:
			l.setKeyAside(e.Key, e.Item.Lane, inFlight[e.Key])
		case l.Queue.Waits(&e.Item):
			if key := backlogKey(e); l.setKeyAside(key, e.Item.Lane, inFlight[key]) {
				l.Queue.Remove(&e.Item)
				e.Key = key
				l.hold(e)
			}
		}
	}
}

// setKeyAside reports whether the key's new events are now parked.
func (l *Lines[M]) setKeyAside(key string, lane *lanes.Lane[*window.Entry[M]], inFlight []*window.Entry[M]) bool {
	if k := l.held[key]; k != nil {
		l.stopWaiting(k)
		return true
	}
	if taken, _ := l.Queue.Taken(key); taken != len(inFlight) {
		return false // One awaits its verdict.
	}
	for _, e := range inFlight {
		if e.Line == 0 {
			p := outboxdb.Park{Position: e.Position, Status: outboxdb.Held, Attempts: int(e.Attempts)}
			l.place(e, &p)
			e.Line = p.Line
			l.Journal.record(change[M]{entry: e, park: p, stays: true})
		}
	}
	for _, e := range l.Queue.Drain(key) {
		l.hold(e)
	}
	if len(inFlight) == 0 {
		l.sleep(key, lane)
	} else {
		l.held[strings.Clone(key)] = &line[M]{active: len(inFlight)}
	}
	return true
}

// stopWaiting parks the events that wait in memory for a resuming key, and its later ones.
func (l *Lines[M]) stopWaiting(k *line[M]) {
	for _, e := range k.waiting {
		l.hold(e)
	}
	k.resuming, k.waiting = false, nil
}

// joinBacklog parks the entry of a key that has no line, if its lane has a backlog: it
// must not overtake that for ever.
func (l *Lines[M]) joinBacklog(e *window.Entry[M]) bool {
	if len(l.backlogs) == 0 {
		return false
	}
	b := l.backlogs[e.Item.Lane]
	return b != nil && len(b.asleep) > 0 && l.parkAlone(e)
}

// parkAlone sets aside an entry that is not in the queue, unless others of its key are.
func (l *Lines[M]) parkAlone(e *window.Entry[M]) bool {
	key := e.Key
	if key == "" {
		key = backlogKey(e)
	}
	if _, queued := l.Queue.Taken(key); queued && l.held[key] == nil || len(l.held) >= l.maxKeys {
		return false
	}
	l.setKeyAside(key, e.Item.Lane, nil)
	e.Key = key
	l.hold(e)
	return true
}

// backlogKey names the line that holds an unordered event while it is set aside.
func backlogKey[M any](e *window.Entry[M]) string {
	return "\x1f" + strconv.FormatInt(e.Position%unorderedLines, 10) + " " + e.Item.Lane.String()
}

// sleep leaves a key's HELD rows in the database until the lane has appetite for them.
func (l *Lines[M]) sleep(key string, lane *lanes.Lane[*window.Entry[M]]) {
	b := l.backlogs[lane]
	if b == nil {
		b = &backlog[M]{}
		l.backlogs[lane] = b
	}
	key = strings.Clone(key)
	l.held[key], b.asleep = &b.line, append(b.asleep, key)
}

// Draining reports whether a backlog is coming back about as fast as rows can be parked.
// Reading on would then only send the rest of the log through the parked rows too.
func (l *Lines[M]) Draining(now time.Time) bool {
	for lane := range l.backlogs {
		if lane.Appetite(now) > 3*LoadRows {
			return true
		}
	}
	return false
}

// wake resumes as many sleeping keys as their lanes have appetite for.
func (l *Lines[M]) wake(now time.Time) {
	for lane, b := range l.backlogs {
		n := min(len(b.asleep), min(lane.Appetite(now), LoadRows)-b.waking-l.Queue.Available(lane))
		for i := range n {
			l.held[b.asleep[i]] = &line[M]{backlog: b}
			l.resume(b.asleep[i])
		}
		if n > 0 {
			clear(b.asleep[:n])
			b.asleep, b.waking = b.asleep[n:], b.waking+n
		}
		if len(b.asleep) == 0 && b.waking == 0 {
			delete(l.backlogs, lane)
		}
	}
	l.Queue.Sweep(now, func(lane *lanes.Lane[*window.Entry[M]]) bool {
		return l.backlogs[lane] != nil || l.failed[lane.ID] != nil
	})
}
