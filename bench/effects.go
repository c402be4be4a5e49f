package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

const (
	// callsAlone makes the calls of effects/slow-call with no database, which is what their concurrency allows.
	callsAlone                = "calls-alone"
	slowCall, slowCallsAtOnce = 100 * time.Millisecond, 50
)

func init() {
	register(scenario{name: "effects", targets: []target{{atLeast: 2, against: "river"}}, systems: systems{
		postern: func(r *run) { r.effects(r.size(30_000), 0, core.Limit{}) },
		"river": riverEffects,
	}})
	register(scenario{name: "effects/slow-call", targets: []target{{atLeast: 0.9, against: callsAlone}}, systems: systems{
		postern: func(r *run) { r.effects(r.size(5000), slowCall, core.Limit{Concurrency: slowCallsAtOnce}) },
		callsAlone: func(r *run) {
			n := r.size(5000)
			var next atomic.Int64
			r.timed(n, func() {
				r.parallel(slowCallsAtOnce, func(int) {
					for next.Add(1) <= int64(n) {
						time.Sleep(slowCall)
					}
				})
			})
		},
	}})
}

// effects times from the first message's arrival until the last result is recorded, with
// one upsert. Unlike River's jobs, the messages are not in the database beforehand.
func (r *run) effects(n int, latency time.Duration, limit core.Limit) {
	url, pool := inboxJob{}.database(r)
	source, recorded := memorySource(r, backlog{events: n}), newCountdown(n)
	consumer, err := inbox.NewEffect(inbox.Pgx(pool), inbox.Config{
		Name: "bench", Logger: errorsOnly,
		Hooks: inbox.Hooks{Settled: func(_ inbox.Handling, outcome inbox.Outcome, _ string) {
			if outcome == inbox.Processed {
				recorded.count()
			}
		}},
	}, inbox.Effect[pgx.Tx, string]{
		Call: func(_ context.Context, _ string, e core.Event) (string, error) {
			time.Sleep(latency)
			return e.Key, nil
		},
		Record: func(ctx context.Context, tx pgx.Tx, _ core.Event, key string) error {
			_, err := tx.Exec(ctx, quoteUpsertSQL, key)
			return err
		},
		Limit: limit,
	})
	r.must(err)
	var stop func()
	r.timed(n, func() {
		stop = r.background(func(ctx context.Context) error { return consumer.Run(ctx, source) })
		r.await(recorded.done)
	})
	stop()
	r.expectUpserts(url, n)
}

// riverEffects has a job for each event, which calls, and then records its result and completes in one transaction.
func riverEffects(r *run) {
	b := backlog{events: r.size(30_000)}
	url := r.riverBacklog(b)
	r.exec(url, inboxTablesSQL, "CHECKPOINT")
	pool, recorded := r.pool(url, r.tuned("river.connections", 48)), newCountdown(b.events)
	var stop func()
	r.timed(b.events, func() {
		stop = r.startRiverWith(pool, r.tuned("river.effect-workers", 2000), func(ctx context.Context, job *river.Job[publishJob]) error {
			err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				if _, err := tx.Exec(ctx, quoteUpsertSQL, job.Args.Key); err != nil {
					return err
				}
				_, err := river.JobCompleteTx[*riverpgxv5.Driver](ctx, tx, job)
				return err
			})
			if err == nil {
				recorded.count()
			}
			return err
		})
		r.await(recorded.done)
	})
	stop()
	r.expectUpserts(url, b.events)
}

// countdown closes done once a number of things have happened.
type countdown struct {
	left atomic.Int64
	done chan struct{}
}

func newCountdown(n int) *countdown {
	c := &countdown{done: make(chan struct{})}
	c.left.Store(int64(n))
	return c
}

func (c *countdown) count() {
	if c.left.Add(-1) == 0 {
		close(c.done)
	}
}
