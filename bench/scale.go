package main

import (
	"context"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func init() {
	bounded := target{measure: "memory", atMost: 200, absolute: true}
	large := backlog{events: 5000, payload: 256_000}
	for _, c := range []struct {
		name, tenth string
		backlog     backlog
	}{
		{"scale", "scale/tenth", standard.of(2_000_000)},
		{"scale/256kb", "scale/256kb-tenth", large},
	} {
		register(scenario{name: c.name, systems: nullDrains(c.backlog, sizes{postern: c.backlog.events}),
			targets: []target{{atLeast: 0.9, baseline: c.tenth}, bounded}})
		register(scenario{name: c.tenth, systems: nullDrains(c.backlog, sizes{postern: c.backlog.events / 10})})
	}

	// A relay's buffers fill only when it can read faster than it can send.
	slow := core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		testenv.Sleep(ctx, time.Duration(len(batch))*2*time.Millisecond)
		return discard(ctx, batch)
	})
	register(scenario{name: "scale/256kb-slow-transport", targets: []target{bounded},
		systems: systems{postern: func(r *run) { r.drainPostern(large, slow) }}})
}
