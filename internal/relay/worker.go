package relay

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/relay/dispatch"
	"github.com/postern/postern/internal/wake"
)

// cancelGrace is how long a cancelled Publish has to report what it did send.
const cancelGrace = 500 * time.Millisecond

// worker guards one route's state for as long as this instance holds its lease.
//
// Three kinds of goroutine meet here: the instance's reader adds rows, one for each
// call publishes them, and the route's keeper talks to the database about them.
type worker[M any] struct {
	in    *instance[M]
	route *Route[M]
	log   *slog.Logger
	// ctx is that of the calls. Cancelling it with a cause gives the lease up.
	ctx    context.Context
	cancel context.CancelCauseFunc
	// work wakes the keeper.
	work wake.Signal

	mu     sync.Mutex
	state  state[M]
	wakeAt time.Time // when the keeper wakes by itself
	alarm  *time.Timer
}

// newWorker returns a worker that sends nothing until its keeper has the lease.
func newWorker[M any](ctx context.Context, in *instance[M], route *Route[M]) *worker[M] {
	w := &worker[M]{in: in, route: route, log: in.log.With("route", route.Name), work: wake.New()}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.state.budget, w.state.bodies = in.budget, in.budget.Account(func() { go w.review() })
	w.state.restore(time.Now(), route, outboxdb.State{}, nil)
	return w
}

// view lends the state to a function that changes nothing that work depends on.
func (w *worker[M]) view(look func(*state[M])) {
	w.mu.Lock()
	defer w.mu.Unlock()
	look(&w.state)
}

// update changes the state, and then does what the new state asks for.
func (w *worker[M]) update(change func(now time.Time, s *state[M])) {
	var (
		parked  []dispatch.Notice[M]
		outages []lanes.Notice
	)
	w.view(func(s *state[M]) {
		change(time.Now(), s)
		if !s.closed {
			w.react(time.Now())
		}
		parked, outages = s.dispatcher.Notices(), s.lines.Queue.Notices()
	})
	for _, n := range outages {
		logOutage(w.log, n)
	}
	for _, n := range parked {
		logParked(w.log, n, w.in.Messages.Describe)
	}
}

// review does what the state asks for, now that something outside it has changed.
func (w *worker[M]) review() { w.update(func(time.Time, *state[M]) {}) }

func (w *worker[M]) react(now time.Time) {
	s, cancelled := &w.state, w.ctx.Err() != nil
	calls, again := s.dispatch(now, cancelled)
	for _, call := range calls {
		go w.send(call)
	}
	switch wait := again.Sub(now); {
	case again.IsZero():
	case w.alarm == nil:
		w.alarm = time.AfterFunc(wait, w.review)
	default:
		w.alarm.Reset(wait)
	}
	if s.window.Reopened(s.flow()) {
		w.in.room.Send()
	}
	if at := s.agenda(now).first(); at.Before(w.wakeAt) || cancelled {
		w.wakeAt = at
		w.work.Send()
	}
}

// send makes one call, in a goroutine of its own.
func (w *worker[M]) send(call *dispatch.Call[M]) {
	sender := sender[M]{w.route, w.in.Messages, w.in.db}
	finish := func(result dispatch.Result) {
		w.update(func(now time.Time, s *state[M]) { s.finish(now, call, result, w.ctx.Err() != nil) })
	}
	if result, over := w.prepare(sender, call); over {
		finish(result)
		return
	}
	defer time.AfterFunc(w.route.Timeout+cancelGrace, func() { finish(sender.overdue(call.Batch)) }).Stop()
	finish(sender.publish(w.ctx, call.Batch))
}

// prepare fetches what a call lacks. If the call cannot go on, it returns its result.
func (w *worker[M]) prepare(sender sender[M], call *dispatch.Call[M]) (result dispatch.Result, over bool) {
	if len(call.Missing) > 0 {
		var anchor outboxdb.Anchor
		w.view(func(s *state[M]) { anchor = s.anchor })
		if err := sender.fetch(w.ctx, call, anchor); err != nil {
			w.fetchFailed(err)
			return result, true
		}
	}
	w.view(func(s *state[M]) {
		result, over = s.dispatcher.Fetched(call)
		// The process may have been frozen since the call was formed.
		over = over || time.Now().After(s.sendUntil) || w.ctx.Err() != nil
	})
	return result, over
}

func (w *worker[M]) fetchFailed(err error) {
	if outboxdb.Stale(err) || errors.Is(err, errRowMissing) {
		w.cancel(err)
		return
	}
	var first bool
	w.update(func(now time.Time, s *state[M]) { first = s.dispatcher.Hold(now, now.Add(retryAfter)) })
	if first && w.ctx.Err() == nil {
		w.log.Warn("postern: cannot fetch messages; retrying", "reason", redact.Text(err))
	}
}

// direct passes on what operators have asked for.
func (w *worker[M]) direct(r outboxdb.Route) {
	w.update(func(now time.Time, s *state[M]) {
		// A lane with a name of its own is split by tenant only as events are read.
		if s.direct(now, r) && w.route.Lane != nil && !s.sendUntil.IsZero() {
			s.stop(now.Add(w.in.StopTimeout))
		}
	})
}

// stop begins a clean handover.
func (w *worker[M]) stop() {
	w.update(func(now time.Time, s *state[M]) { s.stop(now.Add(w.in.StopTimeout)) })
}

// close cancels the calls in flight, gives them a moment to end, and then ignores them.
func (w *worker[M]) close(cause error) {
	w.cancel(cause)
	grace := time.After(cancelGrace)
	for idle := false; !idle; {
		if w.view(func(s *state[M]) { idle = s.dispatcher.Idle() }); !idle {
			select {
			case <-w.work:
			case <-grace:
				idle = true
			}
		}
	}
	w.view(func(s *state[M]) {
		if s.close(); w.alarm != nil {
			w.alarm.Stop()
		}
	})
}
