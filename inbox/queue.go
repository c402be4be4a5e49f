package inbox

import (
	"cmp"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/wake"
)

const (
	minBuffer     = 4096
	maxBatchBytes = 16 << 20
	// smallBatch is where a transaction's own cost outweighs what a failure wastes.
	smallBatch = 32
	// lookAhead is how many batches' worth of messages are searched for one tenant's.
	lookAhead = 8
)

var errStarting = errors.New("the database has not answered yet")

// queue hands tasks to workers: a key's in order, and only probes in an outage.
type queue struct {
	log                *slog.Logger
	pollNow            wake.Signal
	maxTasks, maxBytes int
	maxBatch           int
	// closed is closed when the workers have gone.
	closed chan struct{}

	mu           sync.Mutex
	work         sync.Cond
	room         chan struct{} // made by a push that waits
	lines        keyed.Queue[*task]
	all          [1]keyed.Group[*task]
	items        []*keyed.Item[*task]
	tasks, bytes int
	batchSize    int
	due          map[int64]bool
	moreDue      bool

	stopped, paused bool
	databaseErr     error
	outage          failure.Outage
}

func newQueue(cfg Config, pollNow wake.Signal) *queue {
	q := &queue{
		log: cfg.Logger, pollNow: pollNow, closed: make(chan struct{}), due: map[int64]bool{},
		maxTasks: max(minBuffer, 3*cfg.Workers*cfg.BatchSize), maxBytes: cfg.MaxBufferBytes,
		maxBatch: cfg.BatchSize, batchSize: cfg.BatchSize,
		// Until the first poll, nobody knows whether an operator has paused it.
		paused: true, databaseErr: errStarting,
	}
	q.work.L = &q.mu
	return q
}

// push adds a message, once there is room. One larger than the buffer goes alone.
func (q *queue) push(t *task) error {
	for {
		select {
		case <-t.claim.Done():
			return t.claim.Err()
		case <-q.closed:
			return cmp.Or(t.claim.Err(), ErrNotRunning)
		default:
		}
		q.mu.Lock()
		if q.tasks == 0 || q.tasks < q.maxTasks && q.bytes+t.size <= q.maxBytes {
			q.tasks++
			q.bytes += t.size
			q.lines.Push(&q.all[0], t.line, &t.item)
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
		case <-q.closed:
		}
	}
}

// pushDue adds the parked messages that are not queued yet. They take no room,
// since they are loaded only by a worker.
func (q *queue) pushDue(tasks []*task, paused bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused, q.moreDue = paused, len(tasks) == maxDue
	for _, t := range tasks {
		if !q.due[t.polled] && len(q.due) < maxDue {
			q.due[t.polled] = true
			q.lines.Push(&q.all[0], t.line, &t.item)
		}
	}
	q.work.Broadcast()
}

// take waits for a batch, and returns none once the queue has stopped.
func (q *queue) take(batch []*task) (_ []*task, probe bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.stopped {
		items := q.next()
		q.lines.Seal()
		if len(items) == 0 {
			q.work.Wait()
			continue
		}
		for _, it := range items {
			if t := it.Value; t.claim.Err() == nil || t.mustPark() {
				batch = append(batch, t)
			} else {
				q.remove(t)
			}
		}
		clear(items)
		if len(batch) == 0 {
			continue
		}
		if q.outage.On() {
			q.outage.Probe(time.Now())
			q.wakeForProbe()
		} else if q.lines.Len() > 0 {
			q.work.Signal()
		}
		return batch, q.outage.On()
	}
	return nil, false
}

func (q *queue) next() []*keyed.Item[*task] {
	switch {
	case q.paused, q.outage.On() && time.Now().Before(q.outage.ProbeAt()):
		return nil
	case q.outage.On():
		// The key least tried, in case one message is what reports the outage.
		if it := q.lines.TakeLeast(q.all[:], func(it *keyed.Item[*task]) int { return it.Value.outages }); it != nil {
			return append(q.items[:0], it)
		}
		return nil
	}
	return q.nextBatch()
}

// nextBatch takes messages of one tenant, since what a handler sets with SET LOCAL
// lasts for the whole transaction. It passes over other tenants' messages, and
// whatever follows those in their keys.
func (q *queue) nextBatch() []*keyed.Item[*task] {
	var (
		tenant string
		passed map[string]bool // by line
		others []*keyed.Item[*task]
	)
	count, bytes, limit := 0, 0, q.batchSize
	most := limit * lookAhead
	fits := func(it *keyed.Item[*task]) bool {
		t := it.Value
		switch {
		case count == 0:
			tenant = t.event.Tenant
		case count >= limit:
			return false
		case t.event.Tenant != tenant || passed[t.line]:
			if passed == nil {
				passed = map[string]bool{}
			}
			passed[t.line], others = true, append(others, it)
			return true
		}
		count, bytes, limit = count+1, bytes+t.size, min(limit, t.maxBatch)
		return count == 1 || count <= limit && bytes <= maxBatchBytes
	}
	q.items = q.items[:0]
	for it := q.lines.Peek(&q.all[0]); it != nil && len(q.items) < most && fits(it); it = q.lines.Peek(&q.all[0]) {
		q.lines.Take(it, true)
		q.items = append(q.items, it)
	}
	for _, it := range slices.Backward(others) {
		q.lines.Return(&q.all[0], it)
	}
	// others is a subsequence of the items.
	q.items = slices.DeleteFunc(q.items, func(it *keyed.Item[*task]) bool {
		if len(others) == 0 || others[0] != it {
			return false
		}
		others = others[1:]
		return true
	})
	return q.items
}

// finish ends a batch, whose tasks are all done or all to be tried again.
func (q *queue) finish(batch []*task, probe bool, r report) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.resize(len(batch), r.split)
	if r.outage != nil {
		for _, t := range batch {
			t.outages++
			t.tries, t.lost = 0, 0
			if !t.mustPark() {
				t.failure = nil // The outage may have been the cause.
			}
		}
		r.wait = failure.ProbeWait(time.Now(), batch[0].outages-1, r.until)
		q.beginOutage(r.outage, r.until)
	} else if probe {
		q.endOutage()
	}
	switch {
	case batch[0].done:
		for _, t := range batch {
			q.remove(t)
		}
	case r.wait > 0:
		batch = slices.Clone(batch)
		time.AfterFunc(r.wait, func() {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.giveBack(batch)
		})
	default:
		q.giveBack(batch)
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

func (q *queue) giveBack(batch []*task) {
	for _, t := range slices.Backward(batch) {
		q.lines.Return(&q.all[0], &t.item)
	}
	q.work.Signal()
}

func (q *queue) remove(t *task) {
	q.lines.Done(&t.item)
	if t.polled != 0 {
		delete(q.due, t.polled)
		if q.moreDue && len(q.due) <= maxDue/4 {
			q.moreDue = false
			q.pollNow.Send()
		}
		return
	}
	q.tasks--
	q.bytes -= t.size
	if q.room != nil {
		close(q.room)
		q.room = nil
	}
}

func (q *queue) beginOutage(cause error, until time.Time) {
	before := q.outage.ProbeAt()
	if q.outage.Fail(time.Now(), failure.Failure{Code: string(failure.Unavailable), Until: until, Err: cause}) {
		q.log.Warn("inbox pauses: something that it needs is unavailable", "reason", q.outage.Reason())
	}
	if q.outage.ProbeAt().After(before) {
		q.wakeForProbe()
	}
}

func (q *queue) wakeForProbe() {
	time.AfterFunc(time.Until(q.outage.ProbeAt()), func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.work.Signal()
	})
}

func (q *queue) endOutage() {
	if q.outage.On() {
		q.outage = failure.Outage{}
		q.log.Info("inbox resumes")
		q.work.Broadcast()
	}
}

func (q *queue) setDatabaseError(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.databaseErr = err
	// With nothing left to probe with, an instance that is sent no message
	// because it is not ready would never become so.
	if err == nil && q.tasks+len(q.due) == 0 {
		q.endOutage()
	}
}

func (q *queue) trouble() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return ErrNotRunning
	}
	if q.databaseErr == nil && q.outage.On() {
		return errors.New(q.outage.Reason())
	}
	return q.databaseErr
}

func (q *queue) stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.stopped = true
	q.work.Broadcast()
}

func (q *queue) close() { close(q.closed) }
