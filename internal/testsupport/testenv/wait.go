package testenv

import (
	"context"
	"time"
)

// Patience is how long the helpers wait for something that should happen. It is
// generous because a test that passes does not wait it out.
const Patience = 60 * time.Second

// Eventually polls cond until it holds, and fails t after [Patience]. what
// completes the sentence "timed out waiting for ...".
func Eventually(t TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !cond(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %v waiting for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Sleep waits for d, and reports whether ctx is still alive. It paces a load or
// lets a fault last; to wait for something to happen, use [Eventually].
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
