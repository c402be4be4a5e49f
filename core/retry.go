package core

import (
	"fmt"
	"math/rand/v2"
	"time"
)

var defaultBackoff = []time.Duration{
	5 * time.Second, 15 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour,
}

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
	if p.MaxAttempts > 0 && failures >= p.MaxAttempts {
		return 0, false
	}
	steps := p.Backoff
	if len(steps) == 0 {
		steps = defaultBackoff
	}
	wait := steps[min(max(failures, 1), len(steps))-1]
	return wait - wait/10 + rand.N(wait/5+1), true
}

// Validate returns an error that names the first bad field.
func (p RetryPolicy) Validate() error {
	if p.MaxAttempts < 0 {
		return fmt.Errorf("Retry.MaxAttempts is %d; it must not be negative", p.MaxAttempts)
	}
	for i, wait := range p.Backoff {
		if wait <= 0 {
			return fmt.Errorf("Retry.Backoff[%d] is %s; it must be positive", i, wait)
		}
	}
	return nil
}
