package inbox

import (
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
)

// queueState is a queue at one moment.
type queueState struct {
	// Waiting counts the unfinished messages in memory, and Unparked those that are only there.
	Waiting, Unparked int
	// Oldest has been there longest.
	Oldest      inboxdb.Name
	OldestLane  lanes.ID
	OldestSince time.Time
	// FinishedAt is when a message last had an outcome, and PolledAt when the database last
	// answered a poll. The first is zero at the start, and the second is the start.
	FinishedAt, PolledAt time.Time
	// Outage says why nothing succeeds, and is otherwise empty.
	Outage      string
	OutageSince time.Time
	// Troubles are the lanes that are out and have messages here.
	Troubles []lanes.Trouble
}

func (q *queue) state() queueState {
	q.mu.Lock()
	defer q.mu.Unlock()
	s := queueState{Waiting: q.tasks + len(q.due.ids), Unparked: q.tasks, FinishedAt: q.finishedAt, PolledAt: q.polledAt}
	if t := q.all.oldest; t != nil {
		s.Oldest, s.OldestLane, s.OldestSince = t.name, t.item.Lane.ID, t.since
		s.Outage, s.OutageSince = q.scheduler.Outage()
	}
	s.Troubles = slices.DeleteFunc(q.scheduler.Troubles(), func(t lanes.Trouble) bool { return q.scheduler.Lane(t.Lane).Len() == 0 })
	return s
}

// trouble says why the consumer cannot take on work.
func (q *queue) trouble() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return ErrNotRunning
	}
	// With nothing left to probe with, an instance that is sent no message
	// because it is not ready would never become so.
	if reason, _ := q.scheduler.Outage(); q.databaseErr == nil && reason != "" && q.tasks > 0 {
		return errors.New(reason)
	}
	return q.databaseErr
}

// taskList holds tasks in the order that they were added.
type taskList struct{ oldest, newest *task }

func (l *taskList) add(t *task) {
	t.name = t.arrival.Name
	if t.older = l.newest; t.older == nil {
		l.oldest = t
	} else {
		t.older.newer = t
	}
	l.newest = t
}

func (l *taskList) remove(t *task) {
	if t.older == nil {
		l.oldest = t.newer
	} else {
		t.older.newer = t.newer
	}
	if t.newer == nil {
		l.newest = t.older
	} else {
		t.newer.older = t.older
	}
	t.older, t.newer = nil, nil
}
