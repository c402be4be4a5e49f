package keyed

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type job struct {
	key string
	n   int
}

// model is the plain way to do what a Queue does.
type model struct {
	t       *testing.T
	random  *rand.Rand
	queue   Queue[job]
	groups  [3]Group[job]
	pushed  int
	waiting []*Item[job] // oldest first
	batches [][]*Item[job]
}

func (m *model) key() string { return []string{"", "a", "a", "b", "c", "d"}[m.random.IntN(6)] }

func (m *model) group() *Group[job] { return &m.groups[m.random.IntN(len(m.groups))] }

func ofKey(key string) func(*Item[job]) bool {
	return func(it *Item[job]) bool { return key != "" && it.Value.key == key }
}

// available returns the items that may be taken next, by a batch that has runs.
func (m *model) available(batch []*Item[job], runs bool) (items []*Item[job]) {
	taken := slices.Concat(m.batches...)
	if !runs {
		taken = append(taken, batch...)
	}
	for i, it := range m.waiting {
		if same := ofKey(it.Value.key); !slices.ContainsFunc(taken, same) && !slices.ContainsFunc(m.waiting[:i], same) {
			items = append(items, it)
		}
	}
	return items
}

func (m *model) remove(it *Item[job]) {
	m.waiting = slices.DeleteFunc(m.waiting, func(other *Item[job]) bool { return other == it })
}

func (m *model) push() {
	m.pushed++
	it := &Item[job]{Value: job{m.key(), m.pushed}}
	m.queue.Push(m.group(), it.Value.key, it)
	m.waiting = append(m.waiting, it)
}

func (m *model) take() {
	g, runs := m.group(), m.random.IntN(2) == 0
	var batch []*Item[job]
	for range 1 + m.random.IntN(5) {
		it := m.queue.Peek(g)
		if it == nil {
			inGroup := func(it *Item[job]) bool { return it.group == g }
			require.False(m.t, slices.ContainsFunc(m.available(batch, runs), inGroup), "a free key was left waiting")
			break
		}
		require.True(m.t, it.group == g && slices.Contains(m.available(batch, runs), it), "%v is out of turn", it.Value)
		m.queue.Take(it, runs)
		m.remove(it)
		batch = append(batch, it)
	}
	m.queue.Seal()
	m.batches = append(m.batches, batch)
}

func (m *model) takeLeast() {
	score := func(it *Item[job]) int { return it.Value.n % 3 }
	var want *Item[job]
	for _, it := range m.available(nil, false) {
		if want == nil || score(it) <= score(want) {
			want = it
		}
	}
	require.Same(m.t, want, m.queue.TakeLeast(m.groups[:], score))
	m.queue.Seal()
	if want != nil {
		m.remove(want)
		m.batches = append(m.batches, []*Item[job]{want})
	}
}

// finish ends the first part of a batch, and returns the rest.
func (m *model) finish() {
	if len(m.batches) == 0 {
		return
	}
	i := m.random.IntN(len(m.batches))
	batch := m.batches[i]
	m.batches = slices.Delete(m.batches, i, i+1)
	done := min(m.random.IntN(6), len(batch))
	for _, it := range slices.Backward(batch[done:]) {
		m.queue.Return(m.group(), it)
		m.waiting = append(m.waiting, it)
	}
	for _, it := range batch[:done] {
		m.queue.Done(it)
	}
	slices.SortFunc(m.waiting, func(a, b *Item[job]) int { return a.Value.n - b.Value.n })
}

func (m *model) drain() {
	key := m.key()
	for _, it := range m.queue.Drain(key) {
		require.Same(m.t, m.waiting[slices.IndexFunc(m.waiting, ofKey(key))], it)
		m.remove(it)
	}
	require.False(m.t, slices.ContainsFunc(m.waiting, ofKey(key)))
}

func TestQueueAgreesWithItsModel(t *testing.T) {
	t.Parallel()
	for seed := range uint64(50) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			m := &model{t: t, random: rand.New(rand.NewPCG(seed, 0))}
			steps := []func(){m.push, m.push, m.push, m.push, m.take, m.take, m.takeLeast, m.finish, m.finish, m.finish, m.finish, m.drain}
			for range 500 {
				steps[m.random.IntN(len(steps))]()
				require.Len(t, m.waiting, m.queue.Len())
			}
			for len(m.waiting)+len(m.batches) > 0 {
				m.take()
				m.finish()
				m.finish()
			}
			require.Empty(t, m.queue.lines, "a key with no items takes no memory")
		})
	}
}

func TestOldestItemsGoFirst(t *testing.T) {
	t.Parallel()
	var (
		q Queue[int]
		g Group[int]
	)
	for i, key := range []string{"a", "b", "a", "", "b", "c"} {
		q.Push(&g, key, &Item[int]{Value: i})
	}
	for i := range 6 {
		it := q.Peek(&g)
		require.Equal(t, i, it.Value)
		q.Take(it, true)
	}
}
