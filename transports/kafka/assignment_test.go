package kafka

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestAssignmentMarksExactlyTheFinishedPrefix(t *testing.T) {
	t.Parallel()
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		var marked, offset int64
		a := newAssignment(t.Context(), func(next kgo.EpochOffset) { marked = next.Offset })
		var tracked, open []int64
		acks := map[int64]func(){}
		for range 200 {
			if len(open) == 0 || random.IntN(2) == 0 {
				offset += 1 + random.Int64N(3) // Compaction and transactions leave holes.
				tracked, open = append(tracked, offset), append(open, offset)
				acks[offset] = a.track(&kgo.Record{Offset: offset})
			} else {
				i := random.IntN(len(open))
				acks[open[i]]()
				open = slices.Delete(open, i, i+1)
			}
			var want int64
			for _, o := range tracked {
				if len(open) > 0 && o == open[0] {
					break
				}
				want = o + 1
			}
			require.Equal(t, want, marked, "seed %d", seed)
			require.Equal(t, len(open), a.unfinished.Len())
		}
	}
}

func TestEndedAssignmentMarksNothing(t *testing.T) {
	t.Parallel()
	a := newAssignment(t.Context(), func(kgo.EpochOffset) { t.Error("marked after the end") })
	ack := a.track(&kgo.Record{})
	a.end()
	ack()
	require.Error(t, a.ctx.Err())
}
