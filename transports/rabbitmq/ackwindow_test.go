package rabbitmq

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAcksSettleExactlyTheFinishedTags(t *testing.T) {
	t.Parallel()
	const n = 40
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var window ackWindow
		var finished, settled [n + 1]bool
		for chunk := range slices.Chunk(random.Perm(n), 1+random.IntN(n)) {
			var tags []uint64
			for _, i := range chunk {
				tags, finished[i+1] = append(tags, uint64(i+1)), true
			}
			window.settle(tags, func(tag uint64, multiple bool) {
				require.False(t, settled[tag], "seed %d: tag %d is unknown to the broker", seed, tag)
				settled[tag] = true
				for ; multiple && tag > 0; tag-- {
					settled[tag] = true
				}
			})
			require.Equal(t, finished, settled, "seed %d", seed)
		}
		require.Empty(t, window.above)
	}
}
