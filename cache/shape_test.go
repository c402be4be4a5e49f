package cache_test

import (
	"database/sql"
	"encoding/json"
	"math/big"
	"net/netip"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// misses checks that two releases, each with its own type, get only their own values.
func misses[Old, New any](old Old, current New) func(*testing.T) {
	return func(t *testing.T) {
		t.Parallel()
		client, key := single(t, sharedAddr(t)), testenv.Name("k")
		before, after := newReader[Old](t, client), newReader[New](t, client)
		for range 2 {
			assert.Equal(t, old, get(t, before, key, old))
			assert.Equal(t, current, get(t, after, key, current))
		}
		assert.Equal(t, current, get(t, after, key, *new(New)), "the value was not replaced")
	}
}

func TestValueOfAnotherShapeIsAMiss(t *testing.T) {
	t.Parallel()
	type (
		one     struct{ A int }
		two     struct{ A, B int }
		renamed struct{ B int }
		retyped struct{ A float64 }
		timed   struct{ A time.Duration }
		long    struct{ A int64 }
		tagged  struct {
			A int `json:"b"`
		}
		embedsOne   struct{ one }
		embedsTwo   struct{ two }
		tree[T any] struct {
			Leaf     map[string][]*T
			Branches []tree[T]
		}
	)
	t.Run("added", misses(one{1}, two{2, 3}))
	t.Run("renamed", misses(one{1}, renamed{2}))
	t.Run("retyped", misses(one{1}, retyped{2}))
	t.Run("given a unit", misses(long{1}, timed{2}))
	t.Run("tagged", misses(one{1}, tagged{2}))
	t.Run("embedded", misses(embedsOne{one{1}}, embedsTwo{two{2, 3}}))
	t.Run("nested", misses(tree[one]{Leaf: map[string][]*one{"": {{1}}}}, tree[two]{Leaf: map[string][]*two{"": {{2, 3}}}}))
}

func TestTypesOfOneShapeShareValues(t *testing.T) {
	t.Parallel()
	type (
		before struct{ A int }
		after  struct {
			A    int `db:"a"`
			memo int `json:"-"`
		}
	)
	client, key := single(t, sharedAddr(t)), testenv.Name("k")
	get(t, newReader[before](t, client), key, before{1})
	assert.Equal(t, after{A: 1}, get(t, newReader[after](t, client), key, after{2, 2}))
}

func TestCacheIsSharedWithFormat1(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, client redis.UniversalClient, _ string) {
		reader, key := newReader[string](t, client), testenv.Name("k")
		require.NoError(t, client.Set(t.Context(), key, `"of unknown shape"`, time.Hour).Err())
		assert.Equal(t, "own", get(t, reader, key, "own"))
		// Its readers replace what is neither a lease nor JSON.
		stored := client.Get(t.Context(), key).Val()
		assert.False(t, json.Valid([]byte(stored)))
		assert.NotContains(t, stored, "!lease:")
		require.NoError(t, client.Unlink(t.Context(), key).Err())
		assert.Equal(t, "new", get(t, reader, key, "new"))
	})
}

func TestTypeThatJSONWouldStripIsRefused(t *testing.T) {
	t.Parallel()
	type money struct{ cents int }
	client, cfg := single(t, sharedAddr(t)), cache.ReaderConfig{TTL: time.Hour}
	_, err := cache.NewReader[struct{ Lines []money }](client, cfg)
	assert.ErrorContains(t, err, "cents")
	_ = money{cents: 1}

	_, err = cache.NewReader[struct {
		At    time.Time
		Total *big.Int
		_     int
	}](client, cfg)
	assert.NoError(t, err)
}

// Other people's types cannot be given tags, and often hide a lock or a memo.
func TestTypeWithPrivateStateIsCached(t *testing.T) {
	t.Parallel()
	type entity struct {
		sync.RWMutex
		Name   string
		At     sql.Null[time.Time]
		Addr   netip.Addr
		Next   *entity
		loaded [2]bool
	}
	reader, key := newReader[*entity](t, single(t, sharedAddr(t))), testenv.Name("k")
	want := &entity{Name: "a", Addr: netip.IPv6Loopback(), Next: &entity{Name: "b"}}
	assert.Equal(t, want, get(t, reader, key, &entity{Name: "a", Addr: want.Addr, Next: want.Next, loaded: [2]bool{true}}))
	assert.Equal(t, want, get(t, reader, key, nil))
}
