// Package wake tells the relays of this process that an event is on its way,
// which spares business transactions the server-wide lock of NOTIFY.
package wake

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Signal holds at most one pending wake-up.
type Signal chan struct{}

// New returns a Signal with nothing pending.
func New() Signal { return make(Signal, 1) }

// Send wakes the receiver, now or at its next wait. It never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Sleep waits for d or for ctx to end, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

var (
	mu        sync.RWMutex
	listeners []Signal
)

// Listen makes All send to s until stop is called.
func Listen(s Signal) (stop func()) {
	mu.Lock()
	defer mu.Unlock()
	listeners = append(listeners, s)
	return func() {
		mu.Lock()
		defer mu.Unlock()
		listeners = slices.DeleteFunc(listeners, func(l Signal) bool { return l == s })
	}
}

// All sends to every listener.
func All() {
	mu.RLock()
	defer mu.RUnlock()
	for _, s := range listeners {
		s.Send()
	}
}
