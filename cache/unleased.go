package cache

import (
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// unleasedWait is the longest that a load without a lease waits for the one before it.
const unleasedWait = 100 * time.Millisecond

// unleasedLoads shares loads for which there is no lease. Nothing says whether a
// running one has been invalidated, so calls share only one that has yet to begin.
type unleasedLoads struct {
	next singleflight.Group
	// running holds, by key, a channel that the latest load closes as it ends.
	running sync.Map
}

func (u *unleasedLoads) join(key string, load func() (any, error)) <-chan singleflight.Result {
	return u.next.DoChan(key, func() (any, error) {
		done := make(chan struct{})
		defer close(done)
		defer u.running.CompareAndDelete(key, done)
		if last, ok := u.running.Swap(key, done); ok {
			select {
			case <-last.(chan struct{}):
			case <-time.After(unleasedWait):
			}
		}
		u.next.Forget(key)
		return load()
	})
}
