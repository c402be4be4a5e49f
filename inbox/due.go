package inbox

import (
	"context"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
)

// maxDue is the most parked messages of one lane in the queue.
const maxDue = 256

// dueSet is the parked messages in the queue. They take no room, since they are
// loaded only by a worker.
type dueSet struct {
	ids    map[int64]bool
	byLane map[lanes.ID]int
	// resuming has the lines whose first task is a parked message that has had a turn.
	resuming map[string]bool
	// more says that the last poll left some out.
	more bool
}

func newDueSet() dueSet {
	return dueSet{ids: map[int64]bool{}, byLane: map[lanes.ID]int{}, resuming: map[string]bool{}}
}

func (d *dueSet) add(t *task) {
	d.ids[t.polled] = true
	d.byLane[t.item.Lane.ID]++
}

func (q *queue) dueTask(claim context.Context, now time.Time, d *inboxdb.DueMessage) task {
	t := task{place: place{polled: d.Parked}, claim: claim, parked: d.Parked, maxBatch: 1}
	t.arrival = inboxdb.Arrival{Name: d.Name, Key: d.Key, Aggregate: d.Aggregate, Topic: d.Topic, Tenant: d.Tenant}
	t.line, t.since, t.item.Lane = lineOf(&t.arrival), now, q.scheduler.Lane(t.laneID())
	switch t.retried = d.Code != ""; {
	case d.Status == "FAILED" && d.Code == codeTimeout:
		t.item.History = lanes.TimedOut
	case d.Status == "FAILED":
		t.item.History = lanes.Failed
	}
	return t
}

// pushDue adds the parked messages that are not queued yet.
func (q *queue) pushDue(claim context.Context, due []inboxdb.DueMessage, more, paused bool) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused, q.due.more = paused, more
	for i := range due {
		d := &due[i]
		if q.due.ids[d.Parked] || q.due.byLane[lanes.ID{Name: d.Topic, Tenant: d.Tenant}] >= maxDue {
			continue
		}
		if t := q.dueTask(claim, now, d); !q.due.resuming[t.line] {
			t.item.Value = &t
			q.due.add(&t)
			q.all.add(&t)
			q.scheduler.Push(t.line, &t.item)
		}
	}
	q.work.Broadcast()
}

// advance makes a finished task its line's next parked message, if that is due, so that a
// line empties faster than new arrivals can join it. Where more lines are due than the
// queue takes, they have turns through the poll instead.
func (q *queue) advance(now time.Time, t *task) bool {
	if t.next == nil {
		if t.handled {
			q.endBacklog(t.line)
		}
		return false
	}
	if q.due.ids[t.next.Parked] || q.due.more && q.due.byLane[t.item.Lane.ID] > maxDue/2 {
		return false
	}
	q.all.remove(t)
	q.due.remove(t)
	item, line := t.item, t.line
	*t = q.dueTask(t.claim, now, t.next)
	next := t.item.Lane
	t.item, t.line, t.follows = item, line, true
	q.scheduler.Renew(&t.item, next)
	q.due.add(t)
	q.all.add(t)
	return true
}

// remove returns how many of the task's lane remain.
func (d *dueSet) remove(t *task) int {
	id := t.item.Lane.ID
	delete(d.ids, t.polled)
	if d.byLane[id]--; d.byLane[id] == 0 {
		delete(d.byLane, id)
	}
	return d.byLane[id]
}

func (q *queue) forgetDue(t *task) {
	delete(q.due.resuming, t.line)
	// One that another instance had must not make this one poll without a pause.
	if left := q.due.remove(t); t.settled && (left == maxDue/4 || left == 0) && (q.due.more || t.next != nil) {
		q.pollNow.Send()
	}
}
