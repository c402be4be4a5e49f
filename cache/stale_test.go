package cache_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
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

// awaitValue waits until Redis holds key.
func awaitValue(t *testing.T, client redis.UniversalClient, key string) {
	testenv.Eventually(t, "Redis to hold the key", func() bool { return client.Exists(t.Context(), key).Val() == 1 })
}

func TestRestartFromAnOldSnapshotIsAMiss(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) (*testenv.Server, redis.UniversalClient){
		"single": func(t *testing.T) (*testenv.Server, redis.UniversalClient) {
			server := testenv.StartRedis(t)
			return server.Server, single(t, server.Addr)
		},
		"sentinel": func(t *testing.T) (*testenv.Server, redis.UniversalClient) {
			group := testenv.StartRedisSentinel(t)
			return group.Server, connect(t, redis.UniversalOptions{Addrs: group.Addrs, MasterName: testenv.SentinelMaster})
		},
		"cluster": func(t *testing.T) (*testenv.Server, redis.UniversalClient) {
			group := testenv.StartRedisCluster(t)
			return group.Server, connect(t, redis.UniversalOptions{Addrs: group.Addrs})
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server, client := start(t)
			reader := newReader[string](t, client)
			get(t, reader, "{k}value", "old")
			resume := pausedGet(t.Context(), reader, "{k}lease", "old")
			node := client
			if cluster, ok := client.(*redis.ClusterClient); ok {
				var err error
				node, err = cluster.MasterForKey(t.Context(), "k")
				require.NoError(t, err)
			}
			// Redis refuses while it saves for a new replica.
			testenv.Eventually(t, "a snapshot", func() bool { return node.Save(t.Context()).Err() == nil })
			invalidate(t, client, "{k}value")
			invalidate(t, client, "{k}lease")
			server.Kill()
			server.Start()
			awaitValue(t, client, "{k}value")

			_, err := resume()
			require.NoError(t, err)
			for _, key := range []string{"{k}value", "{k}lease"} {
				assert.Equal(t, "new", get(t, reader, key, "new"), key)
				assert.Equal(t, "new", get(t, newReader[string](t, client), key, "not cached"), key)
			}
		})
	}
}

func TestRestartFromAShortAppendOnlyFileIsAMiss(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "appendonly yes", "appendfsync always")
	client := single(t, server.Addr)
	reader := newReader[string](t, client)
	get(t, reader, "value", "old")
	resume := pausedGet(t.Context(), reader, "lease", "old")
	defer func() { _, _ = resume() }()
	files, err := filepath.Glob(filepath.Join(client.ConfigGet(t.Context(), "dir").Val()["dir"], "*", "*.incr.aof"))
	require.NoError(t, err)
	require.Len(t, files, 1)
	synced, err := os.Stat(files[0])
	require.NoError(t, err)
	invalidate(t, client, "value")
	invalidate(t, client, "lease")
	server.Kill()
	require.NoError(t, os.Truncate(files[0], synced.Size()))
	server.Start()
	awaitValue(t, client, "lease")

	assert.Equal(t, "new", get(t, reader, "value", "new"))
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	got, err := reader.Get(ctx, "lease", constant("new"))
	require.NoError(t, err, "it joined a load from before the invalidation")
	assert.Equal(t, "new", got)
}

func TestFailoverToAReplicaThatMissedTheUnlinkIsAMiss(t *testing.T) {
	t.Parallel()
	var nodes [2]redis.UniversalClient
	var addrs [2]string
	for i := range nodes {
		addrs[i] = testenv.StartRedis(t, "repl-diskless-sync-delay 0").Addr
		nodes[i] = single(t, addrs[i])
	}
	follow := func(replica redis.UniversalClient, addr string) {
		host, port, _ := net.SplitHostPort(addr)
		require.NoError(t, replica.Do(t.Context(), "replicaof", host, port).Err())
		testenv.Eventually(t, "the replica to catch up", func() bool {
			return strings.Contains(replica.Info(t.Context(), "replication").Val(), "master_link_status:up")
		})
	}
	promote := func(replica redis.UniversalClient) {
		require.NoError(t, replica.Do(t.Context(), "replicaof", "no", "one").Err())
	}
	first, second := newReader[string](t, nodes[0]), newReader[string](t, nodes[1])
	follow(nodes[1], addrs[0])
	for _, key := range []string{"there", "back"} {
		get(t, first, key, "old")
	}
	testenv.Eventually(t, "the values to be replicated", func() bool { return strings.Contains(nodes[1].Get(t.Context(), "back").Val(), "old") })
	promote(nodes[1])
	invalidate(t, nodes[0], "there")
	invalidate(t, nodes[0], "back")
	assert.Equal(t, "new", get(t, second, "there", "new"))

	// The first server gets the value back, without ever restarting.
	follow(nodes[0], addrs[1])
	promote(nodes[0])
	awaitValue(t, nodes[0], "back")
	assert.Equal(t, "new", get(t, first, "back", "new"))
}

func TestDemotedPrimaryServesNothingFromThenOn(t *testing.T) {
	t.Parallel()
	client := single(t, testenv.StartRedis(t).Addr)
	host, port, _ := net.SplitHostPort(testenv.StartRedis(t).Addr)
	reader := newReader[string](t, client)
	for range 20 {
		key := testenv.Name("k")
		get(t, reader, key, "old")
		require.Equal(t, "old", get(t, reader, key, "not cached"))
		require.NoError(t, client.Do(t.Context(), "replicaof", host, port).Err())
		require.Equal(t, "new", get(t, reader, key, "new"))
		require.NoError(t, client.Do(t.Context(), "replicaof", "no", "one").Err())
	}
}

// An address that moves leaves no time between the two servers.
func TestNewConnectionIsAskedForItsEpoch(t *testing.T) {
	t.Parallel()
	addrs := [2]string{sharedAddr(t), testenv.StartRedis(t).Addr}
	first, second := single(t, addrs[0]), single(t, addrs[1])
	for range 20 {
		var target atomic.Int32
		var conns []net.Conn
		client := connect(t, redis.UniversalOptions{Addrs: addrs[:1], MinRetryBackoff: -1, Dialer: func(ctx context.Context, network, _ string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addrs[target.Load()])
			conns = append(conns, conn)
			return conn, err
		}})
		reader, key := newReader[string](t, client), testenv.Name("k")
		get(t, reader, key, "old")
		require.NoError(t, second.Set(t.Context(), key, first.Get(t.Context(), key).Val(), time.Hour).Err())
		require.Equal(t, "old", get(t, reader, key, "not cached"))
		target.Store(1)
		for _, conn := range conns {
			require.NoError(t, conn.Close())
		}
		require.Equal(t, "new", get(t, reader, key, "new"))
	}
}

func TestReplicaServesNothing(t *testing.T) {
	t.Parallel()
	options, key := redis.UniversalOptions{Addrs: testenv.RedisSentinelAddrs(t), MasterName: testenv.SentinelMaster}, testenv.Name("k")
	get(t, newReader[string](t, connect(t, options)), key, "old")
	options.ReadOnly = true
	replica := connect(t, options)
	testenv.Eventually(t, "the value to be replicated", func() bool { return strings.Contains(replica.Get(t.Context(), key).Val(), "old") })
	assert.Equal(t, "new", get(t, newReader[string](t, replica), key, "new"))
}

func TestClientThatCanKeepAnInvalidatedValueIsRefused(t *testing.T) {
	t.Parallel()
	addr, nodes, local := sharedAddr(t), testenv.RedisClusterAddrs(t), &redis.ClientSideCacheConfig{}
	sentinel := redis.FailoverOptions{MasterName: testenv.SentinelMaster, SentinelAddrs: testenv.RedisSentinelAddrs(t)}
	caching, replicas := sentinel, sentinel
	caching.ClientSideCacheConfig, replicas.ReplicaOnly = local, true
	for _, test := range []struct {
		client redis.UniversalClient
		want   string
	}{
		{redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: local}), "client-side caching"},
		{redis.NewClient(&redis.Options{Addr: addr, ClientSideCache: redis.NewLocalCache(*local)}), "client-side caching"},
		{struct{ *redis.Client }{redis.NewClient(&redis.Options{Addr: addr, ClientSideCacheConfig: local})}, "client-side caching"},
		{redis.NewFailoverClusterClient(&caching), "client-side caching"},
		{redis.NewClusterClient(&redis.ClusterOptions{Addrs: nodes, ClientSideCacheConfig: local}), "client-side caching"},
		{redis.NewFailoverClusterClient(&replicas), "replicas"},
		{redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": addr}}), "independent servers"},
	} {
		_, err := cache.NewReader[int](test.client, cache.ReaderConfig{TTL: time.Hour})
		assert.ErrorContains(t, err, test.want, "%T", test.client)
		assert.NoError(t, test.client.Close())
	}
}

func TestReaderNeedsOnlyItsCommands(t *testing.T) {
	t.Parallel()
	const rules = " on >secret ~* +get +set +unlink +time +eval +evalsha"
	server := testenv.StartRedis(t, "user enough"+rules+" +info", "user blind"+rules)
	for user, want := range map[string]int{"enough": 1, "blind": 2} {
		client := connect(t, redis.UniversalOptions{Addrs: []string{server.Addr}, Username: user, Password: "secret"})
		for _, client := range []redis.UniversalClient{client, struct{ redis.UniversalClient }{client}} {
			reader, key := newReader[int](t, client), testenv.Name("k")
			get(t, reader, key, 1)
			assert.Equal(t, want, get(t, reader, key, 2), user)
		}
	}
}

func TestHiddenClientSideCacheIsBypassed(t *testing.T) {
	t.Parallel()
	direct, key := single(t, sharedAddr(t)), testenv.Name("k")
	hidden := struct{ redis.UniversalClient }{connect(t, redis.UniversalOptions{
		Addrs: []string{sharedAddr(t)}, ClientSideCacheConfig: &redis.ClientSideCacheConfig{},
	})}
	reader := newReader[int](t, hidden)
	for i := range 50 {
		require.Equal(t, i, get(t, reader, key, i))
		require.Equal(t, i, get(t, reader, key, -1))
		invalidate(t, direct, key)
	}
}

func TestReaderCutOffFromRedisSharesNoEarlierLoad(t *testing.T) {
	t.Parallel()
	network := proxy.Start(t, sharedAddr(t))
	reader := newReader[int64](t, connect(t, redis.UniversalOptions{Addrs: []string{network.Addr}, MaxRetries: -1}))
	network.Cut()
	var row, loads atomic.Int64
	var group sync.WaitGroup
	for range 20 {
		group.Go(func() {
			for range 10 {
				floor := row.Add(1)
				got, err := reader.Get(t.Context(), "k", func(context.Context) (int64, error) {
					loads.Add(1)
					defer time.Sleep(20 * time.Millisecond)
					return row.Load(), nil
				})
				assert.NoError(t, err)
				assert.GreaterOrEqual(t, got, floor)
			}
		})
	}
	group.Wait()
	assert.Less(t, loads.Load(), row.Load(), "no load was shared")
}
