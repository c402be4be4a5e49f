package lanes_test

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
)

const (
	tick    = 10 * time.Millisecond
	timeout = 3 * time.Second
)

// fault is how a destination treats an event. The zero value accepts it at once.
type fault struct {
	kind  failure.Kind
	hangs bool
}

type event struct {
	key, lane string
	item      lanes.Item[*event]
	bad       fault
	pushedAt  time.Time
	delivered time.Time
	parked    bool
	attempts  int
}

type call struct {
	*lanes.Batch[*event]
	faults []fault
	ends   time.Time
}

// world is a scheduler and a destination, on a virtual clock. A parked event stays
// parked, with the rest of its key.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	cfg    lanes.Config
	*lanes.Scheduler[*event]

	timeout time.Duration
	// failsWhole gives a fault to every item of its call.
	failsWhole bool

	down    func(lane string) fault
	events  []*event
	waiting map[string][]*event // by key, until delivered
	calls   []call
	// nextAt is when the scheduler said to ask again, unless something changes.
	nextAt  time.Time
	changed bool
}

func newWorld(t *testing.T, seed uint64, adjust func(*lanes.Config)) *world {
	random := rand.New(rand.NewPCG(seed, 0))
	cfg := lanes.Config{BatchSize: []int{1, 1, 20}[random.IntN(3)], Runs: random.IntN(2) == 0, OneTenant: random.IntN(4) == 0, Rand: random.Int64N}
	if cfg.Total.Concurrency = []int{1, 4, 32}[random.IntN(3)]; adjust != nil {
		adjust(&cfg)
	}
	return &world{
		t: t, random: random, now: time.Unix(1, 0), cfg: cfg, timeout: timeout, Scheduler: lanes.New[*event](cfg),
		down: func(string) fault { return fault{} }, waiting: map[string][]*event{},
	}
}

func (w *world) push(lane, key string, bad fault) *event {
	e := &event{key: key, lane: lane, bad: bad, pushedAt: w.now}
	held := len(w.waiting[key]) > 0 && w.waiting[key][0].parked
	w.events, w.waiting[key], w.changed = append(w.events, e), append(w.waiting[key], e), true
	if e.item.Value, e.item.Lane = e, w.Lane(lanes.ID{Name: lane}); !held {
		w.Push(key, &e.item)
	}
	return e
}

func (w *world) finish(c call) {
	var unsent []*lanes.Item[*event]
	stopped := map[string]bool{}
	for i, it := range c.Items {
		switch e := it.Value; {
		case stopped[e.key]:
			unsent = append(unsent, it)
		case c.faults[i].kind != "":
			stopped[e.key] = true
			fail := w.Fail
			if w.failsWhole && len(c.Items) > 1 {
				fail = w.FailWithOthers
			}
			fail(w.now, c.Batch, i, failure.Failure{Kind: c.faults[i].kind, Code: "no", Err: errors.New("no")})
		default:
			require.Same(w.t, w.waiting[e.key][0], e, "sent twice or out of order")
			w.waiting[e.key], e.delivered = w.waiting[e.key][1:], w.now
			w.Succeed(c.Batch, i)
			w.Done(it)
		}
	}
	for _, it := range slices.Backward(unsent) {
		w.Return(it)
	}
	w.End(w.now, c.Batch)
	for _, parked := range w.Judge(w.now) {
		e := parked.Message.Value
		if e.parked = true; !parked.Excused && parked.Kind != failure.Unavailable {
			e.attempts++
		}
		w.Done(parked.Message)
		w.Drain(e.key)
	}
	w.changed = true
}

func (w *world) step() {
	w.now = w.now.Add(tick)
	for _, c := range slices.Clone(w.calls) {
		if !c.ends.After(w.now) {
			w.calls = slices.DeleteFunc(w.calls, func(other call) bool { return other.Batch == c.Batch })
			w.finish(c)
		}
	}
	if !w.changed && (w.nextAt.IsZero() || w.nextAt.After(w.now)) {
		return
	}
	for w.changed = false; ; {
		b, at := w.Next(w.now, func(*event) bool { return true })
		if w.nextAt = at; b == nil {
			break
		}
		c := call{Batch: b, ends: w.now.Add(time.Duration(1+w.random.IntN(3)) * tick)}
		for _, it := range b.Items {
			f := w.down(it.Value.lane)
			if f.kind == "" {
				f = it.Value.bad
			}
			if c.faults = append(c.faults, f); f.hangs {
				c.ends = w.now.Add(w.timeout)
			}
			if w.cfg.OneTenant && it.Lane.Tenant != b.Items[0].Lane.Tenant {
				w.t.Fatal("a batch has two tenants")
			}
		}
		if i := slices.IndexFunc(c.faults, func(f fault) bool { return f.kind != "" }); i >= 0 && w.failsWhole {
			c.faults = slices.Repeat(c.faults[i:i+1], len(c.faults))
		}
		if len(b.Items) > w.cfg.BatchSize {
			w.t.Fatal("a batch is too large")
		}
		w.calls = append(w.calls, c)
	}
	if len(w.calls) > w.cfg.Total.Concurrency {
		w.t.Fatal("too many calls")
	}
}

func (w *world) runFor(d time.Duration, each func()) {
	for end := w.now.Add(d); w.now.Before(end); w.step() {
		if each != nil {
			each()
		}
	}
}

func (w *world) lanesOut() (names []string) {
	for _, s := range w.Samples(w.now) {
		if s.Outage != "" {
			names = append(names, s.Name)
		}
	}
	return names
}

func (w *world) anyFault() fault {
	return fault{kind: []failure.Kind{failure.Plain, failure.Unavailable}[w.random.IntN(2)], hangs: w.random.IntN(4) == 0}
}

func seeds(t *testing.T, n uint64, run func(*testing.T, uint64)) {
	t.Parallel()
	for seed := range n {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { run(t, seed) })
	}
}

func TestOutagesUseNoAttemptAndKeepOrderAcrossLanes(t *testing.T) {
	seeds(t, 120, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, nil)
		laneCount, keys := 1+w.random.IntN(6), 1+w.random.IntN(40)
		push := func() {
			if w.random.IntN(20) == 0 {
				w.push(fmt.Sprint(w.random.IntN(laneCount)), fmt.Sprint(w.random.IntN(keys)), fault{})
			}
		}
		for range 3 {
			f, whole, lane := w.anyFault(), w.random.IntN(2) == 0, fmt.Sprint(w.random.IntN(laneCount))
			w.down = func(l string) fault {
				if whole || l == lane {
					return f
				}
				return fault{}
			}
			w.runFor(time.Duration(w.random.IntN(20))*time.Second, push)
			w.down = func(string) fault { return fault{} }
			w.runFor(20*time.Second, push)
		}
		w.runFor(20*time.Second, nil)
		for _, e := range w.events {
			require.Zero(t, e.attempts, "an outage used an attempt")
		}
		for key, rest := range w.waiting {
			require.True(t, len(rest) == 0 || rest[0].parked, "key %s is stalled", key)
		}
	})
}

func TestHealthyWorkFinishesWithinABound(t *testing.T) {
	seeds(t, 60, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.Total.Concurrency = max(cfg.Total.Concurrency, 4) })
		dead := map[string]fault{}
		for i := range w.random.IntN(8) {
			dead[fmt.Sprint("dead", i)] = w.anyFault()
		}
		w.down = func(lane string) fault { return dead[lane] }
		for i := range 50 * len(dead) {
			w.push(fmt.Sprint("dead", i%len(dead)), fmt.Sprint("d", i), fault{})
		}
		var good, bad []*event
		push := func() {
			lane, key := fmt.Sprint(w.random.IntN(3)), fmt.Sprint(len(w.events))
			if n := w.random.IntN(200); n == 0 {
				bad = append(bad, w.push(lane, key, fault{kind: w.anyFault().kind}))
			} else if n < 20 {
				good = append(good, w.push(lane, key, fault{}))
			}
		}
		const learning = 45 * time.Second
		known := w.now.Add(learning)
		w.runFor(learning+30*time.Second, push)
		earlier := len(bad)
		w.runFor(20*time.Second, push)
		w.runFor(10*time.Second, nil)

		var waits []time.Duration
		for _, e := range good {
			require.False(t, e.delivered.IsZero(), "a good event is left")
			if e.pushedAt.After(known) {
				waits = append(waits, e.delivered.Sub(e.pushedAt))
			}
		}
		slices.Sort(waits)
		require.LessOrEqual(t, waits[len(waits)*95/100], 200*time.Millisecond)
		// Three bad events in a row close their lane until its next probe.
		require.LessOrEqual(t, waits[len(waits)-1], 2*time.Second+timeout)
		for _, e := range bad[:earlier] {
			require.True(t, e.parked, "a bad event is not parked")
		}
		for _, e := range w.events {
			require.False(t, dead[e.lane].kind != "" && e.parked, "an event of a dead lane is parked")
		}
		for lane := range dead {
			require.Contains(t, w.lanesOut(), lane)
		}
	})
}

func TestQuietLaneDoesNotWaitForANoisyOne(t *testing.T) {
	seeds(t, 30, func(t *testing.T, seed uint64) {
		w := newWorld(t, seed, nil)
		for i := range 20_000 {
			w.push("noisy", fmt.Sprint(i), fault{})
		}
		w.runFor(100*time.Millisecond, nil)
		e := w.push("quiet", "q", fault{})
		w.runFor(150*time.Millisecond, nil)
		require.False(t, e.delivered.IsZero())
	})
}

func TestLimitsAndPausesAreKept(t *testing.T) {
	seeds(t, 30, func(t *testing.T, seed uint64) {
		const seconds, total, each = 10, 30, 8
		w := newWorld(t, seed, func(cfg *lanes.Config) { cfg.Total.Rate, cfg.Lane = total, lanes.Limit{Rate: each, Concurrency: 1} })
		laneCount := 1 + w.random.IntN(6)
		w.Pause(func(id lanes.ID) bool { return id.Name == "paused" })
		paused := w.push("paused", "p", fault{})
		for i := range 2000 {
			w.push(fmt.Sprint(i%laneCount), fmt.Sprint(i), fault{})
		}
		w.runFor(seconds*time.Second, func() {
			in := map[string]*lanes.Batch[*event]{}
			for _, c := range w.calls {
				for _, it := range c.Items {
					require.True(t, in[it.Value.lane] == nil || in[it.Value.lane] == c.Batch, "a lane has two calls")
					in[it.Value.lane] = c.Batch
				}
			}
		})
		sent, sum := map[string]int{}, 0
		for _, e := range w.events {
			if !e.delivered.IsZero() {
				sent[e.lane]++
				sum++
			}
		}
		require.NotContains(t, sent, "paused")
		require.LessOrEqual(t, sum, total*seconds+total/10)
		for _, n := range sent {
			require.LessOrEqual(t, n, each*seconds+1)
			require.Greater(t, n, min(each, total/laneCount)*seconds*8/10)
		}
		w.Pause(func(lanes.ID) bool { return false })
		w.changed = true
		w.runFor(time.Second, nil)
		require.False(t, paused.delivered.IsZero())
	})
}

func TestLoneFailureCountsOnlyAfterALongWhile(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 0, nil)
	for i, want := range []int{0, 1} {
		e := w.push("lane", fmt.Sprint(i), fault{kind: failure.Plain})
		w.runFor(time.Second, nil)
		require.True(t, e.parked)
		require.Equal(t, want, e.attempts)
		w.now = w.now.Add(failure.LongWhile)
	}
}
