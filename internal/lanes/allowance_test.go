package lanes

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAllowanceKeepsToItsRatesOverManyTurns(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 1))
		total, each := Limit{Rate: 0.5 + 300*random.Float64()}, Limit{Rate: 0.5 + 100*random.Float64()}
		ids := []ID{{"a", ""}, {"a", "b"}, {"ab", ""}}
		const start, seconds = 1.8e9, 20.0
		var used Used
		taken, all := map[ID]int{}, 0
		for now := start; now < start+seconds; now += 0.004 * random.Float64() {
			a := NewAllowance(total, each, now, map[ID]int{}, used)
			for _, i := range random.Perm(len(ids)) {
				for id := ids[i]; a.Take(id); {
					if random.IntN(4) == 0 {
						a.Return(id)
						continue
					}
					taken[id]++
					all++
				}
			}
			require.Positive(t, a.Wait())
			used = a.Used()
		}
		for _, n := range taken {
			assert.LessOrEqual(t, float64(n), each.Rate*seconds+float64(burst(each.Rate)), "seed %d", seed)
		}
		assert.LessOrEqual(t, float64(all), total.Rate*seconds+float64(burst(total.Rate)), "seed %d", seed)
		assert.Greater(t, float64(all), 0.9*min(total.Rate, 3*each.Rate)*seconds, "seed %d", seed)
	}
}

func TestAllowanceCountsOtherInstancesCalls(t *testing.T) {
	busy, idle := ID{Name: "busy"}, ID{Name: "idle"}
	a := NewAllowance(Limit{Concurrency: 3}, Limit{Concurrency: 2}, 0, map[ID]int{busy: 2}, nil)
	assert.Equal(t, []bool{false, true, false}, []bool{a.Take(busy), a.Take(idle), a.Take(idle)})
}

func TestAllowanceForgetsWhatALowerRateHadUsed(t *testing.T) {
	slow := NewAllowance(Limit{Rate: 0.001}, Limit{}, 100, map[ID]int{}, nil)
	require.True(t, slow.Take(ID{}))
	fast := NewAllowance(Limit{Rate: 10}, Limit{}, 100, map[ID]int{}, slow.Used())
	require.False(t, fast.Open())
	assert.LessOrEqual(t, fast.Wait(), 101*time.Millisecond)
}

func TestCancelledBatchUsesNoSlotOrRate(t *testing.T) {
	limit, now := Limit{Rate: 1, Concurrency: 1}, time.Now()
	s := New[int](Config{BatchSize: 1, Total: limit, Lane: limit, Rand: rand.Int64N})
	for i := range 3 {
		s.Push("", &Item[int]{Value: i, Lane: s.Lane(ID{})})
	}
	for i := range 3 {
		b, _ := s.Next(now, func(int) bool { return true })
		require.NotNil(t, b)
		assert.Equal(t, i, b.Items[0].Value)
		s.Cancel(now, b)
		s.Done(b.Items[0])
	}
}
