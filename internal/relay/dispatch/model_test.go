package dispatch_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/dispatch"
	"github.com/postern/postern/internal/relay/line"
	"github.com/postern/postern/internal/relay/window"
)

type message struct {
	position int64
	key      string
	bad      bool // the destination refuses it for good
}

type call = dispatch.Call[message]

// world is a dispatcher and a destination that answers calls in any order.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	cfg    lanes.Config

	lines      *line.Lines[message]
	dispatcher *dispatch.Dispatcher[message]
	log        []*message
	waiting    map[string][]*message // by key, until delivered
	calls      []*call
}

func newWorld(t *testing.T, seed uint64) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{t: t, random: random, now: time.Unix(1, 0), waiting: map[string][]*message{}}
	w.cfg = lanes.Config{BatchSize: 1 + random.IntN(8), Total: lanes.Limit{Concurrency: 1 + random.IntN(4)}, Runs: random.IntN(2) == 0, Rand: random.Int64N}
	budget := window.NewBudget(1 << 30)
	win := window.New[message](budget)
	w.lines = line.New(win, lanes.New[*window.Entry[message]](w.cfg), outboxdb.State{}, 0)
	w.dispatcher = dispatch.New(failure.Policy{}, random.Int64N, win, budget.Account(func() {}), w.lines)
	keys := 1 + random.IntN(20)
	for p := range int64(200) {
		m := &message{position: p + 1, key: fmt.Sprint(random.IntN(keys)), bad: random.IntN(60) == 0}
		w.log, w.waiting[m.key] = append(w.log, m), append(w.waiting[m.key], m)
		e := new(window.Entry[message]).Init(m.position, m.key, m, 10, 0)
		e.Item.Lane = w.lines.Queue.Lane(lanes.ID{Name: fmt.Sprint(random.IntN(3))})
		win.Add(e, window.Flow{Paused: random.IntN(3) == 0}) // Some must be fetched.
		w.lines.Admit(e)
	}
	return w
}

func (w *world) dispatch() {
	calls, _ := w.dispatcher.Dispatch(w.now, true)
	for _, c := range calls {
		for i := range c.Missing {
			c.Missing[i].Message = w.log[c.Missing[i].Position-1]
		}
		_, over := w.dispatcher.Fetched(c)
		require.False(w.t, over)
	}
	w.calls = append(w.calls, calls...)
	require.LessOrEqual(w.t, len(w.calls), w.cfg.Total.Concurrency)
	in := map[string]*call{}
	for _, c := range w.calls {
		require.LessOrEqual(w.t, len(c.Batch), w.cfg.BatchSize)
		for _, m := range c.Batch {
			require.True(w.t, in[m.key] == nil || in[m.key] == c && w.cfg.Runs, "key %s is in flight twice", m.key)
			in[m.key] = c
		}
	}
}

func (w *world) answer(down bool) {
	i := w.random.IntN(len(w.calls))
	c := w.calls[i]
	w.calls = slices.Delete(w.calls, i, i+1)
	result := dispatch.Result{Tried: len(c.Batch), Failures: make([]*failure.Failure, len(c.Batch))}
	if w.random.IntN(10) == 0 {
		result.Tried = w.random.IntN(len(c.Batch))
	}
	refused := map[string]bool{}
	for i, m := range c.Batch[:result.Tried] {
		switch {
		case down:
			result.Failures[i] = &failure.Failure{Kind: failure.Unavailable, Code: "down", Err: errors.New("down")}
		case m.bad || refused[m.key]:
			result.Failures[i], refused[m.key] = &failure.Failure{Kind: failure.Permanent, Code: "bad", Err: errors.New("bad")}, true
		default:
			require.Same(w.t, w.waiting[m.key][0], m, "sent twice or out of order")
			w.waiting[m.key] = w.waiting[m.key][1:]
		}
	}
	w.dispatcher.Finish(w.now, c, result, false)
	w.dispatcher.Finish(w.now, c, result, false) // as a late watchdog does
}

func TestOnlyBadEventsDieAndTheyHoldTheirKeys(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		w := newWorld(t, seed)
		from := w.random.IntN(2) * w.random.IntN(30)
		to := from + w.random.IntN(100)
		for steps := 0; w.lines.Queue.Len() > 0 || len(w.calls) > 0; steps++ {
			require.Less(t, steps, 5000, "seed %d: stalled", seed)
			w.now = w.now.Add(100 * time.Millisecond)
			down := steps >= from && steps < to
			if w.dispatch(); len(w.calls) > 0 {
				w.answer(down)
			}
		}

		parks := map[int64]outboxdb.Park{}
		for _, p := range w.lines.Journal.Take().Parks {
			parks[p.Position] = p
		}
		for _, rest := range w.waiting {
			for i, m := range rest {
				switch p := parks[m.position]; {
				case i > 0:
					require.Equal(t, outboxdb.Held, p.Status, "seed %d", seed)
				case p.Status == outboxdb.Failed:
					// It failed as the outage began, while a later one succeeded.
					require.True(t, from > 0 && p.Attempts == 0, "seed %d: the outage was put on an event", seed)
				default:
					require.True(t, m.bad && p.Status == outboxdb.Dead, "seed %d: a good event is left", seed)
				}
				delete(parks, m.position)
			}
		}
		require.Empty(t, parks, "seed %d: a delivered event is parked", seed)
	}
}
