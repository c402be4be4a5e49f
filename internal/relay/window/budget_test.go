package window

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryRouteGetsItsLoanWithinTheLimit(t *testing.T) {
	t.Parallel()
	for seed := range uint64(200) {
		random, budget := rand.New(rand.NewPCG(seed, 0)), NewBudget(limit)
		// A route asks at first, and then only when it is woken.
		var woken, sending []int
		over := map[int]bool{}
		accounts, sizes, done := make([]*Account, 30), make([]int64, 30), 0
		for i := range accounts {
			accounts[i], sizes[i] = budget.Account(func() { woken = append(woken, i) }), 1+random.Int64N(limit>>random.IntN(5))
			woken = append(woken, i)
		}
		for len(woken)+len(sending) > 0 {
			if len(woken) == 0 || len(sending) > 0 && random.IntN(4) == 0 {
				accounts[sending[0]].Return(0, sizes[sending[0]])
				sending, done = sending[1:], done+1
				continue
			}
			i := woken[0]
			switch woken = woken[1:]; {
			case over[i]:
			case random.IntN(10) == 0:
				accounts[i].Withdraw()
				done++
			case accounts[i].Borrow(sizes[i]):
				sending = append(sending, i)
				require.True(t, len(sending) == 1 || budget.lent <= limit/2, "seed %d", seed)
			default:
				continue
			}
			over[i] = true
		}
		require.Equal(t, len(accounts), done, "seed %d: a route was left waiting", seed)
		require.Zero(t, budget.windows.Load())
	}
}
