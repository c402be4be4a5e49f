package rabbitmq

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAcksSettleExactlyTheFinishedTagsInTime(t *testing.T) {
	t.Parallel()
	const n = 40
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		window, now := newAckWindow(spareTags+random.IntN(2*n)), time.Unix(1, 0)
		var finishedAt [n + 1]time.Time
		var settled [n + 1]bool
		ack := func(tag uint64, multiple bool) {
			require.False(t, tag == 0 || settled[tag], "seed %d: tag %d is unknown to the broker", seed, tag)
			for first := true; tag > 0 && (first || multiple); tag, first = tag-1, false {
				require.False(t, finishedAt[tag].IsZero(), "seed %d: tag %d is not finished", seed, tag)
				settled[tag] = true
			}
		}
		for chunk := range slices.Chunk(random.Perm(n)[:n-random.IntN(2)], 1+random.IntN(n/2)) {
			var tags []uint64
			now = now.Add(time.Duration(random.Int64N(int64(holdTime))))
			for _, i := range chunk {
				tags, finishedAt[i+1] = append(tags, uint64(i+1)), now
			}
			window.settle(now, tags, ack)
			held := 0
			for tag, at := range finishedAt {
				if due, ok := window.due(); !at.IsZero() && !settled[tag] {
					require.True(t, ok && due.After(now) && !due.After(at.Add(holdTime)), "seed %d: tag %d is held too long", seed, tag)
					held++
				}
			}
			require.LessOrEqual(t, held, window.maxHeld, "seed %d", seed)
		}
		window.flush(ack)
		for tag, at := range finishedAt {
			require.Equal(t, !at.IsZero(), settled[tag], "seed %d, tag %d", seed, tag)
		}
	}
}

func TestTagsWaitForAStragglerButNotForASlowMessage(t *testing.T) {
	t.Parallel()
	type sent struct {
		tag      uint64
		multiple bool
	}
	window, start := newAckWindow(defaultPrefetch), time.Now()
	finish := func(after time.Duration, tags ...uint64) (acks []sent) {
		window.settle(start.Add(after), tags, func(tag uint64, multiple bool) { acks = append(acks, sent{tag, multiple}) })
		return acks
	}
	assert.Empty(t, finish(0, 3, 2, 5))
	assert.Equal(t, []sent{{3, true}}, finish(holdTime/2, 1))
	assert.Equal(t, []sent{{5, false}}, finish(holdTime))
	assert.Equal(t, []sent{{6, false}}, finish(holdTime, 6))
	assert.Equal(t, []sent{{4, true}}, finish(holdTime, 4, 8))
	assert.Equal(t, []sent{{8, true}}, finish(holdTime, 7))
	assert.Empty(t, window.above)
}
