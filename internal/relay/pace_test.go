package relay

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// simulate enqueues at a steady pace for a minute. If the events are the relay's own, each
// commits 3 ms later. It returns the polls, and the longest that a committed event waited.
func simulate(every time.Duration, own bool) (polls int, longest time.Duration) {
	var (
		p         pace
		committed time.Time
	)
	for at := time.Second; at < 61*time.Second; at += time.Millisecond {
		now := time.Unix(0, 0).Add(at)
		if at%every == 0 {
			if p.heard(now); own {
				committed = now.Add(3 * time.Millisecond)
			}
		}
		if p.poll(now) {
			if polls++; !committed.IsZero() && !now.Before(committed) {
				longest, committed = max(longest, now.Sub(committed)), time.Time{}
				p.saw(now, 1)
			}
		}
	}
	return polls, longest
}

func TestEnqueuesElsewhereCostFewPolls(t *testing.T) {
	t.Parallel()
	idle, _ := simulate(time.Hour, false)
	for _, every := range []time.Duration{time.Millisecond, 30 * time.Millisecond, 500 * time.Millisecond, 5 * time.Second} {
		polls, _ := simulate(every, false)
		require.LessOrEqual(t, polls, idle+vainPolls, "every %s", every)
	}
}

func TestOwnEnqueuesAreFoundAtOnce(t *testing.T) {
	t.Parallel()
	for _, every := range []time.Duration{30 * time.Millisecond, 500 * time.Millisecond, 5 * time.Second} {
		_, longest := simulate(every, true)
		require.LessOrEqual(t, longest, 2*time.Millisecond, "every %s", every)
	}
}
