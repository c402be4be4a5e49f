package cache

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPlainKeysAgreeWithJSON(t *testing.T) {
	t.Parallel()
	pieces := []string{`["`, `"]`, `","`, `","`, `"`, `,`, `\`, `\"`, "a", "b", "c:1", " ", "\n", "é", "\xff"}
	random, taken := rand.New(rand.NewPCG(1, 2)), 0
	for range 20_000 {
		payload := `["`
		for range random.IntN(6) {
			payload += pieces[random.IntN(len(pieces))]
		}
		payload += pieces[1+random.IntN(4)/3]
		if got, ok := plainKeys(nil, payload); ok {
			var want []string
			require.NoError(t, json.Unmarshal([]byte(payload), &want), payload)
			require.Equal(t, want, got, payload)
			taken++
		}
	}
	require.Greater(t, taken, 1000)
}
