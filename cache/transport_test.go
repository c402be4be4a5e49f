package cache_test

import (
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/transporttest"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	transporttest.Run(t, func(t *testing.T) transporttest.Destination {
		direct, network := single(t, sharedAddr(t)), proxy.Start(t, sharedAddr(t))
		var ids sync.Map
		return transporttest.Destination{
			Transport: cache.NewTransport(single(t, network.Addr)),
			// A message has arrived once the key named for it is gone.
			Prepare: func(m *core.Message) {
				assert.NoError(t, direct.Set(t.Context(), m.ID, "1", time.Hour).Err())
				ids.Store(m.ID, nil)
				m.Payload = unlinking(m.ID).Payload
			},
			Received: func() (gone []transporttest.Delivery) {
				for id := range ids.Range {
					if n, err := direct.Exists(t.Context(), id.(string)).Result(); err == nil && n == 0 {
						gone = append(gone, transporttest.Delivery{ID: id.(string)})
					}
				}
				return gone
			},
			NoPayload: true, NoHeaders: true, NoOrder: true,
			Refuse: map[core.FailureKind]func(*core.Message){
				core.KindPermanent: func(m *core.Message) { m.Payload = []byte(`{"not": "keys"}`) },
			},
			Interrupt: func() func() { network.Cut(); return network.Restore },
			Stall:     func() func() { network.BlackHole(); return network.Restore },
		}
	})
}

func TestUnlinksKeysOfEverySlot(t *testing.T) {
	t.Parallel()
	eachTopology(t, func(t *testing.T, client redis.UniversalClient, url string) {
		keys := make([]string, 41)
		for i := range keys {
			keys[i] = testenv.Name(`k "é" *`)
			require.NoError(t, client.Set(t.Context(), keys[i], "1", time.Hour).Err())
		}
		batch := []*core.Message{unlinking(keys[:20]...), unlinking("absent"), unlinking([]string{}...), unlinking(keys[20:40]...)}
		assert.Equal(t, make([]error, 4), open(t, url).Publish(t.Context(), batch))
		for i, key := range keys {
			assert.Equal(t, i == 40, client.Exists(t.Context(), key).Val() == 1, "key %d", i)
		}
	})
}

func TestPayloadThatIsNotKeysIsPermanent(t *testing.T) {
	t.Parallel()
	transport := open(t, testenv.RedisURL(t))
	for _, payload := range []string{``, `null`, `"key"`, `{}`, `[1]`, `[null]`, `[""]`, `["a"`} {
		err := publish(t, transport, &core.Message{Event: core.Event{Payload: []byte(payload)}})
		require.Error(t, err, payload)
		assert.Equal(t, core.KindPermanent, core.Classify(err).Kind, payload)
	}
}

func TestRefusalsAreClassified(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t, "requirepass secret", "user narrow on >narrow ~allowed:* +@all")
	admin := connect(t, redis.UniversalOptions{Addrs: []string{server.Addr}, Password: "secret"})
	expect := func(url string, kind core.FailureKind, code string) {
		t.Helper()
		err := publish(t, open(t, url), unlinking("a", "b", "c", "private-key"))
		require.Error(t, err)
		assert.Equal(t, kind, core.Classify(err).Kind, err)
		assert.Equal(t, code, core.Classify(err).Code, err)
		assert.NotContains(t, err.Error(), "private-key")
	}
	expect(server.URL, core.KindUnavailable, "redis_noauth")
	expect("redis://:wrong@"+server.Addr, core.KindUnavailable, "redis_wrongpass")
	expect("redis://:secret@"+server.Addr+"/99", core.KindUnavailable, "redis_err")
	expect("redis://"+testenv.RedisClusterAddrs(t)[0], core.KindUnavailable, "redis_moved")

	outcomes := open(t, "redis://narrow:narrow@"+server.Addr).Publish(t.Context(),
		[]*core.Message{unlinking("allowed:1"), unlinking("allowed:2", "other"), unlinking("allowed:3")})
	assert.NoError(t, outcomes[0])
	assert.Equal(t, core.KindUnavailable, core.Classify(outcomes[1]).Kind)
	assert.NoError(t, outcomes[2])

	assert.NoError(t, publish(t, open(t, "rediss://:secret@"+testenv.Addr(t, server.TLSURL)+"?skip_verify=true"), unlinking("a")))

	require.NoError(t, admin.ConfigSet(t.Context(), "min-replicas-to-write", "1").Err())
	expect("redis://:secret@"+server.Addr, core.KindUnavailable, "redis_noreplicas")
	host, port, _ := net.SplitHostPort(server.Addr)
	require.NoError(t, admin.Do(t.Context(), "replicaof", host, port).Err())
	require.NoError(t, admin.ConfigSet(t.Context(), "min-replicas-to-write", "0").Err())
	expect("redis://:secret@"+server.Addr, core.KindUnavailable, "redis_readonly")
}

func TestOpenRefusesBadURLs(t *testing.T) {
	t.Parallel()
	for _, url := range []string{
		"", "host:6379", "http://host", "redis://", "redis://:hunter2%@host", "redis://user:1/hunter2@host",
		"redis://user:1?hunter2@host", "redis://:hunter2@host/x", "redis://host?cluster=maybe", "redis://host?typo=1",
		"redis://host?master_name=m&route_randomly=true",
	} {
		_, err := cache.Open(url)
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
