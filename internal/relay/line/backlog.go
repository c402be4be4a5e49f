package line

import (
	"hash/fnv"
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// unorderedLines is how many lines hold a lane's unordered backlog, and so how many of
// its events can be in flight at once.
const unorderedLines = 1024

// exchangeEvery is how often a lane that sends only probes gets other events to try.
const exchangeEvery = 5 * time.Second

// backlog is a lane's keys whose HELD rows wait for nothing but the lane's appetite.
type backlog[M any] struct {
	asleep []string
	waking int
	// exchangeAt is the earliest time for the next exchange.
	exchangeAt time.Time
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
	for i, e := range l.Queue.Drain(key) {
		if i == 0 {
			lane = e.Item.Lane // The key waits for its first event's lane alone.
		}
		l.hold(e)
	}
	if len(inFlight) == 0 {
		l.sleep(key, lane)
	} else {
		l.held[key] = &line[M]{active: len(inFlight)}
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

// backlogKey names the line that holds an unordered event while it is set aside. It has
// a hash of the lane's name, which the database's encoding or index might not take whole.
func backlogKey[M any](e *window.Entry[M]) string {
	lane := fnv.New64a()
	_, _ = lane.Write([]byte(e.Item.Lane.String()))
	return "\x1f" + strconv.FormatInt(e.Position%unorderedLines, 10) + " " + strconv.FormatUint(lane.Sum64(), 16)
}

// sleep leaves a key's HELD rows in the database until the lane has appetite for them.
func (l *Lines[M]) sleep(key string, lane *lanes.Lane[*window.Entry[M]]) {
	b := l.backlogs[lane]
	if b == nil {
		b = &backlog[M]{}
		l.backlogs[lane] = b
	}
	l.held[key], b.asleep = &b.line, append(b.asleep, key)
}

// Draining reports whether every lane has a backlog, and one is coming back about as fast
// as rows can be parked. Reading on would then only park the rest of the log too.
func (l *Lines[M]) Draining(now time.Time) bool {
	if len(l.backlogs) < l.Queue.Lanes() {
		return false
	}
	for lane := range l.backlogs {
		if lane.Appetite(now) > 3*LoadRows {
			return true
		}
	}
	return false
}

// exchange sets aside the events that a blocked lane has tried. They may all be bad, and
// the lane would then never reopen. Since bad events come in runs, the keys that wake in
// their place are from anywhere in the backlog.
func (l *Lines[M]) exchange(now time.Time, lane *lanes.Lane[*window.Entry[M]], b *backlog[M]) {
	b.exchangeAt = now.Add(exchangeEvery)
	for i := range min(len(b.asleep), lane.Appetite(now)) {
		j := i + int(l.Queue.Rand(int64(len(b.asleep)-i)))
		b.asleep[i], b.asleep[j] = b.asleep[j], b.asleep[i]
	}
	for _, e := range slices.Collect(lane.Available) {
		switch k := l.held[e.Key]; {
		case e.Item.History == lanes.Untried || !l.Queue.Waits(&e.Item):
		case k != nil:
			behind := l.Queue.Drain(e.Key)[1:]
			l.park(e, outboxdb.Park{Status: outboxdb.Held, Attempts: int(e.Attempts)}) // Its row may be FAILED.
			for _, next := range behind {
				l.hold(next)
			}
			l.stopWaiting(k)
			l.sleep(e.Key, lane)
		case e.Key == "":
			if l.parkAlone(e) {
				l.Queue.Remove(&e.Item)
			}
		case len(l.held) < l.maxKeys:
			l.setKeyAside(e.Key, lane, nil)
		}
	}
}

// wake resumes as many sleeping keys as their lanes have appetite for.
func (l *Lines[M]) wake(now time.Time) {
	for lane, b := range l.backlogs {
		if lane.Blocked() && len(b.asleep) > 0 && !now.Before(b.exchangeAt) {
			l.exchange(now, lane, b)
		}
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
