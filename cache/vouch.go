package cache

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// vouchTime is how long an epoch is used without asking again. It matters only
// where a server changes under an open connection: a live primary that is told to
// follow another, or a proxy that swaps its server.
const vouchTime = 10 * time.Millisecond

// voucher spares a busy reader the INFO beside each GET. No connection outlives
// its server, so an epoch holds until the pool makes or drops a connection.
type voucher struct {
	client *redis.Client
	last   atomic.Pointer[vouch]
}

// vouch is an epoch, and the time and the pool's turnover just before it was read.
type vouch struct {
	epoch    string
	asked    time.Time
	turnover uint32
}

func (v *voucher) turnover() uint32 {
	stats := v.client.PoolStats()
	return stats.Misses + stats.StaleConns
}

// get reads a key and its server's epoch.
func (v *voucher) get(ctx context.Context, key string) (entry, error) {
	// The second half of the time is for the reply, so that few reads are made twice.
	if last := v.last.Load(); last != nil && time.Since(last.asked) < vouchTime/2 {
		held, err := v.client.Get(ctx, key).Result()
		if err != nil && !errors.Is(err, redis.Nil) {
			return entry{}, err
		}
		if v.turnover() == last.turnover && time.Since(last.asked) < vouchTime {
			return entry{held, last.epoch}, nil
		}
	}
	next := vouch{asked: time.Now(), turnover: v.turnover()}
	// A pipeline uses one connection, and unlike getScript does not copy the value through Lua.
	pipe := v.client.Pipeline()
	info, held := pipe.Info(ctx, "replication"), pipe.Get(ctx, key)
	if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) {
		return entry{}, err
	}
	found, err := newEntry(info.Val(), held.Val())
	if next.epoch = found.epoch; err == nil {
		v.last.Store(&next)
	}
	return found, err
}
