package cache_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

func newReader[T any](t *testing.T, client redis.UniversalClient) *cache.Reader[T] {
	reader, err := cache.NewReader[T](client, cache.ReaderConfig{TTL: time.Hour, Timeout: testenv.Patience, Logger: testenv.Logger(t)})
	require.NoError(t, err)
	return reader
}

func constant[T any](value T) func(context.Context) (T, error) {
	return func(context.Context) (T, error) { return value, nil }
}

// get returns the cached value, or else the given one.
func get[T any](t *testing.T, reader *cache.Reader[T], key string, loaded T) T {
	value, err := reader.Get(t.Context(), key, constant(loaded))
	assert.NoError(t, err)
	return value
}

// pausedGet starts a Get whose loader has read value. The function it returns
// lets the loader finish, and returns what Get did.
func pausedGet(ctx context.Context, reader *cache.Reader[string], key, value string) func() (string, error) {
	loading, resume, done := make(chan struct{}), make(chan struct{}), make(chan error)
	var got string
	go func() {
		var err error
		got, err = reader.Get(ctx, key, func(ctx context.Context) (string, error) {
			close(loading)
			<-resume
			return value, ctx.Err()
		})
		done <- err
	}()
	<-loading
	return func() (string, error) {
		close(resume)
		err := <-done
		return got, err
	}
}

func TestValueIsKeptUntilInvalidated(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, client redis.UniversalClient, _ string) {
		reader, key := newReader[string](t, client), testenv.Name("k")
		assert.Equal(t, "old", get(t, reader, key, "old"))
		assert.Equal(t, "old", get(t, reader, key, "new"))
		assert.InDelta(t, time.Hour, client.TTL(t.Context(), key).Val(), float64(10*time.Minute))
		invalidate(t, client, key)
		assert.Equal(t, "new", get(t, reader, key, "new"))
	})
}

func TestSlowReaderCannotPutBackAStaleValue(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, client redis.UniversalClient, _ string) {
		for _, readBetween := range []bool{false, true} {
			reader, key := newReader[string](t, client), testenv.Name("k")
			resume := pausedGet(t.Context(), reader, key, "old")
			invalidate(t, client, key)
			if readBetween {
				assert.Equal(t, "new", get(t, reader, key, "new"), "it joined a load from before the invalidation")
			}
			_, err := resume()
			require.NoError(t, err)
			assert.Equal(t, "new", get(t, reader, key, "new"))
		}
	})
}

func TestNoReadIsOlderThanTheLastInvalidation(t *testing.T) {
	t.Parallel()
	client, key := single(t, sharedAddr(t)), testenv.Name("k")
	readers := []*cache.Reader[int64]{newReader[int64](t, client), newReader[int64](t, client)}
	var row, invalidated atomic.Int64
	var group sync.WaitGroup
	for i := range 6 {
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for range 150 {
				if i == 0 && random.IntN(2) == 0 {
					version := row.Add(1)
					assert.NoError(t, client.Unlink(t.Context(), key).Err())
					invalidated.Store(version)
				}
				floor, delay := invalidated.Load(), time.Duration(random.IntN(2000))*time.Microsecond
				got, err := readers[i%2].Get(t.Context(), key, func(context.Context) (int64, error) {
					defer time.Sleep(delay)
					return row.Load(), nil
				})
				assert.NoError(t, err)
				assert.GreaterOrEqual(t, got, floor)
			}
		})
	}
	group.Wait()
}

func TestConcurrentReadsShareOneLoad(t *testing.T) {
	t.Parallel()
	reader, key := newReader[[]int](t, single(t, sharedAddr(t))), testenv.Name("k")
	var loads atomic.Int32
	var started, group sync.WaitGroup
	started.Add(50)
	for range 50 {
		group.Go(func() {
			started.Done()
			got, err := reader.Get(t.Context(), key, func(context.Context) ([]int, error) {
				loads.Add(1)
				started.Wait()
				return []int{1}, nil
			})
			if assert.NoError(t, err) && assert.Equal(t, []int{1}, got) {
				got[0]++ // No other caller may see this.
			}
		})
	}
	group.Wait()
	assert.EqualValues(t, 1, loads.Load())
}

func TestDeadPeersLeaseDoesNotBlock(t *testing.T) {
	t.Parallel()
	client, key := single(t, sharedAddr(t)), testenv.Name("k")
	resume := pausedGet(t.Context(), newReader[string](t, client), key, "stuck")
	reader := newReader[string](t, client)
	assert.Equal(t, "loaded", get(t, reader, key, "loaded"))
	_, err := resume()
	require.NoError(t, err)
	assert.Equal(t, "loaded", get(t, reader, key, "again"))
}

func TestCancelledCallerDoesNotFailTheSharedLoad(t *testing.T) {
	t.Parallel()
	reader, key := newReader[string](t, single(t, sharedAddr(t))), testenv.Name("k")
	ctx, cancel := context.WithCancel(t.Context())
	resume := pausedGet(ctx, reader, key, "first")
	cancel()
	_, _ = resume()
	assert.Equal(t, "first", get(t, reader, key, "second"))
}

func TestFailedLoadLeavesNothing(t *testing.T) {
	t.Parallel()
	client, key, failure := single(t, sharedAddr(t)), testenv.Name("k"), errors.New("no such row")
	reader := newReader[string](t, client)
	_, err := reader.Get(t.Context(), key, func(context.Context) (string, error) { return "", failure })
	assert.ErrorIs(t, err, failure)
	assert.PanicsWithValue(t, "bug", func() {
		_, _ = reader.Get(t.Context(), key, func(context.Context) (string, error) { panic("bug") })
	})
	_, err = newReader[func()](t, client).Get(t.Context(), key, constant(func() {}))
	assert.ErrorContains(t, err, "encode")
	assert.Zero(t, client.Exists(t.Context(), key).Val())
}

func TestForeignValueIsAMiss(t *testing.T) {
	t.Parallel()
	client := single(t, sharedAddr(t))
	reader := newReader[int](t, client)
	for _, foreign := range []string{"", `"text"`, "\xff"} {
		key := testenv.Name("k")
		require.NoError(t, client.Set(t.Context(), key, foreign, time.Hour).Err())
		assert.Equal(t, 1, get(t, reader, key, 1))
		assert.Equal(t, 1, get(t, reader, key, 2), "the value was not replaced")
	}
}

func TestLoaderAnswersWhileRedisFails(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proxy.Proxy){"down": (*proxy.Proxy).Cut, "silent": (*proxy.Proxy).BlackHole} {
		for _, deadlines := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				network, key := proxy.Start(t, sharedAddr(t)), testenv.Name("k")
				client := connect(t, redis.UniversalOptions{Addrs: []string{network.Addr}, ReadTimeout: time.Hour, ContextTimeoutEnabled: deadlines})
				reader, err := cache.NewReader[int](client, cache.ReaderConfig{TTL: time.Hour, Timeout: 200 * time.Millisecond, Logger: testenv.Logger(t)})
				require.NoError(t, err)
				fault(network)
				// At one timeout each, these would outlast the context.
				ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
				defer cancel()
				for i := range 1000 {
					got, err := reader.Get(ctx, key, constant(i))
					require.NoError(t, err)
					require.Equal(t, i, got)
				}
				network.Restore()
				testenv.Eventually(t, "the cache to be used again", func() bool { return get(t, reader, key, 1) == get(t, reader, key, 2) })
			})
		}
	}
}

func TestFullRedisStillServesAndInvalidates(t *testing.T) {
	t.Parallel()
	client := single(t, testenv.StartRedis(t).Addr)
	reader := newReader[int](t, client)
	get(t, reader, "kept", 1)
	require.NoError(t, client.ConfigSet(t.Context(), "maxmemory", "1").Err())
	for i := range 5 {
		assert.Equal(t, i, get(t, reader, "new", i))
	}
	assert.Equal(t, 1, get(t, reader, "kept", 2))
	invalidate(t, client, "kept")
	assert.Equal(t, 2, get(t, reader, "kept", 2))
}

func TestNewReaderRefusesUnsafeSettings(t *testing.T) {
	t.Parallel()
	_, err := cache.NewReader[int](single(t, sharedAddr(t)), cache.ReaderConfig{})
	assert.ErrorContains(t, err, "TTL is 0s")
	_, err = cache.NewReader[int](nil, cache.ReaderConfig{TTL: time.Hour})
	assert.ErrorContains(t, err, "client is nil")
	replicas := connect(t, redis.UniversalOptions{Addrs: testenv.RedisClusterAddrs(t), RouteRandomly: true})
	_, err = cache.NewReader[int](replicas, cache.ReaderConfig{TTL: time.Hour})
	assert.ErrorContains(t, err, "replicas")
}
