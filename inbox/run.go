package inbox

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/wake"
)

// run is the state of one call of Run.
type run struct {
	*Consumer
	queue   *queue
	feeds   feeds
	working sync.WaitGroup
	watch   crashWatch
	pollNow wake.Signal
	// changesSettings is set once a handler has changed its role or search path in a batch.
	changesSettings atomic.Bool
	// wary counts the batches that are yet to set savepoints.
	wary         atomic.Int32
	splitWarning rate.Sometimes
	// unbatched is set by stopBatching.
	unbatched atomic.Bool
	// cutOffAt is since when the database has been away long enough for a hand-over, or nil.
	cutOffAt atomic.Pointer[time.Time]
	// present is the name that the consumer has in the database.
	present atomic.Pointer[string]
	renamed wake.Signal
	// caller is nil unless the consumer is an effect.
	caller *caller

	local residence

	// paused is what the poll last saw.
	paused pause.Set

	pollLoop    loop
	workerLoops []loop
	calls       atomic.Int32 // see worker
}

func newRun(c *Consumer) *run {
	// Workers beyond the pool's size would wait behind slow handlers, take that
	// for an outage, and get the connection that a failure needs to be parked.
	workers := min(c.cfg.Workers, cmp.Or(c.poolSize(), c.cfg.Workers))
	r := &run{Consumer: c, pollNow: wake.New(), renamed: wake.New(), workerLoops: make([]loop, workers)}
	r.splitWarning.Interval, r.local.rung = time.Minute, wake.New()
	r.queue = newQueue(c.cfg, workers, r.pollNow)
	if c.effect != nil {
		r.caller, r.queue.storesAll = newCaller(r), true
	}
	return r
}

// serve stops in steps: no new work, then the handlers, then the sources, which
// by then have every acknowledgement.
func (r *run) serve(ctx context.Context, sources []Source) error {
	working, interrupt := context.WithCancel(context.WithoutCancel(ctx))
	defer interrupt()
	consuming, stopSources := context.WithCancel(context.WithoutCancel(ctx))
	defer stopSources()
	group, ctx := errgroup.WithContext(ctx)

	r.working.Add(len(r.workerLoops))
	r.working.Go(func() { r.underPresentName(ctx, r.retain) })
	group.Go(func() error {
		r.supervise(working, consuming.Done())
		return nil
	})
	r.working.Go(func() { r.watchForStalls(ctx) })
	group.Go(func() error { return r.poll(ctx) })
	for _, source := range sources {
		group.Go(func() error { return r.consume(consuming, source) })
	}
	var calling sync.WaitGroup
	if r.caller != nil {
		calling.Go(func() { r.caller.serve(working, ctx.Done()) })
	}

	<-ctx.Done()
	patience := time.AfterFunc(r.cfg.StopTimeout, func() {
		r.queue.stop()
		interrupt()
	})
	calling.Wait() // The workers record its results.
	r.queue.stop()
	r.working.Wait()
	patience.Stop()
	if r.caller != nil {
		r.caller.surrender(working)
	}
	stopSources()
	r.queue.close()
	return group.Wait()
}

// supervise starts the workers, and until stop acts on whatever takes too long.
func (r *run) supervise(ctx context.Context, stop <-chan struct{}) {
	workers := make([]*worker, len(r.workerLoops))
	for i := range workers {
		workers[i] = &worker{loop: &r.workerLoops[i], calls: &r.calls}
		go r.work(ctx, workers[i])
	}
	ticker := time.NewTicker(250 * time.Millisecond)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return
		case <-ticker.C:
		}
		now := time.Now()
		for i, w := range workers {
			if call, abandoned := w.abandon(now); abandoned {
				workers[i] = r.replace(ctx, w, call)
			}
		}
		r.followDatabase(now)
		r.queue.review(now)
	}
}
