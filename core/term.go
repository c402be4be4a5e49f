package core

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/wake"
)

// cancelGrace is how long a cancelled Publish has to report what it did send.
const cancelGrace = 500 * time.Millisecond

var errLeaseExpired = errors.New("the lease ran out before it could be renewed")

// term is one instance's time as the holder of one route. Nothing outlives it:
// after any doubt about the database it ends, and the next starts from what is
// stored.
//
// Three kinds of goroutine meet here, under mu: the instance's reader adds
// entries, a goroutine for each flight publishes them, and the keeper (run)
// records progress and brings parked rows back.
type term struct {
	in    *instance
	route *servedRoute
	log   *slog.Logger

	// ctx is that of the publishes. Cancelling it with a cause ends the term.
	ctx    context.Context
	cancel context.CancelCauseFunc
	work   wake.Signal // for the keeper
	over   atomic.Bool // its goroutine has returned

	read   readState // the reader's alone
	stored stored    // the keeper's alone

	mu     sync.Mutex
	cursor *cursor.Cursor
	anchor outboxdb.Anchor
	queue  keyed.Queue[*entry]
	window
	sending
	parking
	outage outage

	paused    bool
	requested bool      // operators' requests wait
	stopBy    time.Time // set once it is to hand over
	closed    bool      // nothing more counts
	dirty     bool      // there is progress to record
	urgent    bool      // and work waits for that
}

func newTerm(ctx context.Context, in *instance, route *servedRoute) *term {
	t := &term{in: in, route: route, log: in.log.With("route", route.Name), work: wake.New()}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	t.read.behind = true
	t.flights, t.lines, t.busy = map[*flight]struct{}{}, map[string]*line{}, map[int64]struct{}{}
	return t
}

// acquire takes the lease, provided that state is still the route's latest.
func (t *term) acquire(ctx context.Context, state outboxdb.State, overtaken []cursor.Range) error {
	t.mu.Lock()
	t.cursor, t.anchor = cursor.New(state.High, cursor.Normalize(append(overtaken, state.Gaps...), state.High)), state.Anchor
	t.stored = stored{head: state.Head, high: state.High, gaps: state.Gaps, dueAt: time.Now()}
	t.restoreLines(state)
	t.mu.Unlock()
	return t.checkpoint(ctx)
}

// run holds the route until it has been handed over, which returns nil, or lost.
func (t *term) run(ctx context.Context) error {
	t.in.reader.add(t)
	err := t.keep(ctx)
	t.in.reader.remove(t)
	t.cancel(err)
	t.close()
	for err == nil && !t.stored.released {
		err = t.checkpoint(ctx)
	}
	return err
}

// keep is the keeper's loop. It returns nil when it is time to hand over.
func (t *term) keep(ctx context.Context) error {
	timer := time.NewTimer(0)
	for t.ctx.Err() == nil {
		now := time.Now()
		t.mu.Lock()
		checkpointAt, recallAt, stopBy := t.nextCheckpoint(), t.nextRecall(), t.stopBy
		idle := len(t.flights) == 0
		t.mu.Unlock()

		if !stopBy.IsZero() && (idle || now.After(stopBy)) {
			return nil
		}
		// Both get their turn, so that neither starves the other.
		if !now.Before(checkpointAt) {
			if err := t.checkpoint(ctx); err != nil {
				return err
			}
		}
		if !now.Before(recallAt) {
			if err := t.recall(ctx); err != nil {
				return err
			}
		}
		pause := min(checkpointAt.Sub(now), recallAt.Sub(now))
		if !stopBy.IsZero() {
			pause = min(pause, stopBy.Sub(now))
		}
		timer.Reset(pause)
		select {
		case <-timer.C:
		case <-t.work:
		case <-t.ctx.Done():
		}
	}
	return context.Cause(t.ctx)
}

// close gives the cancelled flights a moment to land, then ignores them.
func (t *term) close() {
	grace := time.After(cancelGrace)
	t.mu.Lock()
	defer t.mu.Unlock()
	for waiting := true; waiting && len(t.flights) > 0; {
		t.mu.Unlock()
		select {
		case <-t.work:
		case <-grace:
			waiting = false
		}
		t.mu.Lock()
	}
	t.closed = true
	for f := range t.flights {
		t.land(f)
	}
	t.stopTimers()
	t.account()
}

// direct passes on what operators have asked for.
func (t *term) direct(paused, requested bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.paused = paused
	if requested {
		t.requested, t.unsure = true, len(t.busy) > 0
		t.note(true)
	}
	t.dispatch()
}

// stop begins a clean handover.
func (t *term) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stopBy.IsZero() {
		t.stopBy = time.Now().Add(t.in.cfg.StopTimeout)
	}
	t.work.Send()
}

// note tells the keeper that there is something to record.
func (t *term) note(urgent bool) {
	if !t.dirty || urgent && !t.urgent {
		t.work.Send()
	}
	t.dirty, t.urgent = true, t.urgent || urgent
}
