package main

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/postern/postern/core"
)

func init() {
	register(scenario{name: "shapes/tiny", systems: nullDrains(backlog{payload: 16}, sizes{300_000, 50_000, 0, 30_000})})
	register(scenario{name: "shapes/1mb", systems: nullDrains(backlog{payload: 1_000_000}, sizes{500, 300, 0, 60})})
	register(scenario{name: "shapes/skewed", systems: kafkaDrains(fakeKafka, backlog{skewed: true}, sizes{200_000, 40_000, 0, 0})})
	register(scenario{name: "shapes/2ms-away", systems: kafkaDrains(func(r *run) *cluster {
		r.distance = 2 * time.Millisecond
		return fakeKafka(r)
	}, standard, sizes{200_000, 30_000, 12_000, 300})})

	register(scenario{name: "shapes/failing", systems: systems{
		postern: func(r *run) {
			r.drainPostern(standard.of(200_000), failingOnce(), func(cfg *core.RelayConfig) {
				cfg.Routes[0].Retry.Backoff = []time.Duration{10 * time.Millisecond}
			})
		},
		"skip-locked": func(r *run) { r.drainSkipLocked(standard.of(40_000), failingOnce()) },
	}})
}

// failingOnce returns a transport that refuses one event in a hundred, the first
// time that it sees it.
func failingOnce() core.Transport {
	var failed sync.Map
	refusal := core.Retryable(errors.New("refused for the benchmark"))
	return core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		outcomes := make([]error, len(batch))
		for i, m := range batch {
			if n := eventNumber(m.ID); n%100 == 0 {
				if _, again := failed.LoadOrStore(n, true); !again {
					outcomes[i] = refusal
				}
			}
		}
		return outcomes
	})
}
