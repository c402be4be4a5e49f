package main

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	latencyInterval = time.Millisecond
	latencyWarmUp   = 500
	latencyEvents   = 2500
	oldGaps         = 100_000
)

func init() {
	targets := []target{{atMost: 1}, {atMost: 10, absolute: true}}
	ours := posternOutbox(posternOnPgx)
	register(scenario{name: "latency", targets: targets, systems: withPeers(ours, latency)})
	register(scenario{name: "latency/old-transaction", targets: targets, systems: withPeers(ours, latencyBehindOldTransaction)})
	register(scenario{name: "latency/sql-writer", targets: targets[1:], systems: systems{postern: latency(posternOutbox(posternInSQL))}})
}

func latency(o outbox) func(*run) {
	return func(r *run) {
		url, write := o.open(r)
		s := r.newStopwatch()
		o.relay(r, url, s)
		m := r.startMeter()
		s.writeAll(write)
		s.report(latencyWarmUp)
		m.cost(len(s.commits))
	}
}

// latencyBehindOldTransaction keeps a writer's transaction open while the events
// are written. Watermill delivers nothing until it ends.
func latencyBehindOldTransaction(o outbox) func(*run) {
	return func(r *run) {
		url, write := o.open(r)
		old, err := r.pool(url, 1).Begin(r.ctx)
		r.must(err)
		defer old.Rollback(r.ctx)
		_, err = old.Exec(r.ctx, "INSERT INTO quote VALUES (-1, 0)")
		r.must(err)

		earlier := 0
		if ours(r.system) {
			// Only a cursor has gaps. The old transaction could yet fill any of them.
			_, err = old.Exec(r.ctx, "SELECT postern.enqueue($1, $2, 'Old', '')", benchRoute, benchTopic)
			r.must(err)
			earlier = r.size(oldGaps)
			r.seedPostern(url, backlog{events: earlier, payload: 16, edit: func(i int, m *core.Message) {
				m.ID, m.Type, m.Position = "earlier-"+m.ID, "Earlier", int64(2*i+2)
			}})
		}
		s := r.newStopwatch()
		o.relay(r, url, s)
		testenv.Eventually(r, "the earlier events", func() bool { return s.others.Load() >= int64(earlier) })

		s.writeAll(write)
		if r.system == "watermill" {
			r.must(old.Rollback(r.ctx))
		}
		s.report(latencyWarmUp)
	}
}

// stopwatch times each event from the return of its commit to its arrival. It is
// a transport; a system that delivers elsewhere calls arrived.
type stopwatch struct {
	r       *run
	commits []time.Time
	// others counts arrivals that writeAll did not write.
	others atomic.Int64

	mu       sync.Mutex
	arrivals []time.Time
}

func (r *run) newStopwatch() *stopwatch { return r.stopwatchFor(latencyWarmUp + r.size(latencyEvents)) }

func (r *run) stopwatchFor(n int) *stopwatch {
	return &stopwatch{r: r, commits: make([]time.Time, n), arrivals: make([]time.Time, n)}
}

func (s *stopwatch) Publish(ctx context.Context, batch []*core.Message) []error {
	for _, m := range batch {
		s.arrived(m.ID, m.Payload)
	}
	return discard(ctx, batch)
}

func (s *stopwatch) arrived(id string, _ []byte) {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := eventNumber(id); i < 0 || i >= len(s.arrivals) {
		s.others.Add(1)
	} else if s.arrivals[i].IsZero() {
		s.arrivals[i] = now
	}
}

// writeAll commits 1,000 events a second. Each is due at a fixed time, so a slow
// commit does not slow those after it.
func (s *stopwatch) writeAll(write writer) {
	began := time.Now()
	s.r.parallel(writerConnections/2, func(worker int) {
		for i := worker; i < len(s.commits); i += writerConnections / 2 {
			messages := []*core.Message{standard.message(i)}
			testenv.Sleep(s.r.ctx, time.Until(began.Add(time.Duration(i)*latencyInterval)))
			s.r.must(write(s.r.ctx, standard.key(i), messages))
			s.commits[i] = time.Now()
		}
	})
}

// report waits for every event, and reports the 99th percentile, after so many, as the main figure.
func (s *stopwatch) report(warmUp int) {
	testenv.Eventually(s.r, "every event to arrive", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return !slices.ContainsFunc(s.arrivals, time.Time.IsZero)
	})
	p50, p99 := s.percentiles(warmUp, len(s.commits))
	s.r.report(p99, "ms")
	s.r.measure("p50", p50, "ms")
}

// percentiles returns the milliseconds that a range of events took. All have arrived.
func (s *stopwatch) percentiles(from, to int) (p50, p99 float64) {
	var delays []time.Duration
	for i := from; i < to; i++ {
		// An event can arrive before its writer has heard of the commit.
		delays = append(delays, max(0, s.arrivals[i].Sub(s.commits[i])))
	}
	slices.Sort(delays)
	return milliseconds(delays[len(delays)/2]), milliseconds(delays[len(delays)*99/100])
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
