package merge

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// apply makes the moves from the given one on, into a block above every position.
func apply(events []Event, moves []Move, from int, block int64) {
	for i := from; i < len(moves); i++ {
		e := &events[slices.IndexFunc(events, func(e Event) bool { return e.Position == moves[i].Position })]
		e.Position, e.Line, e.Origin, e.Live = block+int64(i), 0, moves[i].Origin, false
	}
}

func TestKeyEndsInOrderHoweverOftenItsMovesAreInterrupted(t *testing.T) {
	t.Parallel()
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		// At is each event's rightful turn.
		events := make([]Event, random.IntN(12))
		parked := random.Int64N(60)
		for i := range events {
			turn := int64(10 * (i + 1))
			e := Event{At: turn, Origin: turn, Position: 1000*(1+random.Int64N(2)) + turn}
			switch random.IntN(5) {
			case 0:
				e.Fired, e.Origin = true, 1+random.Int64N(turn)
			case 1, 2:
				if e.Live, e.Position = true, turn; turn < parked {
					e.Line = turn
				}
				if i > 0 && events[i-1].Live && random.IntN(2) == 0 { // The other route has the two the other way round.
					e.Origin = events[i-1].Origin - 1
				}
			}
			events[i] = e
		}
		block := int64(10_000)
		for range random.IntN(3) {
			moves := Plan(slices.Clone(events))
			apply(events, moves, random.IntN(len(moves)+1), block)
			block += 100
		}
		apply(events, Plan(slices.Clone(events)), 0, block)
		require.Empty(t, Plan(slices.Clone(events)), "seed %d", seed)
		slices.SortFunc(events, byTurn)
		require.True(t, slices.IsSortedFunc(events, func(a, b Event) int { return int(a.At - b.At) }), "seed %d: %v", seed, events)
	}
}

func TestOnlyWhatIsInTheWayMoves(t *testing.T) {
	t.Parallel()
	require.Equal(t, []Move{{Position: 5, Origin: 5}}, Plan([]Event{{Position: 5, Origin: 5, Live: true}, {Position: 10, Origin: 1}, {Position: 11, Origin: 2}}))
}
