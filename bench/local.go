package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const localHops = 300

// localJob is the inbox's job, with its backlog in the outbox of a local route.
type localJob struct {
	// apart runs the relay in a process of its own, so that each message is stored first.
	apart bool
}

func init() {
	drains := func(j localJob) systems { return inboxJob{}.systemsOf(j.drain) }
	register(scenario{name: "inbox/local", systems: drains(localJob{}), targets: []target{
		{atLeast: 0.8, baseline: "inbox"}, {system: posternBatched, atLeast: 0.8, baseline: "inbox"},
	}})
	register(scenario{name: "inbox/local-stored", systems: drains(localJob{apart: true})})
	register(scenario{name: "latency/local-hop", systems: systems{postern: localJob{}.hop}, targets: []target{{atMost: 10, absolute: true}}})
	register(scenario{name: "latency/local-hop-stored", systems: systems{postern: localJob{apart: true}.hop}, targets: []target{{atMost: 25, absolute: true}}})
}

var localRoutes = []core.Route{{Name: benchRoute, Topic: benchTopic, Transport: inbox.Local("bench")}}

// runLocalRelay is the relay's own process.
func runLocalRelay(ctx context.Context, args []string) error {
	relay, err := core.NewRelay(args[0], core.RelayConfig{Routes: localRoutes, Logger: errorsOnly})
	if err != nil {
		return err
	}
	return relay.Run(ctx)
}

func (j localJob) start(r *run, url string, consumer *inbox.Consumer) (stop func()) {
	stopConsumer := r.background(func(ctx context.Context) error { return consumer.Run(ctx) })
	r.until("the consumer to start", func() bool { return consumer.Ready() == nil })
	var stopRelay func()
	if j.apart {
		child := testenv.StartChild(r, "local-relay", url)
		stopRelay = func() {
			child.Terminate()
			child.Wait()
		}
	} else {
		stopRelay = r.startPostern(url, core.RelayConfig{Routes: localRoutes})
	}
	return func() {
		stopRelay()
		stopConsumer()
	}
}

// drain times from the first message's effect until the last's. Where the relay is apart,
// the processor time leaves it out.
func (j localJob) drain(r *run, batchSize int, newConsumer maker) {
	b := inboxBacklog(r)
	url := r.seeded(fmt.Sprint("local ", b), func(r *run, url string) {
		r.exec(url, inboxTablesSQL)
		r.seedPostern(url, b)
	})
	r.exec(url, rewindSQL, "TRUNCATE quote, postern.inbox_event, postern.inbox_parked, postern.inbox_cutoff, postern.inbox_tombstone",
		"ALTER SEQUENCE postern.inbox_horizon RESTART")
	r.exec(url, "CHECKPOINT")

	var processed, stored atomic.Int64
	began, done := sync.OnceValue(time.Now), make(chan struct{})
	consumer, err := newConsumer(r.openPool(url), inbox.Config{
		Name: "bench", BatchSize: batchSize, Logger: errorsOnly,
		Hooks: inbox.Hooks{Settled: func(h inbox.Handling, outcome inbox.Outcome, _ string) {
			if began(); outcome != inbox.Processed {
				return
			}
			if h.Parked {
				stored.Add(1)
			}
			if processed.Add(1) == int64(b.events) {
				close(done)
			}
		}},
	})
	r.must(err)
	m := r.startMeter()
	stop := j.start(r, url, consumer)
	r.await(done)
	m.finish(b.events, time.Since(began()))
	r.measure("stored", 100*float64(stored.Load())/float64(b.events), "%")
	stop()
	r.expectUpserts(url, b.events)
}

// hop reports the median time from one handler to the next, in a chain of follow-ups.
func (j localJob) hop(r *run) {
	url := r.database()
	pool := r.openPool(url)
	outbox, err := core.NewWriter(core.WriterConfig{Source: benchSource, Routes: localRoutes})
	r.must(err)
	next := func(ctx context.Context, tx pgx.Tx) error {
		return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Hopped", Key: "chain"})
	}
	var (
		mu   sync.Mutex
		last time.Time
		hops []time.Duration
	)
	done := make(chan struct{})
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "bench", Logger: errorsOnly}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
		mu.Lock()
		defer mu.Unlock()
		if !last.IsZero() {
			hops = append(hops, time.Since(last))
		}
		if last = time.Now(); len(hops) < r.size(localHops) {
			return next(ctx, tx)
		}
		close(done)
		return nil
	})
	r.must(err)
	stop := j.start(r, url, consumer)
	r.must(pgx.BeginFunc(r.ctx, pool, func(tx pgx.Tx) error { return next(r.ctx, tx) }))
	r.await(done)
	stop()
	slices.Sort(hops)
	r.report(hops[len(hops)/2].Seconds()*1000, "ms")
	r.measure("p99", hops[len(hops)*99/100].Seconds()*1000, "ms")
}
