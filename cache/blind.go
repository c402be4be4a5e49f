package cache

import (
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// blindWait is the longest that a blind load waits for the one before it.
const blindWait = 100 * time.Millisecond

// blindLoads shares loads for which there is no lease. Nothing says whether a
// running one has been invalidated, so calls share only one that has yet to begin.
type blindLoads struct {
	next singleflight.Group
	// running holds, by key, a channel that the latest load closes as it ends.
	running sync.Map
}

func (b *blindLoads) join(key string, load func() (any, error)) <-chan singleflight.Result {
	return b.next.DoChan(key, func() (any, error) {
		done := make(chan struct{})
		defer close(done)
		defer b.running.CompareAndDelete(key, done)
		if last, ok := b.running.Swap(key, done); ok {
			select {
			case <-last.(chan struct{}):
			case <-time.After(blindWait):
			}
		}
		b.next.Forget(key)
		return load()
	})
}
