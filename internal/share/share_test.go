package share_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/share"
)

func TestAssignmentSettlesAndIsEven(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		routes := make([]share.Route, 1+random.IntN(30))
		for i := range routes {
			candidates := []string{"a", "b", "c", "d"}[random.IntN(2):][:1+random.IntN(3)]
			routes[i] = share.Route{Name: fmt.Sprint(i), Candidates: candidates, Holder: []string{"", candidates[0]}[random.IntN(2)]}
		}
		for round, moved := 0, true; moved; round++ {
			require.Less(t, round, 10, "seed %d: routes keep moving", seed)
			moved = false
			owners := share.Assign(routes)
			for i, r := range routes {
				require.Contains(t, r.Candidates, owners[r.Name])
				moved, routes[i].Holder = moved || r.Holder != owners[r.Name], owners[r.Name]
			}
		}
		load := map[string]int{}
		for _, r := range routes {
			load[r.Holder]++
		}
		for _, r := range routes {
			require.False(t, slices.ContainsFunc(r.Candidates, func(c string) bool { return load[r.Holder]-load[c] > 1 }), "seed %d", seed)
		}
	}
}
