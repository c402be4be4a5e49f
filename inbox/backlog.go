package inbox

import (
	"slices"
	"time"
)

const (
	// A transaction parks up to this much. Each line takes a lock on the server.
	maxHeld, maxHeldLines, maxHeldBytes = 1000, 256, 4 << 20
	// worthHolding is how many messages of a line make a backlog.
	worthHolding = 8
	// gatherTime lets a stream of arrivals gather between transactions.
	gatherTime = 10 * time.Millisecond
	// joinTime is how long a line's new messages are parked unasked after its last.
	joinTime = 10 * time.Second
)

// backlog is the messages of one line that have left the scheduler to be parked.
type backlog struct {
	line  string
	tasks []*task
	// writing counts the first tasks that a worker has.
	writing int
	// Until joinUntil, new messages join it even if it is empty.
	joinUntil time.Time
	written   bool
	failures  int
	retryAt   time.Time
}

// backlogs is what is set aside, so that it leaves memory and the source reaches newer messages.
type backlogs struct {
	byLine map[string]*backlog
	// pending has each that no worker has, unless it was empty when last looked at.
	pending []*backlog
	listed  map[*backlog]bool
	writers int
	restAt  time.Time
	// lanes are those whose new messages are set aside.
	lanes map[*lane]*diversion
}

// diversion sets a lane's new messages aside, but for one now and then, which is a
// better probe than those that have failed.
type diversion struct {
	until time.Time
	pass  bool
}

func newBacklogs() backlogs {
	return backlogs{byLine: map[string]*backlog{}, listed: map[*backlog]bool{}, lanes: map[*lane]*diversion{}}
}

func (s *backlogs) list(b *backlog) {
	if b.writing == 0 && !s.listed[b] {
		s.listed[b], s.pending = true, append(s.pending, b)
	}
}

// release forgets a backlog that nothing is left in or will join.
func (s *backlogs) release(now time.Time, b *backlog) {
	if len(b.tasks) == 0 && !s.listed[b] && !now.Before(b.joinUntil) {
		delete(s.byLine, b.line)
	}
}

// setAside has a line's messages parked. If lasting, so are those that come later.
func (q *queue) setAside(now time.Time, line string, lasting bool) *backlog {
	b := q.backlogs.byLine[line]
	if b == nil {
		b = &backlog{line: line}
		q.backlogs.byLine[line] = b
	}
	if lasting {
		b.joinUntil, b.written = now.Add(joinTime), false
	}
	q.withdraw(b)
	q.backlogs.list(b)
	return b
}

// withdraw moves a line's waiting messages from the scheduler to its backlog, which has
// only later ones. It reports whether no earlier one is being handled.
func (q *queue) withdraw(b *backlog) (whole bool) {
	waiting := q.sift(b.line, func(t *task) bool { return t.polled == 0 || t.failure != nil })
	b.tasks = slices.Insert(b.tasks, b.writing, waiting...)
	taken, _ := q.scheduler.Taken(b.line)
	if taken == 0 && slices.ContainsFunc(waiting, func(t *task) bool { return t.polled != 0 }) {
		delete(q.due.resuming, b.line)
	}
	return taken == 0 || q.due.resuming[b.line]
}

// joinBacklog reports whether a new message is set aside.
func (q *queue) joinBacklog(t *task) bool {
	s := &q.backlogs
	b := s.byLine[t.line]
	if b == nil && q.storesAll && t.undecodable == nil {
		b = q.setAside(t.since, t.line, false)
	} else if b == nil {
		d := s.lanes[t.item.Lane]
		if d == nil {
			return false
		}
		if d.pass {
			d.pass = false
			return false
		}
		b = q.setAside(t.since, t.line, false)
	}
	b.tasks = append(b.tasks, t)
	s.list(b)
	return true
}

// parkFollowers sets aside what waits behind a taken message that is now parked, if it is much.
func (q *queue) parkFollowers(now time.Time, t *task) {
	n := 0
	for range t.item.Behind {
		if n++; n == worthHolding {
			q.setAside(now, t.line, true)
			return
		}
	}
}

// endBacklog lets a line's new messages be handled as they come.
func (q *queue) endBacklog(line string) {
	if b := q.backlogs.byLine[line]; b != nil {
		b.joinUntil = time.Time{}
		q.backlogs.release(b.joinUntil, b)
	}
}

// takeBacklogs reports whether it has made a job of some.
func (q *queue) takeBacklogs(now time.Time, j *job) bool {
	s := &q.backlogs
	if len(s.pending) == 0 || s.writers >= max(1, q.workers/8) || q.databaseErr != nil {
		return false
	}
	if now.Before(s.restAt) {
		q.wakeAt(now, s.restAt)
		return false
	}
	bytes, full := 0, false
	s.pending = slices.DeleteFunc(s.pending, func(b *backlog) bool {
		if full || !q.withdraw(b) {
			return false
		}
		if q.dropUnwanted(b); len(b.tasks) == 0 {
			delete(s.listed, b)
			s.release(now, b)
			return true
		}
		if now.Before(b.retryAt) {
			q.wakeAt(now, b.retryAt)
			return false
		}
		// A failure is recorded by itself, and what could not be parked must not stop the rest.
		alone := b.tasks[0].failure != nil || b.failures > 0
		if alone && len(j.tasks) > 0 {
			return false
		}
		limit := max(1, maxHeld>>b.failures)
		for _, t := range b.tasks {
			if b.writing > 0 && (t.failure != nil || b.tasks[0].failure != nil || len(j.tasks) >= limit || bytes >= maxHeldBytes) {
				break
			}
			j.tasks, bytes = append(j.tasks, t), bytes+t.size
			b.writing++
		}
		j.backlogs = append(j.backlogs, b)
		full = alone || len(j.tasks) >= maxHeld || bytes >= maxHeldBytes || len(j.backlogs) == maxHeldLines
		delete(s.listed, b)
		return true
	})
	if len(j.tasks) == 0 {
		return false
	}
	s.writers++
	return true
}

// dropUnwanted forgets the messages that their source has taken back.
func (q *queue) dropUnwanted(b *backlog) {
	unread := slices.DeleteFunc(b.tasks[b.writing:], func(t *task) bool {
		dropped := t.dropped()
		if dropped {
			q.forget(t)
		}
		return dropped
	})
	b.tasks = b.tasks[:b.writing+len(unread)]
}

func (q *queue) finishBacklogs(now time.Time, j *job, r report) {
	s, done := &q.backlogs, j.tasks[0].done
	s.writers--
	if n := len(j.tasks); r.outage != nil || n >= worthHolding && n < maxHeldLines && !q.storesAll {
		s.restAt = now.Add(gatherTime)
	}
	for _, b := range j.backlogs {
		written := b.tasks[:b.writing]
		switch {
		case done:
			switch {
			case written[0].first && b.written:
				b.joinUntil = time.Time{} // What held the line has gone.
			case len(written) >= worthHolding || !b.joinUntil.IsZero():
				b.joinUntil = now.Add(joinTime)
			}
			for _, t := range written {
				q.forget(t)
			}
			b.tasks, b.failures, b.written = slices.Delete(b.tasks, 0, b.writing), 0, true
		case r.outage != nil || r.wait > 0 || r.locked:
			if b.failures == 1 && r.outage != nil {
				q.log.Warn("inbox cannot park a message; it keeps trying", "event_id", written[0].name.ID, "source", written[0].name.Source, "reason", r.outage.Reason())
			}
			b.retryAt = now.Add(persistBackoff.After(b.failures))
			b.failures++
		}
		if b.writing = 0; len(b.tasks) > 0 {
			s.list(b)
		}
		s.release(now, b)
	}
}
