package line_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/line"
	"github.com/postern/postern/internal/relay/window"
)

type event struct {
	key, lane string
	// aside events have left their key's order, by a delay or a deferral.
	aside, delayed       bool
	delivered, discarded bool
	recorded             bool // the stored cursor has passed it
	expiresAt            time.Time
}

func (ev *event) expired(now time.Time) bool {
	return !ev.expiresAt.IsZero() && !ev.expiresAt.After(now)
}

type row struct {
	outboxdb.Park
	due time.Time
}

type entry = window.Entry[event]

// world is a database, a holder's lines and a destination, driven by a random source.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time

	log      []*event // by position, from 1
	rows     map[int64]*row
	lastLine int64

	window     *window.Window[event]
	lines      *line.Lines[event]
	loader     *line.Loader[event]
	read       int64
	clogged    bool
	busyForAll int
	calls      []*lanes.Batch[*entry]
	fromLog    []*entry
}

func (w *world) event(position int64) *event { return w.log[position-1] }

func (w *world) key(r *row) string { return cmp.Or(r.Key, w.event(r.Position).key) }

// line returns a key's stored rows in order.
func (w *world) line(key string) (rows []*row) {
	for _, r := range w.rows {
		if r.Line != 0 && w.key(r) == key {
			rows = append(rows, r)
		}
	}
	slices.SortFunc(rows, func(a, b *row) int { return cmp.Compare(a.Line, b.Line) })
	return rows
}

var keys = strings.Split("a,a,a,b,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q,r,s,,,,,,", ",")

// takeOver has a new holder take the lease.
func (w *world) takeOver() {
	w.restart()
	w.checkpoint(false)
}

// restart forgets all that is not stored.
func (w *world) restart() {
	stored := outboxdb.State{LastLine: w.lastLine}
	lines := map[string]bool{}
	for _, r := range w.rows {
		lines[w.key(r)] = true
	}
	for _, key := range slices.Sorted(maps.Keys(lines)) {
		switch rows := w.line(key); {
		case len(rows) == 0:
		case rows[0].Status == outboxdb.Held:
			stored.Freed = append(stored.Freed, key)
		default:
			stored.Blocked = append(stored.Blocked, key)
		}
	}
	w.window = window.New[event](window.NewBudget(1 << 30))
	queue := lanes.New[*entry](lanes.Config{BatchSize: 1, Total: lanes.Limit{Concurrency: 3}, Rand: w.random.Int64N})
	w.lines = line.New(w.window, queue, stored, 1000)
	w.loader, w.read, w.calls, w.fromLog = line.NewLoader(w.now, w.lines, stored), 0, nil, nil
	w.loader.BusyForAll = w.busyForAll
}

func (w *world) readLog(rows int) {
	for ; rows > 0 && w.read < int64(len(w.log)); w.read++ {
		if ev := w.log[w.read]; !ev.recorded {
			e := new(window.Entry[event]).Init(w.read+1, ev.key, ev, 0, 0)
			e.Item.Lane, w.fromLog = w.lines.Queue.Lane(lanes.ID{Name: ev.lane}), append(w.fromLog, e)
			w.lines.ExpireAt(e, ev.expiresAt)
			if w.window.Add(e, window.Flow{}); ev.delayed {
				w.lines.Delay(e, w.now.Add(time.Second))
			} else {
				w.lines.Admit(e)
			}
			rows--
		}
	}
	w.loader.CatchUp(w.now, w.read)
}

func (w *world) send(healthy bool) {
	w.lines.Expire(w.now)
	for range 2 {
		if b, _ := w.lines.Queue.Next(w.now, func(*entry) bool { return true }); b != nil {
			require.False(w.t, w.event(b.Items[0].Value.Position).expired(w.now), "an expired event is sent")
			b.Items[0].Value.InFlight, w.calls = true, append(w.calls, b)
		}
	}
	if len(w.calls) == 0 {
		return
	}
	i := w.random.IntN(len(w.calls))
	e := w.calls[i].Items[0].Value
	w.lines.Queue.End(w.now, w.calls[i])
	e.InFlight, w.calls = false, slices.Delete(w.calls, i, i+1)
	ev := w.event(e.Position)
	require.False(w.t, ev.discarded, "a discarded event is sent")
	for p, earlier := range w.log[:e.Position-1] {
		if ev.key != "" && !ev.aside && earlier.key == ev.key && !earlier.aside {
			require.True(w.t, earlier.delivered || earlier.discarded || earlier.expired(w.now), "position %d is sent before %d", e.Position, p+1)
		}
	}
	switch outcome := w.random.IntN(15); {
	case healthy || outcome > 5:
		ev.delivered = true
		w.lines.Acknowledge(e)
	case outcome == 0:
		w.lines.Park(e, outboxdb.Park{Status: outboxdb.Failed, Wait: time.Second, Code: "no"})
	case outcome == 1:
		w.lines.Park(e, outboxdb.Park{Status: outboxdb.Dead})
	case outcome > 2:
		e.Item.History = lanes.Failed
		w.lines.Queue.Return(&e.Item)
	default:
		ev.aside = true
		w.lines.Park(e, outboxdb.Park{Status: outboxdb.Scheduled, Wait: time.Second})
	}
}

// setAside parks some of the entries that wait, as a clogged window would.
func (w *world) setAside() {
	inFlight := map[string][]*entry{}
	for _, b := range w.calls {
		e := b.Items[0].Value
		inFlight[e.Key] = append(inFlight[e.Key], e)
	}
	w.fromLog = slices.DeleteFunc(w.fromLog, func(e *entry) bool { return e.Parked || w.event(e.Position).delivered && e.Message == nil })
	w.lines.SetAside(slices.DeleteFunc(slices.Clone(w.fromLog), func(e *entry) bool { return e.InFlight || w.random.IntN(2) == 0 }), inFlight)
}

// checkpoint stores the changes. With repair, an operator retries or discards each dead row.
func (w *world) checkpoint(repair bool) {
	changes := w.lines.Journal.Take()
	open, _ := w.window.Sweep(0)
	for p := range w.read {
		w.log[p].recorded = !slices.ContainsFunc(open, func(r cursor.Range) bool { return r.First <= p+1 && p+1 <= r.Last })
	}
	changed := map[int64]bool{}
	for _, p := range changes.Parks {
		require.False(w.t, changed[p.Position] || slices.Contains(changes.Delivered, p.Position), "one statement changes a row twice")
		changed[p.Position] = true
		r := &row{Park: p, due: p.Until}
		if w.rows[p.Position] = r; p.Wait > 0 {
			r.due = w.now.Add(p.Wait)
		}
	}
	for _, p := range changes.Delivered {
		require.True(w.t, w.event(p).delivered)
		delete(w.rows, p)
	}
	w.lastLine = w.lines.Last()
	var receipt outboxdb.Receipt
	for _, p := range slices.Sorted(maps.Keys(w.rows)) {
		switch r := w.rows[p]; {
		case slices.Contains(w.lines.Journal.Busy(), p):
		case (repair || changes.Expired) && w.event(p).expired(w.now):
			w.event(p).discarded = true
			if delete(w.rows, p); r.Line != 0 && r.Status != outboxdb.Held {
				receipt.Freed = append(receipt.Freed, w.key(r))
			}
		case !repair || r.Status != outboxdb.Dead:
		case w.random.IntN(2) == 0:
			r.Status, r.due = outboxdb.Failed, w.now
		default:
			w.event(p).discarded = true
			if delete(w.rows, p); r.Line != 0 {
				receipt.Freed = append(receipt.Freed, w.key(r))
			}
		}
	}
	w.loader.Stored(w.now, changes, repair || changes.Expired, receipt)
}

func (w *world) parked(r *row) line.Row[event] {
	ev := w.event(r.Position)
	return line.Row[event]{
		Parked: outboxdb.Parked{Position: r.Position, Key: w.key(r), Unordered: ev.key == "", Line: r.Line, Code: r.Code, DueAt: r.due, ExpiresAt: ev.expiresAt, Newest: int64(len(w.log))},
		Lane:   lanes.ID{Name: ev.lane},
	}
}

// load brings rows back, but only if the loader says that it is time.
func (w *world) load() {
	if at, ok := w.loader.Next(); !ok || at.After(w.now) {
		return
	}
	if mark, ok := w.loader.WantsDue(w.now); ok {
		var due []line.Row[event]
		var wait time.Duration
		for _, p := range slices.Sorted(maps.Keys(w.rows)) {
			switch r := w.rows[p]; {
			case r.due.After(w.now):
				wait = min(cmp.Or(wait, time.Hour), r.due.Sub(w.now))
			case w.event(p).expired(w.now):
			case cmp.Or(r.due.Compare(mark.At), cmp.Compare(p, mark.Position)) <= 0:
			case !r.due.IsZero() && !slices.Contains(w.lines.Journal.Busy(), p):
				due = append(due, w.parked(r))
			}
		}
		slices.SortStableFunc(due, func(a, b line.Row[event]) int { return a.DueAt.Compare(b.DueAt) })
		w.loader.AddDue(w.now, due, outboxdb.NextDue{Wait: wait})
	}
	keys, _ := w.loader.TakeKeys()
	depth := 1 + w.random.IntN(4) // so that short lines come back in chunks too
	var rows []line.Row[event]
	for _, key := range keys {
		stored := w.line(key)
		for _, r := range stored[:min(depth, len(stored))] {
			rows = append(rows, w.parked(r))
		}
	}
	// The reader goes on while the query runs.
	if w.readLog(w.random.IntN(2)); w.clogged && w.random.IntN(3) == 0 {
		w.setAside()
	}
	require.NoError(w.t, w.loader.AddLines(w.now, keys, depth, rows))
}

func (w *world) step(healthy bool) {
	w.now = w.now.Add(50 * time.Millisecond)
	if w.random.IntN(20) == 0 {
		paused := keys[2+w.random.IntN(4)]
		w.lines.Queue.Pause(func(id lanes.ID) bool { return !healthy && id.Name == paused })
		w.now = w.now.Add(5 * time.Second)
	}
	switch step := w.random.IntN(100); {
	case step < 5 && w.clogged:
		w.setAside()
	case step < 20:
		w.readLog(1 + w.random.IntN(6))
	case step < 60:
		w.send(healthy)
	case step < 80:
		w.checkpoint(w.random.IntN(4) == 0)
	case step < 99 || healthy:
		w.load()
	default:
		w.takeOver()
	}
}

func TestEveryEventLeavesInItsKeysOrder(t *testing.T) {
	t.Parallel()
	for seed := range uint64(300) {
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0), rows: map[int64]*row{}, clogged: seed%3 > 0}
		w.busyForAll = []int{0, 3, 1000}[w.random.IntN(3)]
		w.takeOver()
		for range 400 {
			if w.step(false); w.random.IntN(2) == 0 {
				delayed := w.random.IntN(15) == 0
				w.log = append(w.log, &event{key: keys[w.random.IntN(len(keys))], lane: keys[2+w.random.IntN(2)], delayed: delayed, aside: delayed})
				if seed%2 == 0 && w.random.IntN(3) == 0 {
					w.log[len(w.log)-1].expiresAt = w.now.Add(time.Duration(w.random.IntN(30_000)) * time.Millisecond)
				}
			}
		}
		unfinished := func(ev *event) bool { return !ev.recorded || !ev.delivered && !ev.discarded }
		for steps := 0; len(w.rows) > 0 || slices.ContainsFunc(w.log, unfinished); steps++ {
			require.Less(t, steps, 5000, "seed %d: stalled with %d parked rows", seed, len(w.rows))
			w.step(true)
		}
		require.True(t, w.lines.Journal.Idle(), "seed %d: a row is still busy", seed)
	}
}
