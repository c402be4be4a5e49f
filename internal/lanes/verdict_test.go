package lanes_test

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
)

// lane is a scheduler with one lane, whose calls end at once.
type lane struct {
	*lanes.Scheduler[string]
	t   *testing.T
	now time.Time
}

func newLane(t *testing.T) *lane {
	cfg := lanes.Config{BatchSize: 1, Total: lanes.Limit{Concurrency: 4}, Rand: rand.Int64N}
	return &lane{lanes.New[string](cfg), t, time.Unix(1, 0)}
}

func (l *lane) push(key string, history lanes.History) *lanes.Item[string] {
	it := &lanes.Item[string]{Value: key, Lane: l.Lane(lanes.ID{Name: "lane"}), History: history}
	l.Push(key, it)
	return it
}

// try makes the next call, and returns how many attempts it used.
func (l *lane) try(accepted bool) (attempts int) {
	l.t.Helper()
	l.now = l.now.Add(5 * time.Second)
	b, _ := l.Next(l.now, func(string) bool { return true })
	require.NotNil(l.t, b, "nothing is offered")
	if accepted {
		l.Succeed(b, 0)
		l.Done(b.Items[0])
	} else {
		l.Fail(l.now, b, 0, failure.Failure{Kind: failure.Plain, Err: errors.New("status 500")})
	}
	l.End(l.now, b)
	for _, c := range l.Judge(l.now) {
		if l.Done(c.Message); !c.Excused {
			attempts++
		}
	}
	return attempts
}

func TestAnEventIsNotBlamedForAnEarlierOneOfItsKey(t *testing.T) {
	t.Parallel()
	l := newLane(t)
	l.push("key", lanes.Untried)
	require.Zero(t, l.try(false))
	l.push("other", lanes.Untried)
	l.try(true)
	l.push("key", lanes.Failed)
	require.Equal(t, 1, l.try(false))
	l.push("key", lanes.Failed)
	l.try(true)

	// An outage gives the key's next event the same error.
	for _, history := range []lanes.History{lanes.Untried, lanes.Failed, lanes.Failed} {
		l.push("key", history)
		require.Zero(t, l.try(false))
	}
}

func TestAClosedLaneProbesOnceItsUntriedItemsAreTakenOut(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"d", ""} {
		l := newLane(t)
		for _, failing := range []string{"a", "b", "c"} {
			l.push(failing, lanes.Untried)
		}
		untried := l.push(key, lanes.Untried)
		for range 3 {
			l.try(false)
		}
		require.True(t, untried.Lane.Blocked())
		if key == "" {
			l.Remove(untried)
		} else {
			l.Drain(key)
		}
		for range 3 {
			l.try(true)
		}
	}
}

func TestALanesOwnOutageStaysItsOwnWhileTheRestIsIdle(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0, nil)
	for _, key := range []string{"a", "b", "c"} {
		w.push("dead", key, fault{kind: failure.Unavailable})
	}
	w.runFor(time.Second, nil)
	w.push("healthy", "d", fault{})
	w.runFor(5*time.Minute, nil)
	reason, _ := w.Outage()
	require.Empty(t, reason)
	require.Zero(t, w.FailingSince(), "it would be handed over")
	require.Len(t, w.lanesOut(), 1)

	for _, key := range []string{"e", "f", "g"} {
		w.push("healthy", key, fault{kind: failure.Unavailable})
	}
	w.runFor(10*time.Second, nil)
	reason, _ = w.Outage()
	require.NotEmpty(t, reason)
	require.NotZero(t, w.FailingSince())
}

func TestOneItemWithNoKeyIsNeverAnOutage(t *testing.T) {
	t.Parallel()
	l := newLane(t)
	l.Name = func(string) string { return "the same" }
	l.push("", lanes.Untried)
	require.Zero(t, l.try(false))
	for range 5 {
		l.push("", lanes.Failed)
		require.Zero(t, l.try(false))
	}
	l.now = l.now.Add(failure.LongWhile)
	l.push("", lanes.Failed)
	require.Equal(t, 1, l.try(false))
}
