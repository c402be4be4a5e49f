package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// injectFaults starts faults at random times until ctx ends, mends what is still
// broken, and returns how many came about. The seed fixes the plan; a fault whose
// target is still busy with another is left out.
func (w *world) injectFaults(ctx context.Context) (total int) {
	random := rand.New(rand.NewPCG(w.seed, 0))
	var (
		running sync.WaitGroup
		busy    sync.Map
		mu      sync.Mutex
		counts  = map[string]int{}
	)
	for testenv.Sleep(ctx, time.Duration(random.ExpFloat64()*float64(w.every))) {
		d := upTo(random, w.longest)
		f := w.draw(random, d)
		if _, taken := busy.LoadOrStore(f.target, true); taken {
			continue
		}
		running.Go(func() {
			defer busy.Delete(f.target)
			w.out.Printf("%s: %s, for %v", f.kind, strings.TrimSpace(f.target+" "+f.detail), d)
			if f.inject(ctx, func() { testenv.Sleep(ctx, d) }) {
				mu.Lock()
				defer mu.Unlock()
				counts[f.kind]++
				total++
			}
		})
	}
	running.Wait()

	var summary []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		summary = append(summary, fmt.Sprintf("%s %d", kind, counts[kind]))
	}
	w.out.Printf("faults: %s", strings.Join(summary, ", "))
	return total
}

// upTo returns a duration that is mostly brief, and now and then near the limit.
func upTo(random *rand.Rand, limit time.Duration) time.Duration {
	share := random.Float64()
	return time.Duration(share * share * float64(limit)).Round(time.Millisecond)
}
