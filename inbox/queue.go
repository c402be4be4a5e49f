package inbox

import (
	"cmp"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/wake"
)

const (
	minBuffer     = 4096
	maxBatchBytes = 16 << 20
	// smallBatch is where a transaction's own cost outweighs what a failure wastes.
	smallBatch = 32
)

var errStarting = errors.New("the database has not answered yet")

type lane = lanes.Lane[*task]

// queue holds the messages in memory, and hands them to workers. Its scheduler says
// which are handled next, and who is to blame for an outage.
type queue struct {
	log                *slog.Logger
	retry              core.RetryPolicy
	pollNow            wake.Signal
	maxTasks, maxBytes int
	maxBatch, workers  int
	// closed is closed when the workers have gone.
	closed chan struct{}

	mu    sync.Mutex
	work  sync.Cond
	idle  int           // workers that wait for work
	room  chan struct{} // made by a push that waits
	alarm time.Time     // when a timer next wakes a worker

	scheduler *lanes.Scheduler[*task]
	all       taskList
	// tasks and bytes count the messages that are not parked.
	tasks, bytes int
	unkeyed      int
	batchSize    int
	due          dueSet
	backlogs     backlogs
	paces        paces

	stopped, paused bool
	databaseErr     error
	// storeFailed says that the last outage seen was the database's, and not a handler's.
	storeFailed          bool
	polledAt, finishedAt time.Time
}

// job is the work of one transaction: a batch to handle, or else backlogs to park.
type job struct {
	tasks    []*task
	batch    *lanes.Batch[*task]
	backlogs []*backlog
}

func newQueue(cfg Config, workers int, pollNow wake.Signal) *queue {
	q := &queue{
		log: cfg.Logger, retry: cfg.Retry, pollNow: pollNow, closed: make(chan struct{}),
		maxTasks: max(minBuffer, 3*cfg.Workers*cfg.BatchSize), maxBytes: cfg.MaxBufferBytes,
		maxBatch: cfg.BatchSize, batchSize: cfg.BatchSize, workers: workers,
		// What a handler sets with SET LOCAL lasts for its batch, which therefore has one tenant.
		scheduler: lanes.New[*task](lanes.Config{
			BatchSize: cfg.BatchSize, Runs: true, OneTenant: true, Spare: true, Total: lanes.Limit{Concurrency: workers}, Rand: rand.Int64N,
		}),
		due: newDueSet(), backlogs: newBacklogs(), paces: newPaces(),
		// Until the first poll, nobody knows whether an operator has paused it.
		paused: true, databaseErr: errStarting, polledAt: time.Now(),
	}
	q.work.L = &q.mu
	return q
}

// push adds a message, once there is room. One larger than the buffer goes alone.
func (q *queue) push(t *task) error {
	for {
		if err := t.unwanted(); err != nil {
			return err
		}
		select {
		case <-q.closed:
			return cmp.Or(t.unwanted(), ErrNotRunning)
		default:
		}
		t.since = time.Now()
		q.mu.Lock()
		if q.tasks == 0 || q.tasks < q.maxTasks && q.bytes+t.size <= q.maxBytes {
			q.tasks++
			q.bytes += t.size
			q.all.add(t)
			q.enqueue(t)
			q.mu.Unlock()
			q.work.Signal()
			return nil
		}
		if q.room == nil {
			q.room = make(chan struct{})
		}
		room := q.room
		q.mu.Unlock()
		select {
		case <-room:
		case <-t.claim.Done():
		case <-t.feed.ended():
		case <-q.closed:
		}
	}
}

// enqueue puts a message at the back of its line.
func (q *queue) enqueue(t *task) {
	if q.unkeyed > 0 && !t.unkeyed && !t.rekeyed {
		// An earlier message that could not be decoded may have the same key.
		if _, waits := q.scheduler.Taken(t.brokerLine()); waits {
			t.line, t.unkeyed = t.brokerLine(), true
		}
	}
	t.item = lanes.Item[*task]{Value: t, Lane: q.scheduler.Lane(t.laneID())}
	if t.unkeyed {
		q.unkeyed++
	} else if q.joinBacklog(t) {
		return
	}
	q.scheduler.Push(t.line, &t.item)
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
		count, bytes, limit := 0, 0, q.batchSize
		batch, at := q.scheduler.Next(now, func(t *task) bool {
			count, bytes, limit = count+1, bytes+t.size, min(limit, t.batchLimit())
			return count == 1 || count <= limit && bytes <= maxBatchBytes
		})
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
				q.due.resuming[t.line] = true
			}
		}
		if len(w.job.tasks) > 0 {
			return true
		}
		q.finishBatch(now, &w.job, report{})
		w.job.batch = nil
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

// finish ends a job, whose tasks are all done or all to be tried again.
func (q *queue) finish(j *job, r report) {
	now := time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	if j.tasks[0].done && !j.tasks[0].unkeyed {
		q.finishedAt = now
	}
	if j.batch != nil {
		q.resize(len(j.tasks), r.split)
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
			again = append(again, t)
		}
	}
	if !telling {
		q.scheduler.Void(now, j.batch)
	}
	if r.locked {
		q.setAside(now, again[0].line, true)
	}
	q.giveBack(again, r.wait)
	q.scheduler.End(now, j.batch)
	q.judge(now)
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
	for _, n := range q.scheduler.Notices() {
		switch {
		case n.Whole && n.Reason != "":
			q.log.Warn("inbox pauses: something that it needs is unavailable", "reason", n.Reason)
		case n.Whole:
			q.log.Info("inbox resumes")
		case n.Reason != "":
			q.log.Warn("inbox pauses a lane: something that it needs is unavailable", "lane", n.Lane.String(), "reason", n.Reason)
		default:
			q.log.Info("inbox resumes a lane", "lane", n.Lane.String())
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

// forget takes a task that is in no line out of memory.
func (q *queue) forget(t *task) {
	if q.all.remove(t); t.polled != 0 {
		q.forgetDue(t)
		return
	}
	if t.unkeyed {
		q.unkeyed--
	}
	q.tasks--
	q.bytes -= t.size
	if q.room != nil {
		close(q.room)
		q.room = nil
	}
}

// sift takes the waiting tasks that match out of a line, and returns them in order.
func (q *queue) sift(line string, matches func(*task) bool) (out []*task) {
	for _, t := range q.scheduler.Drain(line) {
		if matches(t) {
			out = append(out, t)
		} else {
			q.scheduler.Push(line, &t.item)
		}
	}
	return out
}

// pauseLanes says which lanes begin no message.
func (q *queue) pauseLanes(paused func(lanes.ID) bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.scheduler.Pause(paused)
	q.work.Broadcast()
}

// setDatabaseError takes the result of a poll.
func (q *queue) setDatabaseError(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.databaseErr = err; err == nil {
		q.polledAt = time.Now()
		q.work.Signal()
	}
}

func (q *queue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.work.Broadcast()
}

func (q *queue) close() { close(q.closed) }
