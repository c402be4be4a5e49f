package inbox

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/lanes"
)

// smallBatch is where a transaction's own cost outweighs what a failure wastes.
const smallBatch = 32

// finish ends a job. Its tasks that are not done are tried again.
func (q *queue) finish(j *job, r report) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	if slices.ContainsFunc(j.tasks, func(t *task) bool { return t.done && !t.unkeyed }) {
		q.finishedAt = now
	}
	if j.batch != nil {
		q.resize(len(j.tasks), r.split)
		q.paces.noteCall(j.longestCall)
		q.finishBatch(now, j, r)
	} else {
		q.finishBacklogs(now, j, r)
	}
	clear(j.tasks)
	clear(j.backlogs)
	*j = job{tasks: j.tasks[:0], backlogs: j.backlogs[:0]}
}

func (q *queue) finishBatch(now time.Time, j *job, r report) {
	var again []*task
	telling := false
	for i, it := range j.batch.Items {
		t := it.Value
		tried := t.worker != nil
		t.worker = nil
		q.paces.note(t)
		switch {
		case t.done:
			// A duplicate, say, shows nothing of what the handler needs.
			if t.handled || tried && q.storeFailed {
				q.scheduler.Succeed(j.batch, i)
				telling = true
			}
			q.leave(now, t)
		case r.outage != nil && len(j.tasks) == 1:
			q.scheduler.Fail(now, j.batch, i, *r.outage)
			if telling, q.storeFailed = true, r.ours; !r.ours {
				t.unavailable = r.outage
			}
		default:
			t.unload()
			again = append(again, t)
		}
	}
	if !telling {
		q.scheduler.Void(now, j.batch)
	}
	if r.locked {
		q.setAside(now, again[0].line, true)
	}
	keepPredecessors(again)
	q.giveBack(again, r.wait)
	q.scheduler.End(now, j.batch)
	q.judge(now)
}

// keepPredecessors marks the tasks that go before one that must be parked.
func keepPredecessors(tasks []*task) {
	parking := map[string]bool{}
	for _, t := range slices.Backward(tasks) {
		if t.kept = t.kept || parking[t.line]; t.mustPark() {
			parking[t.line] = true
		}
	}
}

// judge parks the messages that the scheduler has found to be unavailable by themselves.
func (q *queue) judge(now time.Time) {
	for _, c := range q.scheduler.Judge(now) {
		t := c.Message.Value
		if t.unkeyed {
			q.giveBack([]*task{t}, time.Second) // It has no name to be parked under.
			continue
		}
		t.failure = cmp.Or(t.failure, decide(q.retry, core.Failure(c.Failure), t.attempts))
		q.scheduler.Return(&t.item)
		q.setAside(now, t.line, false)
	}
	logNotices(q.log, q.scheduler.Notices())
}

func logNotices(log *slog.Logger, notices []lanes.Notice) {
	for _, n := range notices {
		switch {
		case n.Whole && n.Reason != "":
			log.Warn("inbox pauses: something that it needs is unavailable", "reason", n.Reason)
		case n.Whole:
			log.Info("inbox resumes")
		case n.Reason != "":
			log.Warn("inbox pauses a lane: something that it needs is unavailable", "lane", n.Lane.String(), "reason", n.Reason)
		default:
			log.Info("inbox resumes a lane", "lane", n.Lane.String())
		}
	}
}

// resize keeps batches small while they fail, as each failure wastes half of one.
func (q *queue) resize(size int, split bool) {
	if split {
		q.batchSize = max(q.batchSize-q.batchSize/8, min(q.maxBatch, smallBatch))
	} else if size >= q.batchSize {
		q.batchSize = min(q.batchSize+1, q.maxBatch)
	}
}

// giveBack puts taken tasks at the front of their lines, after a wait.
func (q *queue) giveBack(tasks []*task, wait time.Duration) {
	if wait > 0 {
		time.AfterFunc(wait, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.giveBack(tasks, 0)
			q.work.Signal()
		})
		return
	}
	for _, t := range slices.Backward(tasks) {
		q.scheduler.Return(&t.item)
	}
}

// leave ends a taken task that is done.
func (q *queue) leave(now time.Time, t *task) {
	if t.polled != 0 && q.advance(now, t) {
		return
	}
	if t.holdsKey {
		q.parkFollowers(now, t)
	}
	if q.scheduler.Done(&t.item); t.unkeyed && t.handled {
		q.unkeyed--
		t.line, t.unkeyed, t.rekeyed, t.done, t.handled = lineOf(&t.arrival), false, true, false, false
		t.name = t.arrival.Name
		q.enqueue(t)
		return
	}
	q.forget(t)
}
