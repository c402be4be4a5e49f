package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	writerThreads = 4
	// commandEvents is the mean number of events in a command.
	commandEvents  = 21
	commandTimeout = 30 * time.Second
	lateCommit     = 3 * time.Second
	plantedHeader  = "planted"
)

var errChangedMind = errors.New("rolled back on purpose")

// writer runs commands, each of which changes some keys and enqueues their events.
type writer struct {
	*child
	db       *pgxpool.Pool
	cache    *redis.Client
	outbox   *core.Writer
	commands *idempotency.Store
	pace     *rate.Limiter
}

func runWriter(ctx context.Context, c *child) error {
	w := &writer{
		child: c,
		// A retried SET could land after the invalidation.
		cache: redis.NewClient(&redis.Options{Addr: c.Redis, MaxRetries: -1, DialerRetries: 1, ReadTimeout: 300 * time.Millisecond}),
		// A writer makes up for up to 20 s that it has lost, but starts with nothing in hand.
		pace: rate.NewLimiter(rate.Limit(c.Rate/commandEvents), 1),
	}
	w.pace.Allow()
	w.pace.SetBurst(1 + int(20*c.Rate/commandEvents))
	var errs [3]error
	w.db, errs[0] = c.pool(ctx, writerThreads)
	w.outbox, errs[1] = core.NewWriter(core.WriterConfig{Source: "chaos", Routes: c.writerRoutes()})
	w.commands, errs[2] = idempotency.New(idempotency.Config{Retention: keepCommands})
	if err := errors.Join(errs[:]...); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for thread := range writerThreads {
		group.Go(func() error { return w.work(ctx, fmt.Sprintf("%s/%d/%d", c.Name, c.Life, thread)) })
	}
	return group.Wait()
}

func (c *child) writerRoutes() []core.Route {
	on := func(r route, topic string) core.Route {
		return core.Route{Name: routeNames[r], Topic: topic, Match: func(e core.Event) bool {
			key, _ := strconv.Atoi(e.AggregateID)
			return routesOf(key)&r != 0
		}}
	}
	return []core.Route{
		on(kafkaRoute, c.Topic), on(rabbitRoute, c.Queue), on(webhookRoute, ""),
		cache.Route(routeNames[redisRoute], nil, func(e core.Event) []string { return strings.Fields(e.Headers[plantedHeader]) }),
	}
}

// work sends commands as a careless client would: again after an error, now and
// then again after success, and sometimes the same one as other writers.
func (w *writer) work(ctx context.Context, thread string) error {
	random := rand.New(rand.NewPCG(w.Seed, uint64(fingerprint(thread, nil))))
	for n := 0; w.pace.Wait(ctx) == nil; n++ {
		key := fmt.Sprintf("%s/%d", thread, n)
		if random.IntN(10) == 0 {
			key = fmt.Sprintf("shared/%d", time.Now().UnixMilli()/250)
		}
		for range 3 {
			err := w.send(ctx, key, random)
			duplicate := errors.Is(err, core.ErrDuplicate) && !errors.Is(err, errOvertaken)
			if errors.Is(err, core.ErrInvalid) || duplicate || errors.Is(err, idempotency.ErrConflict) {
				return err // No fault explains these.
			}
			if err == nil && random.IntN(10) > 0 || !testenv.Sleep(ctx, 50*time.Millisecond) {
				break
			}
		}
	}
	return nil
}

func (w *writer) send(ctx context.Context, key string, random *rand.Rand) error {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	begin := func(fn func(pgx.Tx) error) error { return pgx.BeginFunc(ctx, w.db, fn) }
	if random.IntN(2) == 0 {
		begin = func(fn func(pgx.Tx) error) error { return core.BeginFunc(ctx, w.db, fn) }
	}
	err := begin(func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT set_config('lock_timeout', '300ms', true)`); err != nil {
			return err
		}
		_, err := w.commands.Do(ctx, core.Pgx(tx), idempotency.Command{Scope: "writer", Key: key, Type: "Change"},
			func(ctx context.Context) ([]byte, error) { return nil, w.change(ctx, tx, key, random) })
		if err != nil {
			return err
		}
		w.reach(beforeCommit)
		if random.IntN(25) == 0 {
			// Others commit later positions meanwhile, which leaves the relay a gap.
			testenv.Sleep(ctx, upTo(random, lateCommit))
		}
		if random.IntN(20) == 0 {
			return errChangedMind
		}
		return nil
	})
	if err == nil {
		w.reach(afterCommit)
	}
	return err
}
