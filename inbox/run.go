package inbox

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

// run is the state of one call of Run.
type run struct {
	*Consumer
	queue   *queue
	watch   crashWatch
	pollNow wake.Signal
	// changesSettings is set once a handler has changed its role or search path in a batch.
	changesSettings atomic.Bool
	// unbatched is set by stopBatching.
	unbatched atomic.Bool
	// present is the name that the consumer has in the database.
	present atomic.Pointer[string]
	renamed wake.Signal

	pollLoop    loop
	workerLoops []loop
}

func newRun(c *Consumer) *run {
	r := &run{Consumer: c, pollNow: wake.New(), renamed: wake.New(), workerLoops: make([]loop, c.cfg.Workers)}
	r.queue = newQueue(c.cfg, r.pollNow)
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

	var workers sync.WaitGroup
	// Workers beyond the pool's size would wait behind slow handlers, take that
	// for an outage, and get the connection that a failure needs to be parked.
	for i := range min(r.cfg.Workers, cmp.Or(r.poolSize(), r.cfg.Workers)) {
		workers.Go(func() { r.work(working, &workers, &r.workerLoops[i]) })
	}
	workers.Go(func() { r.underPresentName(ctx, r.retain) })
	group.Go(func() error { return r.poll(ctx) })
	for _, source := range sources {
		group.Go(func() error {
			if err := source.Consume(r.withCustody(consuming), r.deliver); consuming.Err() == nil {
				return err
			} else if err != nil && err != consuming.Err() { //nolint:errorlint // Only the bare one says nothing.
				r.cfg.Logger.Warn("inbox source did not stop cleanly; some messages may come again", "reason", redact.Text(err))
			}
			return nil
		})
	}

	<-ctx.Done()
	r.queue.stop()
	patience := time.AfterFunc(r.cfg.StopTimeout, interrupt)
	workers.Wait()
	patience.Stop()
	stopSources()
	r.queue.close()
	return group.Wait()
}

func (r *run) deliver(ctx context.Context, m Message, ack func()) error {
	t := r.newTask(ctx, m)
	t.ack = ack
	return r.queue.push(t)
}

func (r *run) work(ctx context.Context, workers *sync.WaitGroup, loop *loop) {
	var batch []*task
	var probe bool
	defer func() {
		// Nothing stops a runtime.Goexit, so a new worker takes this one's place.
		if len(batch) > 0 {
			failed := &handlerError{err: errGoexit}
			for _, t := range batch {
				failed, t.exit = cmp.Or(t.exit, failed), nil
			}
			r.queue.finish(batch, probe, r.blame(ctx, batch, failed))
			workers.Go(func() { r.work(ctx, workers, loop) })
		}
	}()
	for {
		loop.end()
		if batch, probe = r.queue.take(batch[:0]); len(batch) == 0 {
			return
		}
		loop.begin(len(batch), r.cfg.Timeout)
		r.queue.finish(batch, probe, r.processStorable(ctx, batch))
		clear(batch)
	}
}
