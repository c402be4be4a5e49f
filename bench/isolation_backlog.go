package main

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
)

// defaultBufferBytes is the default of [core.RelayConfig.MaxBufferBytes].
const defaultBufferBytes = 64 << 20

func init() {
	targets := []target{withinASecond, {measure: "heap", atMost: defaultBufferBytes / megabyte, absolute: true}}
	for _, b := range []backlog{
		{name: "noisy", events: 1_000_000, edit: func(_ int, m *core.Message) { asTrouble(m, "noisy") }},
		// This key shares its lane with healthy ones.
		{name: "slow-key", events: 2_000_000, keys: 1, edit: func(_ int, m *core.Message) { asTrouble(m, "t0000") }},
	} {
		register(scenario{name: "isolation/" + b.name, systems: besideAlone(b.inTheWay), targets: targets})
	}
}

// inTheWay measures the delay of healthy traffic that is written after b.
func (b backlog) inTheWay(r *run, troubled bool) {
	b.events = r.size(b.events)
	var url string
	if troubled {
		url = r.posternBacklog(b)
		r.exec(url, fmt.Sprint("DELETE FROM postern.outbox WHERE position > ", b.events)) // An earlier run's traffic.
	} else {
		url = r.database()
	}
	steady := r.size(steadyEvents)
	t, waiting := r.newTraffic(url, backlog{events: 1 + steady, keys: 1000}.among(100)), newTally(b, true)

	// At the endpoint's pace the backlog would outlast the run, so in the end it is discarded.
	var hurry atomic.Bool
	hook := r.webhookPerTenant(r.slowEndpoint())
	to := withTraits{hook.Traits(), func(ctx context.Context, batch []*core.Message) []error {
		if hurry.Load() {
			return discard(ctx, batch)
		}
		return hook.Publish(ctx, batch)
	}}
	routes := b.routesTo(onAcknowledged(t.watch(to), func(m *core.Message) {
		if id, ok := strings.CutPrefix(m.ID, troublePrefix); ok {
			waiting.arrived(id, m.Payload)
		}
	}))

	m, heap := r.startMeter(), r.watchHeap()
	began := time.Now()
	r.startPostern(url, core.RelayConfig{Routes: routes})
	t.burst(1)
	setAside := time.Since(began)

	p50, p99 := t.steady(steady)
	r.report(p99, "ms")
	r.measure("p50", p50, "ms")
	if troubled {
		r.measure("set-aside", setAside.Seconds(), "s")
		left := b.events - waiting.progress(r)
		hurry.Store(true)
		waiting.start()
		r.measure("backlog", float64(left)/waiting.wait(r).Seconds(), "events/s")
	}
	r.measure("heap", heap()/megabyte, "MB")
	_, memory := m.process()
	r.measure("resident", memory/megabyte, "MB")
}
