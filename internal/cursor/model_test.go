package cursor_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/keyed"
)

type event struct {
	position  int64
	key       string
	owner     *transaction
	after     []*event // must be delivered first
	delivered bool
	item      keyed.Item[*event]
}

type transaction struct {
	id               uint64
	ended, committed bool
}

// world is a database, a relay and a destination, driven by a random source.
type world struct {
	t      *testing.T
	random *rand.Rand

	transactions, open []*transaction
	log                []*event

	storedHigh int64
	storedGaps []cursor.Range

	cursor *cursor.Cursor
	queue  keyed.Queue[*event]
	group  keyed.Group[*event]
	window map[int64]bool
	flying [][]*keyed.Item[*event]
	broken string // a key that always fails
}

func (w *world) begin() {
	tx := &transaction{id: uint64(len(w.transactions) + 1)}
	w.transactions, w.open = append(w.transactions, tx), append(w.open, tx)
}

func (w *world) enqueue() {
	if len(w.open) == 0 {
		return
	}
	e := &event{position: int64(len(w.log) + 1), key: []string{"a", "b", "c", ""}[w.random.IntN(4)], owner: w.open[w.random.IntN(len(w.open))]}
	for _, earlier := range w.log {
		if e.key != "" && earlier.key == e.key && (earlier.owner == e.owner || earlier.owner.committed) {
			e.after = append(e.after, earlier)
		}
	}
	w.log = append(w.log, e)
}

// end prefers young transactions, so that some stay open for long.
func (w *world) end() {
	if n := len(w.open); n > 0 {
		i := max(w.random.IntN(n), w.random.IntN(n))
		w.open[i].ended, w.open[i].committed = true, w.random.IntN(3) > 0
		w.open = slices.Delete(w.open, i, i+1)
	}
}

// snapshot, like PostgreSQL's, does not list the running ids above the last that ended.
func (w *world) snapshot() cursor.Snapshot {
	s := cursor.Snapshot{Xmax: 1}
	for _, tx := range w.transactions {
		if tx.ended {
			s.Xmax = tx.id + 1
		}
	}
	for _, tx := range w.open {
		if tx.id < s.Xmax {
			s.Running = append(s.Running, tx.id)
		}
	}
	return s
}

func (w *world) suspect() {
	xids := []uint64{}
	for _, tx := range w.open {
		if slices.ContainsFunc(w.log, func(e *event) bool { return e.owner == tx }) {
			xids = append(xids, tx.id)
		}
	}
	w.cursor.Suspect(xids)
}

// read may begin more reads, each when the one before has its snapshot and before that is
// applied. Any of the given steps may come between.
func (w *world) read(between ...func()) {
	page, rows := w.find(w.ask())
	for page.Through != cursor.End && w.random.IntN(3) > 0 {
		for range w.random.IntN(1 + len(between)) {
			between[w.random.IntN(len(between))]()
		}
		next, nextRows := w.find(page.Leaves(w.ask()))
		if !w.apply(page, rows) {
			return
		}
		page, rows = next, nextRows
	}
	w.apply(page, rows)
}

func (w *world) ask() (gaps []cursor.Range, high int64) {
	// A pass shared with another route covers more than this one asked for.
	high = max(0, w.cursor.High()-int64(w.random.IntN(2)*w.random.IntN(4)))
	return cursor.Normalize(w.cursor.Gaps(nil), high), high
}

func (w *world) find(gaps []cursor.Range, high int64) (page cursor.Page, rows []*event) {
	limit := 1 + w.random.IntN(8)
	page = cursor.Page{Snapshot: w.snapshot(), Through: cursor.End}
	for _, e := range w.log {
		asked := e.position > high || slices.ContainsFunc(gaps, func(g cursor.Range) bool { return g.First <= e.position && e.position <= g.Last })
		if asked && e.owner.committed {
			rows, page.Present = append(rows, e), cursor.Extend(page.Present, e.position)
			if len(rows) == limit {
				page.Through = e.position
				break
			}
		}
	}
	return page, rows
}

func (w *world) apply(page cursor.Page, rows []*event) (accepted bool) {
	if !w.cursor.Accepts(page.Snapshot) {
		return false
	}
	for _, e := range rows {
		if w.cursor.Wants(e.position) {
			require.False(w.t, w.window[e.position], "position %d was read twice", e.position)
			w.window[e.position], e.item.Value = true, e
			w.queue.Push(&w.group, e.key, &e.item)
		}
	}
	w.cursor.Advance(page)
	return true
}

func (w *world) send() {
	var batch []*keyed.Item[*event]
	limit, runs := 1+w.random.IntN(8), w.random.IntN(2) == 0
	for it := w.queue.Peek(&w.group); it != nil && len(batch) < limit; it = w.queue.Peek(&w.group) {
		w.queue.Take(it, runs)
		batch = append(batch, it)
	}
	if w.queue.Seal(); len(batch) > 0 {
		w.flying = append(w.flying, batch)
	}
}

// answer ends a batch in flight. Each message may fail, and its key's later ones with it.
func (w *world) answer() {
	if len(w.flying) == 0 {
		return
	}
	i := w.random.IntN(len(w.flying))
	batch, failed := w.flying[i], map[string]bool{w.broken: true}
	w.flying = slices.Delete(w.flying, i, i+1)
	var back []*keyed.Item[*event]
	for _, it := range batch {
		e := it.Value
		if failed[e.key] || w.random.IntN(6) == 0 {
			failed[e.key], back = true, append(back, it)
			continue
		}
		require.True(w.t, e.owner.committed, "position %d was never committed", e.position)
		for _, earlier := range e.after {
			require.True(w.t, earlier.delivered, "position %d overtook %d", e.position, earlier.position)
		}
		e.delivered = true
		delete(w.window, e.position)
		w.queue.Done(it)
	}
	for _, it := range slices.Backward(back) {
		w.queue.Return(&w.group, it)
	}
}

func (w *world) checkpoint() {
	w.storedHigh += w.random.Int64N(w.cursor.High() - w.storedHigh + 1)
	unsettled := slices.Concat(w.cursor.Unread()...)
	for _, position := range slices.Sorted(maps.Keys(w.window)) {
		unsettled = cursor.Extend(unsettled, position)
	}
	remove, add := cursor.Diff(w.storedGaps, cursor.Normalize(unsettled, w.storedHigh))
	kept := slices.DeleteFunc(w.storedGaps, func(g cursor.Range) bool { return slices.Contains(remove, g) })
	w.storedGaps = cursor.Normalize(append(kept, add...), cursor.End)
}

func (w *world) crash() {
	w.group = keyed.Group[*event]{}
	w.cursor, w.queue, w.window, w.flying = cursor.New(w.storedHigh, w.storedGaps), keyed.Queue[*event]{}, map[int64]bool{}, nil
	w.cursor.RestAbove = w.random.IntN(4)
}

// settle runs the relay alone until every committed event, bar the broken key's, is delivered.
func (w *world) settle() {
	waiting := func(e *event) bool { return e.owner.committed && !e.delivered && e.key != w.broken }
	for i := 0; slices.ContainsFunc(w.log, waiting); i++ {
		require.Less(w.t, i, 5000, "a committed event is never delivered")
		w.read()
		for range 3 {
			w.send()
		}
		for len(w.flying) > 0 {
			w.answer()
		}
	}
}

func TestRandomHistoriesKeepThePromises(t *testing.T) {
	for seed := range uint64(300) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := &world{t: t, random: rand.New(rand.NewPCG(seed, 1)), broken: "c"}
			w.crash()
			read := func() { w.read(w.begin, w.enqueue, w.end, w.send, w.answer, w.checkpoint) }
			steps := []func(){w.begin, w.begin, w.enqueue, w.enqueue, w.enqueue, w.end, w.end, w.suspect, read, read, read, w.send, w.answer, w.checkpoint}
			for range 500 {
				if steps[w.random.IntN(len(steps))](); w.random.IntN(100) == 0 {
					w.crash()
				}
			}
			w.settle() // Open transactions and a failing key hold nothing else back.

			for len(w.open) > 0 {
				w.end()
			}
			w.broken = "none"
			w.settle()
			for range len(w.log) {
				w.suspect()
				w.read()
			}
			require.Empty(t, slices.Concat(w.cursor.Unread()...), "with no transaction open, no gap remains")
		})
	}
}

func TestOldGapsAreLeftOutOfReadsUntilASuspectEnds(t *testing.T) {
	var gaps []cursor.Range
	for i := range int64(1000) {
		gaps = cursor.Extend(gaps, 2*i+1)
	}
	c, running := cursor.New(2000, gaps), cursor.Snapshot{Xmax: 9, Running: []uint64{7}}
	c.Advance(cursor.Page{Snapshot: running, Through: cursor.End})
	require.Len(t, c.Gaps(nil), 1000, "no suspects are known yet")

	c.Suspect([]uint64{7, 8})
	c.Advance(cursor.Page{Snapshot: running, Through: cursor.End})
	require.Empty(t, c.Gaps(nil))
	require.True(t, c.Accepts(running))
	require.False(t, c.Accepts(cursor.Snapshot{Xmax: 9}))
	require.Equal(t, gaps, c.Gaps(nil))
}

func TestWideGapIsLeftOutOfReadsUntilItsSuspectEnds(t *testing.T) {
	t.Parallel()
	c, open := cursor.New(0, nil), cursor.Snapshot{Xmax: 9, Running: []uint64{7}}
	c.Advance(cursor.Page{Snapshot: open, Present: []cursor.Range{{First: 2_000_001, Last: 2_000_001}}, Through: cursor.End})
	c.Suspect([]uint64{7})
	c.Advance(cursor.Page{Snapshot: open, Through: cursor.End})
	require.Empty(t, c.Gaps(nil))
	require.False(t, c.Accepts(cursor.Snapshot{Xmax: 9}))
	require.Equal(t, []cursor.Range{{First: 1, Last: 2_000_000}}, c.Gaps(nil))
}
