package cache

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/time/rate"
)

// A lease lies in the value's own key, so UNLINK revokes it. Whoever sees a lease
// before loading and again when storing knows that no invalidation came between.
// No JSON starts like one.
const leaseMark = "!lease:"

// acquireScript returns what the key holds, after putting a lease there if it
// held nothing or the unwanted value. The server's time is part of the lease, so
// that a request that arrives twice cannot revive one that was revoked.
var acquireScript = redis.NewScript(`
local held = redis.call('GET', KEYS[1])
if held and held ~= ARGV[3] then return held end
local lease = ARGV[1] .. table.concat(redis.call('TIME'), '.')
redis.call('SET', KEYS[1], lease, 'PX', ARGV[2])
return lease`)

// settleScript replaces a lease that has survived with a value, or with nothing.
var settleScript = redis.NewScript(`
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return '' end
if ARGV[2] == '' then redis.call('UNLINK', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
return ''`)

// store is a Reader's side of Redis. Its methods report a failure as false,
// since all that a Reader does about one is to go without the cache.
type store struct {
	client redis.UniversalClient
	cfg    ReaderConfig
	// ownLease starts each lease that this store takes.
	ownLease string
	// obeysDeadlines saves a goroutine per call.
	obeysDeadlines bool
	breaker        breaker
	warnings       rate.Sometimes
}

func newStore(client redis.UniversalClient, cfg ReaderConfig) (*store, error) {
	s := &store{client: client, cfg: cfg, ownLease: leaseMark + rand.Text() + ":", warnings: rate.Sometimes{Interval: time.Minute}}
	switch client := client.(type) {
	case nil:
		return nil, errors.New("the client is nil")
	case *redis.Client:
		s.client, s.obeysDeadlines = client.WithTimeout(cfg.Timeout), true
	case *redis.ClusterClient:
		if client.Options().ReadOnly {
			return nil, errors.New("the client reads from replicas, which keep a value after its invalidation; " +
				"turn off ReadOnly, RouteByLatency and RouteRandomly")
		}
		s.obeysDeadlines = client.Options().ContextTimeoutEnabled
	}
	return s, nil
}

func isLease(held []byte) bool { return bytes.HasPrefix(held, []byte(leaseMark)) }

func (s *store) owns(lease []byte) bool { return bytes.HasPrefix(lease, []byte(s.ownLease)) }

// get returns a value, a lease, or nothing.
func (s *store) get(ctx context.Context, key string) ([]byte, bool) {
	return s.call(ctx, func(ctx context.Context) ([]byte, error) { return s.client.Get(ctx, key).Bytes() })
}

// acquire returns a value other than unwanted, or a lease.
func (s *store) acquire(ctx context.Context, key string, unwanted []byte) ([]byte, bool) {
	return s.run(ctx, acquireScript, key, s.ownLease, s.cfg.LoadTimeout.Milliseconds(), unwanted)
}

// settle stores value if the lease has survived. An empty value releases it.
func (s *store) settle(ctx context.Context, key string, lease, value []byte) {
	s.run(ctx, settleScript, key, lease, value, s.cfg.TTL.Milliseconds())
}

func (s *store) run(ctx context.Context, script *redis.Script, key string, args ...any) ([]byte, bool) {
	return s.call(ctx, func(ctx context.Context) ([]byte, error) {
		reply, err := script.Run(ctx, s.client, []string{key}, args...).Text()
		return []byte(reply), err
	})
}

func (s *store) call(ctx context.Context, command func(context.Context) ([]byte, error)) (reply []byte, ok bool) {
	if !s.breaker.allow() {
		return nil, false
	}
	limited, cancel := context.WithTimeout(ctx, s.cfg.Timeout)
	defer cancel()
	var err error
	if s.obeysDeadlines {
		reply, err = command(limited)
	} else {
		reply, err = await(limited, func() ([]byte, error) { return command(limited) })
	}
	if err == nil || errors.Is(err, redis.Nil) {
		s.breaker.succeed()
		return reply, true
	}
	if ctx.Err() != nil {
		return nil, false
	}
	// A refusal, such as OOM, comes at once and may spare other commands.
	if refusal(err) == "" {
		s.breaker.fail()
	}
	s.warnings.Do(func() {
		s.cfg.Logger.WarnContext(ctx, "postern: cache: Redis failed, so reads go to the loader", slog.String("error", describe(err)))
	})
	return nil, false
}
