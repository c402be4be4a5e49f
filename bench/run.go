package main

import (
	"context"
	"errors"
	"log"
	"path"
	"sync"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// run is one run of one system. It serves as the TB of testenv's helpers: any
// goroutine may fail it, and its cleanups run when it ends.
type run struct {
	testenv.TB
	ctx context.Context
	// first is true in a system's first run of a scenario.
	first bool
	// distance is added to each round trip of a relay or a writer, once it is set.
	distance time.Duration
	// gather is how long a peer's relay lets rows gather, where latency is not measured.
	gather time.Duration

	suite            *suite
	scenario, system string
	rows             []row
}

func (r *run) do(ctx context.Context, fn func(*run)) error {
	ctx, cancel := context.WithTimeout(ctx, runLimit)
	defer cancel()
	began := time.Now()
	err := testenv.Run(ctx, func(ctx context.Context, t testenv.TB) error {
		r.ctx, r.TB = ctx, t
		fn(r)
		return nil
	})
	if err != nil {
		return err
	}
	if len(r.rows) == 0 {
		return errors.New("the run reported nothing")
	}
	log.Printf("%-34s %-16s %10s %-10s (took %.1f s)", r.scenario, r.system, figure(r.rows[0].Value), r.rows[0].Unit, time.Since(began).Seconds())
	return nil
}

// must fails the run if err is not nil.
func (r *run) must(err error) { testenv.Must(r, err) }

// size applies -scale to a count.
func (r *run) size(n int) int { return max(1, int(float64(n)*r.suite.scale)) }

// duration applies -scale to a length of time.
func (r *run) duration(d time.Duration) time.Duration { return time.Duration(r.size(int(d))) }

// tuned returns a peer's setting: the best one found, unless -tune changes it.
func (r *run) tuned(name string, best int) int {
	if value, ok := r.suite.tuning[name]; ok {
		return value
	}
	return best
}

// report records the run's main figure. More is better if unit ends in "/s".
func (r *run) report(value float64, unit string) { r.measure("", value, unit) }

// measure records another figure, as the row "scenario/name".
func (r *run) measure(name string, value float64, unit string) {
	r.rows = append(r.rows, row{Scenario: path.Join(r.scenario, name), System: r.system, Value: value, Unit: unit})
}

// timed reports the rate at which fn handles n events, and their cost.
func (r *run) timed(n int, fn func()) {
	m := r.startMeter()
	began := time.Now()
	fn()
	m.finish(n, time.Since(began))
}

// parallel calls fn from that many goroutines, and waits for them.
func (r *run) parallel(workers int, fn func(worker int)) {
	var wg sync.WaitGroup
	for worker := range workers {
		wg.Go(func() { fn(worker) })
	}
	wg.Wait()
	r.must(r.ctx.Err())
}

// until polls a condition that may take as long as the run.
func (r *run) until(what string, holds func() bool) {
	for !holds() {
		if !testenv.Sleep(r.ctx, 2*time.Millisecond) {
			r.Fatalf("waiting for %s: %v", what, r.ctx.Err())
		}
	}
}

// background runs fn until stop is called or the run ends.
func (r *run) background(fn func(ctx context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := fn(ctx); ctx.Err() == nil {
			r.must(err)
		}
	})
	stop = func() {
		cancel()
		wg.Wait()
	}
	r.Cleanup(stop)
	return stop
}

// await waits for done to be closed.
func (r *run) await(done <-chan struct{}) {
	select {
	case <-done:
	case <-r.ctx.Done():
		r.must(r.ctx.Err())
	}
}
