package cache_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func connect(t *testing.T, options redis.UniversalOptions) redis.UniversalClient {
	client := redis.NewUniversalClient(&options)
	t.Cleanup(func() { client.Close() })
	return client
}

func single(t *testing.T, addr string) redis.UniversalClient {
	return connect(t, redis.UniversalOptions{Addrs: []string{addr}})
}

func sharedAddr(t *testing.T) string { return testenv.Addr(t, testenv.RedisURL(t)) }

// eachTopology runs a test on a single server, Sentinel and Cluster.
func eachTopology(t *testing.T, test func(t *testing.T, client redis.UniversalClient, url string)) {
	sentinels, nodes := testenv.RedisSentinelAddrs(t), testenv.RedisClusterAddrs(t)
	for name, topology := range map[string]struct {
		options redis.UniversalOptions
		url     string
	}{
		"single": {redis.UniversalOptions{Addrs: []string{sharedAddr(t)}}, testenv.RedisURL(t)},
		"sentinel": {
			redis.UniversalOptions{Addrs: sentinels, MasterName: testenv.SentinelMaster},
			"redis://" + sentinels[0] + "?master_name=" + testenv.SentinelMaster,
		},
		"cluster":       {redis.UniversalOptions{Addrs: nodes, ContextTimeoutEnabled: true}, "redis://" + nodes[0] + "?cluster=true"},
		"cluster seeds": {redis.UniversalOptions{Addrs: nodes}, "redis://" + strings.Join(nodes[:2], "?addr=")},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, connect(t, topology.options), topology.url)
		})
	}
}

func unlinking(keys ...string) *core.Message {
	payload, _ := json.Marshal(keys)
	return &core.Message{Event: core.Event{Payload: payload}}
}

func publish(t *testing.T, transport core.Transport, m *core.Message) error {
	return transport.Publish(t.Context(), []*core.Message{m})[0]
}

func invalidate(t *testing.T, client redis.UniversalClient, key string) {
	require.NoError(t, publish(t, cache.NewTransport(client), unlinking(key)))
}

func open(t *testing.T, url string) *cache.Transport {
	transport, err := cache.Open(url)
	require.NoError(t, err)
	t.Cleanup(func() { transport.Close() })
	return transport
}
