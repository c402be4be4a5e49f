package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"
)

const (
	// peerWait is how long another process's load is awaited. That process may
	// have died, so the wait is much shorter than its lease.
	peerWait = time.Second
	// blindWindow is how old a load may be and still be shared when Redis cannot
	// say whether it has been invalidated.
	blindWindow = 100 * time.Millisecond
)

// ReaderConfig configures a [Reader].
type ReaderConfig struct {
	// TTL is how long a value is kept. It is required, because a Redis failover
	// can undo an invalidation, and only the TTL then ends the stale value.
	TTL time.Duration
	// Timeout bounds each call to Redis, after which the loader answers. The
	// default is 500 ms.
	Timeout time.Duration
	// LoadTimeout bounds each load, and is the length of its lease. The default
	// is 30 s.
	LoadTimeout time.Duration
	// Logger gets a warning a minute while Redis fails. The default is
	// [slog.Default].
	Logger *slog.Logger
}

// Reader is a read-through cache of values of one type, stored as JSON. It is
// safe for concurrent use.
type Reader[T any] struct {
	store *store
	loads singleflight.Group
}

// NewReader returns a Reader, or an error that names the bad field. The client
// must read from primaries.
func NewReader[T any](client redis.UniversalClient, cfg ReaderConfig) (*Reader[T], error) {
	cfg.Timeout = cmp.Or(cfg.Timeout, 500*time.Millisecond)
	cfg.LoadTimeout = cmp.Or(cfg.LoadTimeout, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	store, err := newStore(client, cfg)
	err = cmp.Or(err, checkDuration("TTL", cfg.TTL), checkDuration("Timeout", cfg.Timeout), checkDuration("LoadTimeout", cfg.LoadTimeout))
	if err != nil {
		return nil, fmt.Errorf("postern: cache: NewReader: %w", err)
	}
	return &Reader[T]{store: store}, nil
}

func checkDuration(field string, d time.Duration) error {
	if d < time.Millisecond {
		return fmt.Errorf("%s is %s; it must be at least 1ms", field, d)
	}
	return nil
}

// Get returns the value of key, and calls load if Redis does not have it or does
// not answer. An error from load is returned and not cached.
//
// load must read the primary database afresh: a replica, or a transaction that
// began before Get, may show a row whose invalidation has already passed.
// Concurrent calls share one load, so its context has the values of ctx but
// outlives it, up to LoadTimeout.
func (r *Reader[T]) Get(ctx context.Context, key string, load func(context.Context) (T, error)) (T, error) {
	var zero T
	if key == "" {
		return zero, errors.New("postern: cache: the key is empty")
	}
	held, ok := r.store.get(ctx, key)
	if value, hit := decode[T](held); hit {
		return value, nil
	}
	if ok && !isLease(held) {
		held, ok = r.store.acquire(ctx, key, held)
		if value, hit := decode[T](held); hit {
			return value, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return zero, err
	}

	// Calls share a load only under the same lease, so a call that follows an
	// invalidation never gets the result of a load that preceded it.
	leased := ok && isLease(held)
	generation := string(held)
	if !leased {
		generation = strconv.FormatInt(time.Now().UnixNano()/int64(blindWindow), 10)
	}
	done := r.loads.DoChan(generation+" "+key, func() (any, error) {
		return r.fill(context.WithoutCancel(ctx), key, leased, load)
	})
	select {
	case <-ctx.Done():
		return zero, ctx.Err()
	case result := <-done:
		if p, ok := errors.AsType[*panicked](result.Err); ok {
			panic(p.value)
		}
		if result.Err != nil {
			return zero, result.Err
		}
		// Each caller decodes a copy of its own, the same as a hit would give.
		var value T
		if err := json.Unmarshal(result.Val.([]byte), &value); err != nil {
			return zero, fmt.Errorf("postern: cache: decode a %T: %w", value, err)
		}
		return value, nil
	}
}

// decode treats a value of another shape, from an older release, as a miss.
func decode[T any](held []byte) (value T, hit bool) {
	hit = len(held) > 0 && !isLease(held) && json.Unmarshal(held, &value) == nil
	return value, hit
}

// fill returns the encoded value, from another process's load or from its own.
func (r *Reader[T]) fill(ctx context.Context, key string, leased bool, load func(context.Context) (T, error)) ([]byte, error) {
	var held []byte
	if leased {
		held = r.awaitPeer(ctx, key)
		if _, hit := decode[T](held); hit {
			return held, nil
		}
	}
	encoded, err := r.load(ctx, load)
	if isLease(held) {
		r.store.settle(ctx, key, held, encoded)
	}
	return encoded, err
}

// awaitPeer returns a value, a lease to load under, or nothing if Redis fails.
func (r *Reader[T]) awaitPeer(ctx context.Context, key string) []byte {
	deadline := time.Now().Add(peerWait)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		held, _ := r.store.acquire(ctx, key, nil)
		if !isLease(held) || r.store.owns(held) || time.Now().After(deadline) {
			return held
		}
		time.Sleep(pause)
	}
}

// panicked carries a loader's panic to the callers' goroutines, where a server
// can recover it.
type panicked struct{ value any }

func (*panicked) Error() string { return "the loader panicked" }

func (r *Reader[T]) load(ctx context.Context, load func(context.Context) (T, error)) (encoded []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.store.cfg.LoadTimeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = &panicked{value}
		}
	}()
	value, err := load(ctx)
	if err != nil {
		return nil, err
	}
	if encoded, err = json.Marshal(&value); err != nil {
		return nil, fmt.Errorf("postern: cache: encode a %T: %w", value, err)
	}
	return encoded, nil
}
