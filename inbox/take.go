package inbox

import (
	"time"

	"github.com/postern/postern/internal/lanes"
)

const maxBatchBytes = 16 << 20

// job is the work of one transaction: a batch to handle, or else backlogs to park.
type job struct {
	tasks    []*task
	batch    *lanes.Batch[*task]
	backlogs []*backlog
	// longestCall is that of its handlers that succeeded.
	longestCall time.Duration
}

// take waits for a worker's next job, and reports false once the queue has stopped.
func (q *queue) take(w *worker) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.stopped {
		now := time.Now()
		if q.paused || !q.takeBacklogs(now, &w.job) && !q.takeBatch(now, w) {
			q.idle++
			q.work.Wait()
			q.idle--
			continue
		}
		if q.scheduler.Len() > 0 || len(q.backlogs.pending) > 0 {
			q.work.Signal()
		}
		return true
	}
	return false
}

func (q *queue) takeBatch(now time.Time, w *worker) bool {
	for {
		batch, at := q.scheduler.Next(now, q.batchFilter())
		if batch == nil {
			q.wakeAt(now, at)
			return false
		}
		w.job.batch = batch
		w.interrupted.Store(false)
		for _, it := range batch.Items {
			t := it.Value
			if t.givenUp && t.unkeyed {
				t.failure = discarding
			}
			if t.done = t.dropped(); !t.done {
				t.worker, t.takenAt, w.job.tasks = w, now, append(w.job.tasks, t)
			}
			if t.polled != 0 {
				q.due.resuming[t.line], t.follow = true, q.due.follow()
			}
		}
		if len(w.job.tasks) > 0 {
			return true
		}
		q.finishBatch(now, &w.job, report{})
		w.job.batch = nil
	}
}

// batchFilter returns a function that says of one task after another whether it fits a
// batch. Parked messages share one only with each other.
func (q *queue) batchFilter() func(*task) bool {
	count, bytes, limit, parked := 0, 0, q.batchSize, false
	return func(t *task) bool {
		count, bytes, limit = count+1, bytes+t.size, min(limit, t.batchLimit())
		if count == 1 {
			parked = t.parked != 0
		}
		room := maxBatchBytes
		if t.parked != 0 {
			// They are loaded beside the buffer.
			room = min(room, q.maxBytes/q.workers)
			// What was set aside for being slow gains nothing, and would keep the others waiting.
			if q.paces.lines[t.line].verySlow() || q.paces.lanes[t.item.Lane].verySlow() {
				limit = 1
			}
		}
		return count == 1 || count <= limit && bytes <= room && parked == (t.parked != 0)
	}
}

// wakeAt has a worker look for work at a time, unless that is zero.
func (q *queue) wakeAt(now, at time.Time) {
	if at.IsZero() || q.alarm.After(now) && !q.alarm.After(at) {
		return
	}
	q.alarm = at
	time.AfterFunc(at.Sub(now), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.work.Signal()
	})
}
