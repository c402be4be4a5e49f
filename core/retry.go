package core

import (
	"math/rand/v2"
	"time"

	"github.com/postern/postern/internal/failure"
)

// RetryPolicy says when a failed message is tried again.
type RetryPolicy struct {
	// Backoff lists the waits after the first, second and later failures; the
	// last repeats. Each varies by up to a tenth. The default is 5 s, 15 s,
	// 1 min, 5 min, 15 min, then hourly.
	Backoff []time.Duration
	// MaxAttempts is the number of failures that makes a message DEAD. An
	// outage uses none. The default, zero, never gives up.
	MaxAttempts int
}

// Next returns the wait after the given number of failures, or false if the
// attempts are used up.
func (p RetryPolicy) Next(failures int) (time.Duration, bool) {
	return failure.Policy(p).Next(failures, rand.Int64N)
}
