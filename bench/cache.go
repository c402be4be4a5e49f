package main

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func init() {
	// Each event names one of 10,000 keys, which exist when the run starts. The bare client
	// pipelines keys that it already has in memory, 1,000 at a time on 4 connections.
	// skip-locked makes one UNLINK round trip per event.
	register(scenario{
		name: "drain-redis", servers: []string{"redis"},
		targets: []target{{atLeast: 10, against: "skip-locked"}},
		systems: systems{
			postern:    cacheDrain,
			bareClient: cacheUnlinkFromMemory,
			"skip-locked": func(r *run) {
				r.drainSkipLocked(cacheBacklog.of(40_000), cacheUnlinkEach(cacheFilled(r)))
			},
		},
	})
	// 16 goroutines read one 512-byte JSON value, on a client with go-redis's defaults.
	register(scenario{
		name: "cache-hit", servers: []string{"redis"}, targets: []target{{atLeast: 0.9, against: bareClient}},
		systems: systems{
			postern:    func(r *run) { cacheHits(r, cacheThroughReader) },
			bareClient: func(r *run) { cacheHits(r, cacheGetAndDecode) },
		},
	})
}

func cacheKey(m *core.Message) string { return "bench:quote:" + m.AggregateID }

var cacheBacklog = backlog{events: 400_000, name: "cache", edit: func(_ int, m *core.Message) {
	m.Payload, m.Key = []byte(`["`+cacheKey(m)+`"]`), ""
}}

func cacheClient(r *run) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: testenv.Addr(r, testenv.RedisURL(r))})
	r.Cleanup(func() { client.Close() })
	return client
}

// cacheFilled sets the backlog's first keys, and checks after the run that they are gone.
func cacheFilled(r *run) *redis.Client {
	client := cacheClient(r)
	var keys []string
	pipe := client.Pipeline()
	for _, m := range cacheBacklog.of(r.size(40_000)).messages() {
		keys = append(keys, cacheKey(m))
		pipe.Set(r.ctx, cacheKey(m), "value", time.Hour)
	}
	_, err := pipe.Exec(r.ctx)
	r.must(err)
	r.Cleanup(func() {
		if left, err := client.Exists(context.Background(), keys...).Result(); err != nil || left > 0 {
			r.Fatalf("%d keys were not unlinked (%v)", left, err)
		}
	})
	return client
}

// cacheDrain expects no order, because the cache route's messages have no key.
func cacheDrain(r *run) {
	b := cacheBacklog.of(r.size(cacheBacklog.events))
	url, t := r.posternBacklog(b), newTally(b, false)
	cfg := core.RelayConfig{Routes: b.routesTo(t.watch(cache.NewTransport(cacheFilled(r))))}
	r.drain(t, func() func() { return r.startPostern(url, cfg) })
}

func cacheUnlinkFromMemory(r *run) {
	client, keys := cacheFilled(r), make([]string, r.size(cacheBacklog.events))
	for i := range keys {
		keys[i] = cacheKey(cacheBacklog.message(i))
	}
	batches := slices.Collect(slices.Chunk(keys, r.tuned("redis.batch", 1000)))
	var next atomic.Int64
	r.timed(len(keys), func() {
		r.parallel(r.tuned("redis.workers", 4), func(int) {
			for i := int(next.Add(1)) - 1; i < len(batches); i = int(next.Add(1)) - 1 {
				pipe := client.Pipeline()
				for _, key := range batches[i] {
					pipe.Unlink(r.ctx, key)
				}
				_, err := pipe.Exec(r.ctx)
				r.must(err)
			}
		})
	})
}

func cacheUnlinkEach(client *redis.Client) core.TransportFunc {
	return func(ctx context.Context, batch []*core.Message) []error {
		outcomes := make([]error, len(batch))
		for i, m := range batch {
			var keys []string
			if outcomes[i] = json.Unmarshal(m.Payload, &keys); outcomes[i] == nil {
				outcomes[i] = client.Unlink(ctx, keys...).Err()
			}
		}
		return outcomes
	}
}

type cacheValue struct{ Note string }

type cacheRead func(key string) (cacheValue, error)

func cacheHits(r *run, open func(r *run, client *redis.Client, key string) cacheRead) {
	const workers = 16
	client, key := cacheClient(r), testenv.Name("bench")
	read, each := open(r, client, key), r.size(5000)
	r.timed(workers*each, func() {
		r.parallel(workers, func(int) {
			for range each {
				if value, err := read(key); err != nil || value.Note == "" {
					r.Fatalf("the read was not a hit (%v)", err)
				}
			}
		})
	})
}

func cacheThroughReader(r *run, client *redis.Client, key string) cacheRead {
	reader, err := cache.NewReader[cacheValue](client, cache.ReaderConfig{TTL: time.Hour})
	r.must(err)
	_, err = reader.Get(r.ctx, key, func(context.Context) (value cacheValue, err error) {
		err = json.Unmarshal(backlog{}.body(0), &value)
		return value, err
	})
	r.must(err)
	return func(key string) (cacheValue, error) {
		return reader.Get(r.ctx, key, func(context.Context) (cacheValue, error) { return cacheValue{}, nil })
	}
}

func cacheGetAndDecode(r *run, client *redis.Client, key string) cacheRead {
	r.must(client.Set(r.ctx, key, backlog{}.body(0), time.Hour).Err())
	return func(key string) (value cacheValue, err error) {
		encoded, err := client.Get(r.ctx, key).Bytes()
		if err == nil {
			err = json.Unmarshal(encoded, &value)
		}
		return value, err
	}
}
