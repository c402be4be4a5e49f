// Package relay is the engine behind core.Relay. Each file calls only those below it:
//
//	engine.go   starts and stops the rest
//	leases.go   decides which routes to hold
//	thinner.go  deletes their old checkpoints
//	watcher.go  tells of their work that is not moving
//	reader.go   reads the log for all of them
//	lull.go     skips the reads that could find nothing
//	reading.go  makes one read
//	feed.go     gives one route its rows of a page
//	keeper.go   records one route's progress, and loads its parked rows
//	worker.go   guards the route's state, and starts the calls that it asks for
//	sender.go   makes one call to the transport
//	state.go    joins the route's decisions, with no clock, lock or goroutine
//
// The decisions themselves are in the packages below this one, and in cursor and failure.
// M is the message type, which belongs to core.
package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
	"github.com/postern/postern/internal/wake"
)

// handoverTimeout is the time that a stop gives the database, after StopTimeout.
const handoverTimeout = 2 * time.Second

// Engine delivers the events of its routes.
type Engine[M any] struct {
	cfg    Config[M]
	health health
}

// New returns an engine that is not running.
func New[M any](cfg Config[M]) *Engine[M] { return &Engine[M]{cfg: cfg} }

// Run delivers events until ctx ends, and then hands its routes over.
func (e *Engine[M]) Run(ctx context.Context) error {
	id := e.cfg.Name + "-" + strings.ToLower(rand.Text()[:8])
	in := &instance[M]{
		Config: e.cfg, id: id, log: e.cfg.Logger.With("relay", id), health: &e.health,
		db: outboxdb.Open(e.cfg.Conn, e.cfg.Schema), budget: window.NewBudget(e.cfg.MaxBufferBytes),
		poll: wake.New(), room: wake.New(),
	}
	defer in.db.Close()
	if !e.health.start(in.log) {
		return errors.New("Run is already running")
	}
	defer e.health.stop()
	ctx, takeBack := in.lend(ctx)
	defer takeBack()

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// Holders go on working after ctx has ended, to hand over.
	lasting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	var background sync.WaitGroup
	reader := &reader[M]{in: in, lull: lull{db: in.db}, enqueued: wake.New()}
	background.Go(func() { reader.run(ctx) })
	thinner := &thinner[M]{in: in, reader: reader, routes: map[string]thinning{}}
	background.Go(func() { thinner.run(ctx) })
	leases := newLeases(in, reader)
	watcher := &watcher[M]{in: in, reader: reader}
	err := leases.run(ctx, lasting, func() {
		background.Go(func() { watcher.report(ctx) })
		background.Go(func() { watcher.check(ctx) })
		background.Go(func() { e.cfg.Background(ctx, in.db.Chores) })
	})
	stop()
	defer time.AfterFunc(e.cfg.StopTimeout+handoverTimeout, abandon).Stop()
	leases.handOver(lasting)
	background.Wait()
	return err
}

// Ready returns nil while the engine runs and can use its database.
func (e *Engine[M]) Ready() error { return e.health.ready() }

// Live returns nil while the engine runs and its loops turn.
func (e *Engine[M]) Live() error { return e.health.live() }
