package cache

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"
)

// getScript asks the key's own server for its epoch, in the same round trip.
var getScript = redis.NewScript(`return {redis.call('INFO', 'replication'), redis.call('GET', KEYS[1]) or ''}`)

// acquireScript answers as getScript does, after putting a lease in the key if it
// held nothing or the unwanted value. The server's time is part of the lease, so
// that a request that arrives twice cannot revive one that was revoked.
var acquireScript = redis.NewScript(`
local info, held = redis.call('INFO', 'replication'), redis.call('GET', KEYS[1])
if held and held ~= ARGV[3] then return {info, held} end
local lease = ARGV[1] .. table.concat(redis.call('TIME'), '.')
redis.call('SET', KEYS[1], lease, 'PX', ARGV[2])
return {info, lease}`)

// settleScript replaces a lease that has survived with a value, or with nothing.
var settleScript = redis.NewScript(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return '' end
if ARGV[2] == '' then redis.call('UNLINK', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return ''`)

// store is a Reader's side of Redis. Its methods report a failure as the zero
// entry, since all that a Reader does about one is to go without the cache.
type store struct {
	client redis.UniversalClient
	cfg    ReaderConfig
	// ownLease starts each lease that this store takes.
	ownLease string
	// meetsDeadlines saves a goroutine per call.
	meetsDeadlines bool
	// oneServer means that a pipeline uses one connection.
	oneServer bool
	breaker   breaker
	warnings  rate.Sometimes
}

func newStore(client redis.UniversalClient, cfg ReaderConfig) *store {
	s := &store{client: client, cfg: cfg, ownLease: leaseMark + rand.Text() + ":", warnings: rate.Sometimes{Interval: time.Minute}}
	switch client := client.(type) {
	case *redis.Client:
		s.client, s.meetsDeadlines, s.oneServer = client.WithTimeout(cfg.Timeout), true, true
	case *redis.ClusterClient:
		s.meetsDeadlines = client.Options().ContextTimeoutEnabled
	}
	return s
}

func (s *store) owns(lease entry) bool { return strings.HasPrefix(lease.held, s.ownLease) }

// get returns a value, a lease, or nothing.
func (s *store) get(ctx context.Context, key string) entry {
	if !s.oneServer {
		return s.run(ctx, getScript, key)
	}
	// Unlike getScript, a pipeline does not copy the value through Lua. INFO comes last:
	// an epoch never returns, so a server that is still in the value's has never left it.
	return s.call(ctx, func(ctx context.Context) (entry, error) {
		pipe := s.client.Pipeline()
		held, info := pipe.Get(ctx, key), pipe.Info(ctx, "replication")
		_, err := pipe.Exec(ctx)
		if errors.Is(err, redis.Nil) {
			err = info.Err()
		}
		if err != nil {
			return entry{}, err
		}
		return newEntry(info.Val(), held.Val())
	})
}

// acquire returns a value other than unwanted, or a lease.
func (s *store) acquire(ctx context.Context, key, unwanted string) entry {
	return s.run(ctx, acquireScript, key, s.ownLease, s.cfg.LoadTimeout.Milliseconds(), unwanted)
}

// settle stores value if the lease has survived. An empty value releases it.
func (s *store) settle(ctx context.Context, key string, lease entry, value []byte) {
	s.call(ctx, func(ctx context.Context) (entry, error) {
		return entry{}, settleScript.Run(ctx, s.client, []string{key}, lease.held, value, s.cfg.TTL.Milliseconds()).Err()
	})
}

func (s *store) run(ctx context.Context, script *redis.Script, key string, args ...any) entry {
	return s.call(ctx, func(ctx context.Context) (entry, error) {
		reply, err := script.Run(ctx, s.client, []string{key}, args...).StringSlice()
		if err != nil {
			return entry{}, err
		}
		if len(reply) != 2 {
			return entry{}, fmt.Errorf("a script returned %d values, not 2", len(reply))
		}
		return newEntry(reply[0], reply[1])
	})
}

func (s *store) call(ctx context.Context, command func(context.Context) (entry, error)) (reply entry) {
	if !s.breaker.allow() {
		return entry{}
	}
	limited, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	var err error
	if s.meetsDeadlines {
		reply, err = command(limited)
	} else {
		reply, err = await(limited, func() (entry, error) { return command(limited) })
	}
	if err == nil {
		s.breaker.succeed()
		return reply
	}
	if ctx.Err() != nil {
		return entry{}
	}
	// A refusal, such as OOM, comes at once and may spare other commands.
	if refusal(err) == "" {
		s.breaker.fail()
	}
	s.warnings.Do(func() {
		s.cfg.Logger.WarnContext(ctx, "postern: cache: Redis failed, so reads go to the loader", slog.String("error", describe(err)))
	})
	return entry{}
}
