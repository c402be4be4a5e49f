package inbox

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg/txguard"
)

// abandonAfter is how long a handler may go on once its context has ended.
const abandonAfter = 2 * time.Second

var errAbandoned = &core.Failure{Kind: core.KindRetryable, Code: codeTimeout,
	Err: errors.New("the handler did not return when its context ended, and was abandoned")}

// worker is a goroutine that takes jobs. Handlers run on it, so one that never returns
// takes the goroutine with it, and a new worker finishes its job.
type worker struct {
	loop *loop
	// calls counts the handlers of all workers that are running with a connection.
	calls *atomic.Int32
	job   job
	// release ends the job's part in the watch for crashes.
	release func()
	// interrupted says that the job's handlers are to stop, through no fault of theirs.
	interrupted atomic.Bool

	mu        sync.Mutex
	running   handlerCall
	abandoned bool
}

// handlerCall is a handler that is running, or the zero value.
type handlerCall struct {
	ctx    context.Context
	cancel context.CancelFunc
	tx     *transaction
	tasks  []*task
	began  time.Time
	// endedAt is when its context was first seen to have ended.
	endedAt time.Time
}

// enter goes before a handler.
func (w *worker) enter(call handlerCall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls.Add(1)
	if w.running = call; w.interrupted.Load() {
		call.cancel()
	}
}

// leave follows a handler, and reports whether the job is still this worker's.
func (w *worker) leave() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.running.ctx != nil && !w.abandoned {
		w.calls.Add(-1)
	}
	w.running = handlerCall{}
	return !w.abandoned
}

// resume is leave for a handler that has returned. It ends an abandoned worker.
func (w *worker) resume() {
	if !w.leave() {
		runtime.Goexit()
	}
}

// interrupt ends the context of the job's handlers. Their messages are tried again, with
// nothing counted. The caller has the queue's lock, so that it is still the same job.
func (w *worker) interrupt() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.interrupted.Store(true); w.running.cancel != nil {
		w.running.cancel()
	}
}

// inCallSince reports whether a handler has been running since a time, or longer.
func (w *worker) inCallSince(at time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.running.ctx != nil && !w.running.began.After(at)
}

// abandon gives up on a handler that ignores its context, and returns it.
func (w *worker) abandon(now time.Time) (_ handlerCall, abandoned bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	call := &w.running
	if call.ctx == nil || call.ctx.Err() == nil {
		return handlerCall{}, false
	}
	if call.endedAt = cmp.Or(call.endedAt, now); now.Sub(call.endedAt) < abandonAfter {
		return handlerCall{}, false
	}
	w.abandoned = true
	w.calls.Add(-1)
	call.tx.abandoned.Store(true)
	return *call, true
}

// work takes jobs until the queue stops. It counts as one of r.working.
func (r *run) work(ctx context.Context, w *worker) {
	defer func() {
		switch {
		case !w.leave():
		case len(w.job.tasks) == 0:
			r.working.Done()
		default: // Nothing stops a runtime.Goexit, so a new goroutine takes this one's place.
			w.endWatch()
			failed := &handlerError{err: errGoexit}
			for _, t := range w.job.tasks {
				failed, t.exit = cmp.Or(t.exit, failed), nil
			}
			r.queue.finish(&w.job, r.blame(ctx, w.job.tasks, failed))
			go r.work(ctx, w)
		}
	}()
	for w.loop.end(); r.queue.take(w); w.loop.end() {
		w.loop.begin(len(w.job.tasks), r.cfg.Timeout)
		next := r.process(ctx, w)
		w.endWatch()
		r.queue.finish(&w.job, next)
	}
}

func (w *worker) endWatch() {
	if w.release != nil {
		w.release()
		w.release = nil
	}
}

// replace returns the worker that takes an abandoned one's place, with its job.
func (r *run) replace(ctx context.Context, old *worker, call handlerCall) *worker {
	w := &worker{loop: old.loop, calls: old.calls, job: old.job, release: old.release}
	go func() {
		r.callLogger(call.tasks).Error("inbox handler ignores its context, and is abandoned with its connection")
		call.tx.abandon()
		failed := &handlerError{task: culprit(call.tasks, nil), err: errAbandoned, abandoned: true, xid: call.tx.xid()}
		// If the database does not answer, that may be what the handler waits for.
		failed.interrupted = !errors.Is(call.ctx.Err(), context.DeadlineExceeded) ||
			r.inTx(ctx, func(*transaction) error { return nil }) != nil
		if committed, _ := r.committed(ctx, failed.xid); committed {
			failed.ending = txguard.ErrEscaped
		}
		w.endWatch()
		r.queue.finish(&w.job, r.blame(ctx, w.job.tasks, failed))
		r.work(ctx, w)
	}()
	return w
}
