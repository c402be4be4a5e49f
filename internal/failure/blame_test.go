package failure_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
)

type call struct {
	try     failure.Try
	message int
	failed  bool
	ends    time.Time
}

// run sends each of 100 messages, on a key of its own, in calls that end in any
// order. It returns those that were parked with an attempt counted.
func run(t *testing.T, seed uint64, kind failure.Kind, fails func(message int, elapsed time.Duration) bool) (parked []int) {
	var (
		random, start = rand.New(rand.NewPCG(seed, 0)), time.Unix(1, 0)
		blame         failure.Blame[int]
		waiting       = random.Perm(100)
		calls         []call
		repeat        = map[int]bool{}
		concurrency   = 1 + random.IntN(4)
		lastProbe     time.Time
	)
	park := func(cases []failure.Case[int]) {
		for _, c := range cases {
			parked = append(parked, c.Message)
		}
	}
	for now := start; len(waiting)+len(calls) > 0; now = now.Add(10 * time.Millisecond) {
		require.Less(t, now.Sub(start), 5*time.Minute, "seed %d: stalled", seed)
		for len(waiting) > 0 && len(calls) < concurrency {
			try, at := blame.Next(now, false)
			if at.After(now) {
				require.LessOrEqual(t, at.Sub(now), 2*time.Second, "seed %d: probes are too far apart", seed)
				break
			}
			if try.Probe {
				require.GreaterOrEqual(t, now.Sub(lastProbe), 50*time.Millisecond, "seed %d: probes are too close", seed)
				blame.Probe(now)
				lastProbe = now
			}
			c := call{try, waiting[0], fails(waiting[0], now.Sub(start)), now}
			if random.IntN(8) == 0 {
				c.ends = now.Add(3 * time.Second) // It may outlast the outage that it met.
			}
			calls, waiting = append(calls, c), waiting[1:]
		}
		if len(calls) == 0 {
			park(blame.Undecided())
			continue
		}
		i := slices.IndexFunc(calls, func(c call) bool { return c.ends.Before(now) })
		if i < 0 {
			continue
		}
		c := calls[i]
		calls = slices.Delete(calls, i, i+1)
		var cases []failure.Case[int]
		if c.failed {
			f := failure.Failure{Kind: kind, Code: "code", Err: errors.New("no")}
			cases = append(cases, failure.Case[int]{Failure: f, Message: c.message, Key: fmt.Sprint(c.message), Repeat: repeat[c.message]})
		}
		v := blame.Judge(now, c.try, !c.failed, cases)
		park(v.Park)
		for _, c := range v.Retry {
			waiting, repeat[c.Message] = append(waiting, c.Message), true
		}
	}
	park(blame.Undecided())
	return parked
}

func TestOutageParksNothing(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		length := time.Duration(1+seed) * 300 * time.Millisecond
		for _, kind := range []failure.Kind{failure.Unavailable, failure.Plain} {
			require.Empty(t, run(t, seed, kind, func(_ int, elapsed time.Duration) bool { return elapsed < length }), "seed %d, %s", seed, kind)
		}
	}
}

func TestBadMessagesAreParkedOnceEach(t *testing.T) {
	t.Parallel()
	for seed := range uint64(100) {
		for kind, bad := range map[failure.Kind][]int{failure.Plain: {3, 7}, failure.Retryable: {1, 2, 3, 4, 5}, failure.Permanent: {1, 2, 3, 4, 5}} {
			parked := run(t, seed, kind, func(message int, _ time.Duration) bool { return slices.Contains(bad, message) })
			require.ElementsMatch(t, bad, parked, "seed %d, %s", seed, kind)
		}
	}
}
