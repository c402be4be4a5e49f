package line_test

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/line"
	"github.com/postern/postern/internal/relay/window"
)

type event struct {
	key string
	// aside events have left their key's order, by a delay or a deferral.
	aside, delayed       bool
	delivered, discarded bool
	recorded             bool // the stored cursor has passed it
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

	window *window.Window[event]
	lines  *line.Lines[event]
	loader *line.Loader[event]
	read   int64
	taken  []*keyed.Item[*entry]
}

func (w *world) event(position int64) *event { return w.log[position-1] }

// line returns a key's stored rows in order.
func (w *world) line(key string) (rows []*row) {
	for p, r := range w.rows {
		if r.Line != 0 && w.event(p).key == key {
			rows = append(rows, r)
		}
	}
	slices.SortFunc(rows, func(a, b *row) int { return cmp.Compare(a.Line, b.Line) })
	return rows
}

var keys = []string{"a", "b", "c", ""}

// takeOver forgets all that is not stored.
func (w *world) takeOver() {
	stored := outboxdb.State{LastLine: w.lastLine}
	for _, key := range keys {
		switch rows := w.line(key); {
		case len(rows) == 0:
		case rows[0].Status == outboxdb.Held:
			stored.Freed = append(stored.Freed, key)
		default:
			stored.Blocked = append(stored.Blocked, key)
		}
	}
	w.window = window.New[event](window.NewBudget(1 << 30))
	w.lines = line.New(w.window, stored)
	w.loader, w.read, w.taken = line.NewLoader(w.now, w.lines, stored), 0, nil
	w.checkpoint(false)
}

func (w *world) readLog(rows int) {
	for ; rows > 0 && w.read < int64(len(w.log)); w.read++ {
		if ev := w.log[w.read]; !ev.recorded {
			e := window.NewEntry(w.read+1, ev.key, ev, 0, 0)
			if w.window.Add(e, window.Flow{}); ev.delayed {
				w.lines.Delay(e, w.now.Add(time.Second))
			} else {
				w.lines.Admit(e)
			}
			rows--
		}
	}
	w.loader.CatchUp(w.read)
}

func (w *world) send(healthy bool) {
	if w.taken = w.lines.Queue.Take(w.taken, 2, false, nil); len(w.taken) == 0 {
		return
	}
	i := w.random.IntN(len(w.taken))
	e := w.taken[i].Value
	w.taken = slices.Delete(w.taken, i, i+1)
	ev := w.event(e.Position)
	require.False(w.t, ev.discarded, "a discarded event is sent")
	for p, earlier := range w.log[:e.Position-1] {
		if ev.key != "" && !ev.aside && earlier.key == ev.key && !earlier.aside {
			require.True(w.t, earlier.delivered || earlier.discarded, "position %d is sent before %d", e.Position, p+1)
		}
	}
	switch outcome := w.random.IntN(12); {
	case healthy || outcome > 2:
		ev.delivered = true
		w.lines.Acknowledge(e)
	case outcome == 0:
		w.lines.Park(e, outboxdb.Park{Status: outboxdb.Failed, Wait: time.Second})
	case outcome == 1:
		w.lines.Park(e, outboxdb.Park{Status: outboxdb.Dead})
	default:
		ev.aside = true
		w.lines.Park(e, outboxdb.Park{Status: outboxdb.Scheduled, Wait: time.Second})
	}
}

// checkpoint stores the changes. With repair, an operator retries or discards each dead row.
func (w *world) checkpoint(repair bool) {
	changes := w.lines.Journal.Take()
	open, _ := w.window.Sweep(0)
	for p := range w.read {
		w.log[p].recorded = !slices.ContainsFunc(open, func(r cursor.Range) bool { return r.First <= p+1 && p+1 <= r.Last })
	}
	for _, p := range changes.Parks {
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
		case !repair || r.Status != outboxdb.Dead:
		case w.random.IntN(2) == 0:
			r.Status, r.due = outboxdb.Failed, w.now
		default:
			w.event(p).discarded = true
			if delete(w.rows, p); r.Line != 0 {
				receipt.Freed = append(receipt.Freed, w.event(p).key)
			}
		}
	}
	w.loader.Stored(w.now, changes, repair, receipt)
}

func (w *world) parked(r *row) outboxdb.Parked {
	return outboxdb.Parked{Position: r.Position, Key: w.event(r.Position).key, Line: r.Line, Newest: int64(len(w.log))}
}

// load brings rows back, but only if the loader says that it is time.
func (w *world) load() {
	if at, ok := w.loader.Next(); !ok || at.After(w.now) {
		return
	}
	if w.loader.WantsDue(w.now) {
		var due, later []outboxdb.Parked
		for _, p := range slices.Sorted(maps.Keys(w.rows)) {
			switch r := w.rows[p]; {
			case r.due.After(w.now):
				later = append(later, outboxdb.Parked{Wait: r.due.Sub(w.now)})
			case !r.due.IsZero() && !slices.Contains(w.lines.Journal.Busy(), p):
				due = append(due, w.parked(r))
			}
		}
		if len(later) > 0 {
			due = append(due, slices.MinFunc(later, func(a, b outboxdb.Parked) int { return cmp.Compare(a.Wait, b.Wait) }))
		}
		w.loader.AddDue(w.now, due)
	}
	keys, _ := w.loader.TakeKeys()
	depth := 1 + w.random.IntN(4) // so that short lines come back in chunks too
	var rows []outboxdb.Parked
	for _, key := range keys {
		stored := w.line(key)
		for _, r := range stored[:min(depth, len(stored))] {
			rows = append(rows, w.parked(r))
		}
	}
	require.NoError(w.t, w.loader.AddLines(keys, depth, rows))
}

func (w *world) step(healthy bool) {
	w.now = w.now.Add(50 * time.Millisecond)
	switch step := w.random.IntN(100); {
	case step < 20:
		w.readLog(1 + w.random.IntN(3))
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
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1, 0), rows: map[int64]*row{}}
		w.takeOver()
		for range 400 {
			if w.step(false); w.random.IntN(4) == 0 {
				delayed := w.random.IntN(15) == 0
				w.log = append(w.log, &event{key: keys[w.random.IntN(len(keys))], delayed: delayed, aside: delayed})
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
