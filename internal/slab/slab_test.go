package slab

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoTwoValuesShareMemory(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	for _, s := range []struct {
		numbers *Of[int]
		bytes   *Bytes
	}{{}, {&Of[int]{}, &Bytes{}}} {
		var numbers []*int
		var clones [][]byte
		for i := range 1000 {
			n, original := s.numbers.New(), bytes.Repeat([]byte{byte(i)}, random.IntN(1<<random.IntN(14)))
			require.Zero(t, *n)
			*n = i
			numbers, clones = append(numbers, n), append(clones, s.bytes.Clone(original))
			require.Equal(t, original, clones[i])
			clear(original)
		}
		for i, clone := range clones {
			require.Equal(t, i, *numbers[i])
			require.Equal(t, len(clone), bytes.Count(clone, []byte{byte(i)}))
			require.Len(t, append(clone, byte(i)), len(clone)+1)
		}
	}
}
