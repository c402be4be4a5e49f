package cache_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func byAggregate(e core.Event) []string { return []string{e.AggregateID} }

func TestRouteStoresOnlyKeys(t *testing.T) {
	t.Parallel()
	enqueue := func(e core.Event, keys ...string) ([]core.Message, error) {
		route := cache.Route("cache", nil, func(core.Event) []string { return keys })
		writer, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{route, {Name: "events", Match: core.Type("Announced")}}})
		require.NoError(t, err)
		var tx coretest.Tx
		err = writer.Enqueue(t.Context(), &tx, e)
		return tx.Messages(), err
	}
	later := time.Now().Add(time.Hour)
	messages, err := enqueue(core.Event{
		Type: "Announced", AggregateID: "1", Payload: []byte("private"), ContentType: "text/plain",
		Headers: map[string]string{"private": "too"}, AvailableAt: later, ExpiresAt: later.Add(time.Hour),
	}, "a", `"b"`)
	require.NoError(t, err)
	require.Len(t, messages, 2)
	assert.JSONEq(t, `["a", "\"b\""]`, string(messages[0].Payload))
	assert.Empty(t, messages[0].Headers)
	assert.Empty(t, messages[0].Key)
	assert.Zero(t, messages[0].AvailableAt, "the invalidation must not wait for the announcement")
	assert.Zero(t, messages[0].ExpiresAt)
	assert.Equal(t, "private", string(messages[1].Payload))

	messages, err = enqueue(core.Event{Type: "Quiet", AuxiliaryOnly: true, AvailableAt: later}, "a")
	require.NoError(t, err)
	assert.Equal(t, later, messages[0].AvailableAt)

	messages, err = enqueue(core.Event{Type: "Announced"})
	require.NoError(t, err)
	assert.Len(t, messages, 1)

	_, err = enqueue(core.Event{Type: "Quiet"}, "a")
	assert.ErrorIs(t, err, core.ErrNoRoute)
	for _, bad := range []string{"", "\xff"} {
		_, err = enqueue(core.Event{Type: "Announced"}, "a", bad)
		assert.ErrorIs(t, err, core.ErrInvalid)
	}
}

func TestRedisOutageKillsNothing(t *testing.T) {
	t.Parallel()
	server, o := testenv.StartRedis(t, "appendonly yes", "appendfsync always"), outboxtest.New(t)
	client := single(t, server.Addr)
	route := cache.Route("cache", client, byAggregate)
	route.Retry.MaxAttempts = 1
	var events []core.Event
	for range 20 {
		key := testenv.Name("k")
		require.NoError(t, client.Set(t.Context(), key, `"old"`, time.Hour).Err())
		events = append(events, core.Event{Type: "Changed", AggregateID: key, AuxiliaryOnly: true})
	}
	require.NoError(t, client.Set(t.Context(), "unchanged", "1", time.Hour).Err())

	server.Kill()
	ids := o.Enqueue([]core.Route{route}, events...)
	o.StartRelay(core.RelayConfig{Routes: []core.Route{route}})
	testenv.Eventually(t, "the outage to be reported", func() bool {
		return testenv.Value[bool](t, o.URL, "SELECT outage IS NOT NULL FROM postern.outbox_route")
	})
	server.Start()
	for _, id := range ids {
		o.WaitStatus(id, "PUBLISHED")
	}
	assert.Equal(t, []string{"unchanged"}, client.Keys(t.Context(), "*").Val())
}

func TestInvalidationFollowsASentinelFailover(t *testing.T) {
	t.Parallel()
	group := testenv.StartRedisSentinel(t)
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: group.Addrs[0]})
	defer sentinel.Close()
	master := func() string {
		return strings.Join(sentinel.GetMasterAddrByName(t.Context(), testenv.SentinelMaster).Val(), ":")
	}
	transport, old := open(t, "redis://"+group.Addrs[0]+"?master_name="+testenv.SentinelMaster), master()
	require.NoError(t, publish(t, transport, unlinking("k")))

	testenv.Eventually(t, "a failover to begin", func() bool { return sentinel.Failover(t.Context(), testenv.SentinelMaster).Err() == nil })
	testenv.Eventually(t, "a new master", func() bool { return master() != old })
	promoted := single(t, master())
	require.NoError(t, promoted.Set(t.Context(), "k", "1", time.Hour).Err())
	testenv.Eventually(t, "the new master to be used", func() bool {
		return publish(t, transport, unlinking("k")) == nil && errors.Is(promoted.Get(t.Context(), "k").Err(), redis.Nil)
	})
}
