package inbox

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
)

// minDue is the least room that a lane has for parked messages in the queue.
const minDue = 256

// dueSet is the parked messages in the queue: those that are due, and runs of those that
// are HELD behind them. They take no room, since they are loaded only by a worker. What is
// here is only a guess at a line, which the database checks.
type dueSet struct {
	// limit is about the most that a poll brings, and run the most that share a transaction.
	limit, run int

	ids    map[int64]bool
	byLane map[lanes.ID]int
	byLine map[string]int
	// resuming has the lines whose first task is a parked message that has had a turn.
	resuming map[string]bool
	// more says that the last poll, or a line since, left some out.
	more bool
	// Since that poll, moved says that one has had an outcome, and asked that the next is on its way.
	moved, asked bool
}

func newDueSet(limit int) dueSet {
	return dueSet{limit: limit, ids: map[int64]bool{}, byLane: map[lanes.ID]int{}, byLine: map[string]int{}, resuming: map[string]bool{}}
}

func (d *dueSet) add(t *task) {
	d.ids[t.polled] = true
	d.byLane[t.item.Lane.ID]++
	d.byLine[t.line]++
}

// remove returns how many of the task's lane remain.
func (d *dueSet) remove(t *task) int {
	id := t.item.Lane.ID
	delete(d.ids, t.polled)
	if d.byLine[t.line]--; d.byLine[t.line] == 0 {
		delete(d.byLine, t.line)
	}
	if d.byLane[id]--; d.byLane[id] == 0 {
		delete(d.byLane, id)
	}
	return d.byLane[id]
}

// low is how few of a lane call for another poll.
func (d *dueSet) low() int { return d.limit / 4 }

// follow returns how many of a line's next messages are worth listing.
func (d *dueSet) follow() int { return max(1, min(d.run, d.limit/max(1, len(d.byLine)))) }

func dueArrival(d *inboxdb.DueMessage) inboxdb.Arrival {
	return inboxdb.Arrival{Name: d.Name, Key: d.Key, Aggregate: d.Aggregate, Topic: d.Topic, Tenant: d.Tenant}
}

func (q *queue) dueTask(claim context.Context, now time.Time, d *inboxdb.DueMessage) task {
	t := task{place: place{polled: d.Parked}, claim: claim, parked: d.Parked, maxBatch: 1, size: d.Size, arrival: dueArrival(d)}
	t.line, t.since, t.item.Lane = lineOf(&t.arrival), now, q.scheduler.Lane(t.laneID())
	if t.retried, t.item.History = d.Code != "", historyOf(d); d.Status == "HELD" && !isPlaceholder(d.ID) {
		t.maxBatch = q.due.run
	}
	return t
}

func historyOf(d *inboxdb.DueMessage) lanes.History {
	switch {
	case d.Status != "FAILED":
		return lanes.Untried
	case d.Code == codeTimeout:
		return lanes.TimedOut
	}
	return lanes.Failed
}

func (q *queue) addDue(t *task) {
	t.item.Value = t
	q.due.add(t)
	q.all.add(t)
	q.scheduler.Push(t.line, &t.item)
}

func (q *queue) queuedDue() []int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.due.ids))
}

// pushDue adds the parked messages that are not queued yet. run is as in [dueSet].
func (q *queue) pushDue(claim context.Context, due []inboxdb.DueMessage, run int, more, paused bool) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	s := &q.due
	q.paused, s.run, s.more, s.moved, s.asked = paused, run, more, false, false
	var adding string
	for i := range due {
		d := &due[i]
		if s.ids[d.Parked] {
			continue
		}
		if s.byLane[lanes.ID{Name: d.Topic, Tenant: d.Tenant}] >= s.limit+s.low() {
			s.more = true
			continue
		}
		// A key that is here goes on by itself, and may be further than the poll saw.
		if t := q.dueTask(claim, now, d); !s.resuming[t.line] && (d.Key == "" || s.byLine[t.line] == 0 || t.line == adding) {
			adding = t.line
			q.addDue(&t)
		}
	}
	q.work.Broadcast()
}

// advance puts a line's next parked messages in the place of its last finished one, so
// that a line empties faster than new arrivals can join it. Where more lines are due than
// the queue takes, they have turns through the poll instead.
func (q *queue) advance(now time.Time, t *task) bool {
	s, next := &q.due, t.next
	switch {
	case s.byLine[t.line] > 1:
		return false
	case len(next) == 0:
		if t.handled {
			q.endBacklog(t.line)
		}
		return false
	case s.more && s.byLane[t.item.Lane.ID] > s.limit/2:
		return false
	case slices.ContainsFunc(next, func(d inboxdb.DueMessage) bool { return s.ids[d.Parked] }):
		s.more = true
		return false
	}
	q.all.remove(t)
	s.remove(t)
	item, line, claim := t.item, t.line, t.claim
	*t = q.dueTask(claim, now, &next[0])
	lane := t.item.Lane
	t.item, t.line, t.follows = item, line, true
	q.scheduler.Renew(&t.item, lane)
	s.add(t)
	q.all.add(t)
	if len(next) == 1 {
		return true
	}
	arrivals := q.scheduler.Drain(line)[1:]
	q.scheduler.Push(line, &t.item)
	for i := range next[1:] {
		follower := q.dueTask(claim, now, &next[1+i])
		follower.line, follower.follows = line, true
		q.addDue(&follower)
	}
	for _, a := range arrivals {
		q.scheduler.Push(line, &a.item)
	}
	return true
}

func (q *queue) forgetDue(t *task) {
	s := &q.due
	delete(s.resuming, t.line)
	if t.call != nil {
		s.remove(t)
		t.call.caller.forget(t) // It knows when to poll.
		return
	}
	// Those that another instance had must not make this one poll without a pause.
	s.moved = s.moved || t.settled
	if left := s.remove(t); s.more && s.moved && !s.asked && left <= s.low() {
		s.asked = true
		q.pollNow.Send()
	}
}
