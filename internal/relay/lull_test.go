package relay

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/cursor"
)

// modelLog is a log whose writers may act between any two things that a relay sees.
type modelLog struct {
	random *rand.Rand
	owners []uint64 // by position, from 1
	open   []uint64
	// committed has each transaction that has ended.
	committed map[uint64]bool
	frozen    bool
	walks     int // statements that look at rows
}

func (m *modelLog) act() {
	for !m.frozen && m.random.IntN(4) == 0 {
		switch n := len(m.open); {
		case n == 0 || m.random.IntN(4) == 0:
			xid := uint64(len(m.committed) + n + 1)
			m.open, m.owners = append(m.open, xid), append(m.owners, xid)
		case m.random.IntN(2) == 0:
			m.owners = append(m.owners, m.open[m.random.IntN(n)])
		default:
			i := m.random.IntN(n)
			m.committed[m.open[i]] = m.random.IntN(2) == 0
			m.open = slices.Delete(m.open, i, i+1)
		}
	}
}

// visible counts the committed rows above a position.
func (m *modelLog) visible(above int64) (n int) {
	for _, owner := range m.owners[above:] {
		if m.committed[owner] {
			n++
		}
	}
	return n
}

func (m *modelLog) snapshot() cursor.Snapshot {
	m.act()
	return cursor.Snapshot{Xmax: uint64(len(m.committed) + len(m.open) + 1), Running: slices.Clone(m.open)}
}

func (m *modelLog) Issued(context.Context) (int64, cursor.Snapshot, error) {
	s := m.snapshot()
	m.act()
	return int64(len(m.owners)), s, nil
}

func (m *modelLog) Beyond(_ context.Context, position int64) (bool, cursor.Snapshot, error) {
	s := m.snapshot()
	m.walks++
	return m.visible(position) > 0, s, nil
}

func (m *modelLog) Suspects(context.Context) ([]uint64, error) {
	m.act()
	return slices.Clone(m.open), nil
}

func TestLullHidesNoCommitAndThenReadsNoRow(t *testing.T) {
	t.Parallel()
	skipped := 0
	for seed := range uint64(300) {
		m := &modelLog{random: rand.New(rand.NewPCG(seed, 1)), committed: map[uint64]bool{}}
		l, now := lull{db: m}, time.Unix(0, 0)
		var readAt time.Time
		seen, high := 0, -longTail*int64(seed%2) // Every other tail is long.
		poll := func(pause time.Duration) {
			now = now.Add(pause)
			before := m.visible(0)
			require.NoError(t, l.check(t.Context(), now))
			if l.covers(now, readAt) {
				require.Equal(t, seen, before, "seed %d", seed)
				skipped++
				return
			}
			m.act()
			found := m.visible(0) - seen
			seen, readAt, m.walks = seen+found, now, m.walks+1
			if m.act(); found == 0 {
				require.NoError(t, l.begin(t.Context(), now, high, int64(len(m.owners)), true))
			}
		}
		for range 200 {
			poll(time.Duration(1+m.random.IntN(200)) * time.Millisecond)
		}
		// Whatever is left open, a quiet log is soon read only once in a while.
		m.frozen = true
		for range 2 {
			m.walks = 0
			for range rereadAfter / slowestPoll {
				poll(slowestPoll)
			}
		}
		require.LessOrEqual(t, m.walks, 1, "seed %d", seed)
	}
	require.Greater(t, skipped, 30_000)
}
