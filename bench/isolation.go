package main

import (
	"context"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	// alone is Postern with a scenario's healthy traffic, and none of its trouble.
	alone = "postern-alone"
	// troublePrefix starts the id of each event that is not of the healthy traffic.
	troublePrefix = "trouble-"

	steadyRate   = 400 // events a second: a quarter of what the webhook's 32 slots can send
	steadyEvents = 10 * steadyRate
)

var (
	keepsRate     = target{atLeast: 0.9, against: alone}
	withinASecond = target{atMost: 1000, absolute: true}
)

// besideAlone returns the systems of a job that runs with its trouble, and without.
func besideAlone(job func(r *run, troubled bool)) systems {
	return systems{postern: func(r *run) { job(r, true) }, alone: func(r *run) { job(r, false) }}
}

// asTrouble gives a message to a tenant, with an id and a key that no healthy one has.
func asTrouble(m *core.Message, tenant string) {
	m.ID, m.Tenant, m.AggregateID = troublePrefix+m.ID, tenant, troublePrefix+m.AggregateID
	m.Key = tenant + ":" + m.AggregateID
}

// traffic is healthy events that are written, in order, while a relay runs.
type traffic struct {
	r     *run
	write writer
	tally *tally
	clock *stopwatch
	// beside returns the trouble to write with healthy event i, if there is any.
	beside  func(i int) *core.Message
	written int
}

func (r *run) newTraffic(url string, b backlog) *traffic {
	r.exec(url, "DROP TABLE IF EXISTS quote", quoteTableSQL)
	return &traffic{
		r: r, write: posternOnPgx(r, url), tally: newTally(b, true), clock: r.stopwatchFor(b.events),
		beside: func(int) *core.Message { return nil },
	}
}

// watch returns a transport that checks off the healthy events that next acknowledges.
func (t *traffic) watch(next core.Transport) core.Transport {
	return onAcknowledged(next, func(m *core.Message) {
		if !strings.HasPrefix(m.ID, troublePrefix) {
			t.clock.arrived(m.ID, m.Payload)
			t.tally.arrived(m.ID, m.Payload)
		}
	})
}

// onAcknowledged returns a transport that tells of each message that next acknowledges.
func onAcknowledged(next core.Transport, tell func(*core.Message)) core.Transport {
	return withTraits{core.TraitsOf(next), func(ctx context.Context, batch []*core.Message) []error {
		outcomes := next.Publish(ctx, batch)
		for i, err := range outcomes {
			if err == nil {
				tell(batch[i])
			}
		}
		return outcomes
	}}
}

// commit writes the next n events in one transaction.
func (t *traffic) commit(n int) {
	var messages []*core.Message
	for i := t.written; i < t.written+n; i++ {
		messages = append(messages, t.tally.backlog.message(i))
		if m := t.beside(i); m != nil {
			messages = append(messages, m)
		}
	}
	t.r.must(t.write(t.r.ctx, 0, messages))
	for now := time.Now(); n > 0; n, t.written = n-1, t.written+1 {
		t.clock.commits[t.written] = now
	}
}

// await returns once all that were written have arrived.
func (t *traffic) await() {
	t.r.until("the healthy events", func() bool { return t.tally.progress(t.r) >= t.written })
}

// burst writes n events as fast as it can, and waits for them.
func (t *traffic) burst(n int) {
	for ; n > 0; n -= 500 {
		t.commit(min(n, 500))
	}
	t.await()
}

// steady writes n events at steadyRate, waits for them, and returns their delays.
func (t *traffic) steady(n int) (p50, p99 float64) {
	from, began := t.written, time.Now()
	for t.written < from+n {
		testenv.Sleep(t.r.ctx, time.Until(began.Add(time.Duration(t.written-from+1)*time.Second/steadyRate)))
		t.commit(from + min(n, int(time.Since(began)*steadyRate/time.Second)) - t.written)
	}
	t.await()
	return t.clock.percentiles(from, t.written)
}
