package cache

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/singleflight"

	"github.com/postern/postern/internal/failure"
)

// peerWait is how long another process's load is awaited. That process may have
// died, so the wait is much shorter than its lease.
const peerWait = time.Second

var peerBackoff = failure.Backoff{First: time.Millisecond, Longest: 50 * time.Millisecond}

// ReaderConfig configures a [Reader].
type ReaderConfig struct {
	// TTL is how long a value is kept. It is required.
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

// Reader is a read-through cache of values of one type, stored as JSON. A value
// stored for a type of another shape, or before Redis last restarted or failed
// over, is a miss. It is safe for concurrent use.
type Reader[T any] struct {
	store    *store
	shape    string
	loads    singleflight.Group
	unleased unleasedLoads
}

// NewReader returns a Reader, or an error that names the bad field. It refuses
// a client that can keep a value after its invalidation, and a type that holds
// a struct with only unexported fields, of which JSON would keep nothing.
func NewReader[T any](client redis.UniversalClient, cfg ReaderConfig) (*Reader[T], error) {
	cfg.Timeout = cmp.Or(cfg.Timeout, 500*time.Millisecond)
	cfg.LoadTimeout = cmp.Or(cfg.LoadTimeout, 30*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	shape, err := shapeOf(reflect.TypeFor[T]())
	err = cmp.Or(err, checkClient(client),
		checkDuration("TTL", cfg.TTL), checkDuration("Timeout", cfg.Timeout), checkDuration("LoadTimeout", cfg.LoadTimeout))
	if err != nil {
		return nil, fmt.Errorf("postern: cache: NewReader: %w", err)
	}
	return &Reader[T]{store: newStore(client, cfg), shape: shape}, nil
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
	found := r.store.get(ctx, key)
	if value, hit := r.decode(found); hit {
		return value, nil
	}
	if found.epoch != "" && !found.leased() {
		found = r.store.acquire(ctx, key, found.held)
		if value, hit := r.decode(found); hit {
			return value, nil
		}
	}
	if err := ctx.Err(); err != nil {
		return zero, err
	}

	// A call joins a running load only under the same lease, so one that follows an
	// invalidation never gets the result of a load that preceded it.
	var done <-chan singleflight.Result
	if shared := context.WithoutCancel(ctx); found.leased() {
		done = r.loads.DoChan(found.epoch+found.held+" "+key, func() (any, error) { return r.fill(shared, key, load) })
	} else {
		done = r.unleased.join(key, func() (any, error) { return r.load(shared, load) })
	}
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

func (r *Reader[T]) decode(e entry) (value T, hit bool) {
	encoded, ok := e.value(r.shape)
	hit = ok && json.Unmarshal(encoded, &value) == nil
	return value, hit
}

// fill returns the encoded value, from another process's load or from its own.
func (r *Reader[T]) fill(ctx context.Context, key string, load func(context.Context) (T, error)) ([]byte, error) {
	found := r.awaitPeer(ctx, key)
	if _, hit := r.decode(found); hit {
		encoded, _ := found.value(r.shape)
		return encoded, nil
	}
	encoded, err := r.load(ctx, load)
	if found.leased() {
		var stored []byte
		if err == nil {
			stored = append([]byte(found.header(r.shape)), encoded...)
		}
		r.store.settle(ctx, key, found, stored)
	}
	return encoded, err
}

// awaitPeer returns a value, a lease to load under, or nothing if Redis fails.
func (r *Reader[T]) awaitPeer(ctx context.Context, key string) entry {
	deadline := time.Now().Add(peerWait)
	for looks := 0; ; looks++ {
		found := r.store.acquire(ctx, key, "")
		if !found.leased() || r.store.owns(found) || time.Now().After(deadline) {
			return found
		}
		time.Sleep(peerBackoff.After(looks))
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
