// Package lifecycle starts and stops the parts of a process in order.
package lifecycle

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/wake"
)

// startPatience is how long a stage that is not ready keeps the next one waiting.
// Every part outlasts an outage, so none is a reason not to start.
const startPatience = 5 * time.Second

// Part is something that runs until its context ends.
type Part struct {
	Run func(context.Context) error
	// Ready, if set, returns nil once the part can take on work.
	Ready func() error
}

// Stage is parts that start together, and stop together.
type Stage []Part

// Run starts each stage once the one before is ready, and stops them in reverse when
// ctx ends or a part returns. It calls started when all run, with a context that ends
// as the stop begins. It returns the parts' errors once all have returned.
func Run(ctx context.Context, stages []Stage, started func(running context.Context)) error {
	running, stop := context.WithCancel(ctx)
	defer stop()
	var stops []func() error
	for _, stage := range stages {
		if running.Err() == nil {
			stops = append(stops, stage.start(context.WithoutCancel(ctx), stop))
			stage.awaitReady(running)
		}
	}
	if running.Err() == nil {
		started(running)
	}
	<-running.Done()
	var err error
	for _, stop := range slices.Backward(stops) {
		err = errors.Join(err, stop())
	}
	return err
}

func (s Stage) start(ctx context.Context, returned func()) (stop func() error) {
	ctx, cancel := context.WithCancel(ctx)
	var parts sync.WaitGroup
	errs := make([]error, len(s))
	for i, part := range s {
		parts.Go(func() {
			defer returned()
			errs[i] = part.Run(ctx)
		})
	}
	return func() error {
		cancel()
		parts.Wait()
		return errors.Join(errs...)
	}
}

func (s Stage) awaitReady(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	for _, part := range s {
		for part.Ready != nil && part.Ready() != nil {
			if !wake.Sleep(ctx, 2*time.Millisecond) {
				return
			}
		}
	}
}
