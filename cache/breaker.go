package cache

import (
	"sync/atomic"
	"time"
)

const (
	breakerFailures = 3
	breakerPause    = time.Second
)

// breaker spares readers the wait for a Redis that is down: after a few failures
// in a row, it lets one call through per pause until one succeeds.
type breaker struct {
	failures atomic.Int64
	lastTry  atomic.Pointer[time.Time]
}

func (b *breaker) allow() bool {
	if b.failures.Load() < breakerFailures {
		return true
	}
	last, now := b.lastTry.Load(), time.Now()
	return now.Sub(*last) >= breakerPause && b.lastTry.CompareAndSwap(last, &now)
}

func (b *breaker) fail() {
	b.lastTry.Store(new(time.Now()))
	b.failures.Add(1)
}

func (b *breaker) succeed() {
	if b.failures.Load() != 0 { // Keeps hits from writing to shared memory.
		b.failures.Store(0)
	}
}
