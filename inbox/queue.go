package inbox

import (
	"cmp"
	"errors"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/wake"
)

const minBuffer = 4096

var errStarting = errors.New("the database has not answered yet")

type lane = lanes.Lane[*task]

// queue holds the messages in memory. Its scheduler says which are handled next, and who
// is to blame for an outage. Workers get them in take.go, and bring them back in finish.go.
type queue struct {
	log                *slog.Logger
	retry              core.RetryPolicy
	pollNow            wake.Signal
	maxTasks, maxBytes int
	maxBatch, workers  int
	// storesAll has each message parked as it comes, which is how an effect shares its work.
	storesAll bool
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
	starved         *starved
	// storeFailed says that the last outage seen was the database's, and not a handler's.
	storeFailed          bool
	polledAt, finishedAt time.Time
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
		due: newDueSet(max(minDue, 2*workers*cfg.BatchSize)), backlogs: newBacklogs(), paces: newPaces(),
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
	if q.unkeyed > 0 && !t.unkeyed && !t.rekeyed && (t.arrival.Key != "" || t.arrival.Aggregate != "") {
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
