package workflow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

// WorkerConfig configures a [Worker].
type WorkerConfig struct {
	// Engine carries out the commands. It is required.
	Engine Engine
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Concurrency is the most commands in flight on a route. The default is 8.
	Concurrency int
	// Timeout is how long the engine has to answer a call. The default is 10 s.
	Timeout time.Duration
	// Grace is how long after Timeout an unanswered call is still taken to be
	// running. Its command is not repeated before then, so Timeout plus Grace
	// must exceed the engine's longest transaction. The default is 5 minutes.
	Grace time.Duration
	// Logger is told of duplicate instances. The default is [slog.Default].
	Logger *slog.Logger
}

func (cfg *WorkerConfig) prepare() error {
	switch {
	case cfg.Engine == nil:
		return errors.New("Engine is nil")
	case cfg.Concurrency < 0 || cfg.Timeout < 0 || cfg.Grace < 0:
		return errors.New("one of Concurrency, Timeout and Grace is negative")
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 8)
	cfg.Timeout = cmp.Or(cfg.Timeout, 10*time.Second)
	cfg.Grace = cmp.Or(cfg.Grace, 5*time.Minute)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	return nil
}

// Worker carries out commands for a relay. Any number may run.
type Worker struct {
	cfg   WorkerConfig
	store *store

	routes sync.Map // the names given to Route
	stop   context.CancelFunc
	done   sync.WaitGroup
	closed sync.Once
}

// NewWorker returns a Worker for the relay's database. It opens connections of
// its own as it needs them; Close it after the relay has stopped.
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func NewWorker[D pg.Database](database D, cfg WorkerConfig) (*Worker, error) {
	conn, err := pg.NewConfig(database)
	if err != nil {
		return nil, fmt.Errorf("postern: workflow: %w", err)
	}
	schema, err := pg.ParseSchema(cfg.Schema)
	if err := cmp.Or(err, cfg.prepare()); err != nil {
		return nil, fmt.Errorf("postern: workflow: WorkerConfig: %w", err)
	}
	store := &store{pool: pg.NewPool(conn, min(cfg.Concurrency, 4)), schema: schema}
	ctx, stop := context.WithCancel(context.Background())
	w := &Worker{cfg: cfg, store: store, stop: stop}
	w.done.Go(func() { w.watch(ctx) })
	return w, nil
}

// Close ends the watch over unanswered calls and closes the worker's connections.
func (w *Worker) Close() {
	w.closed.Do(func() {
		w.stop()
		w.done.Wait()
		w.store.pool.Close()
	})
}

// Route returns the relay's route for the commands of a [Writer] with that route
// name. It matches no event, so it may be among a [core.Writer]'s routes too.
// It retries for ever, at most a minute apart.
func (w *Worker) Route(name string) core.Route {
	w.routes.Store(name, nil)
	return core.Route{
		Name:      name,
		Match:     func(core.Event) bool { return false },
		Transport: transport{w},
		Retry:     core.RetryPolicy{Backoff: []time.Duration{time.Second, 5 * time.Second, 15 * time.Second, time.Minute}},
		// A look in the engine, a call, and the records around them.
		Timeout: 2*w.cfg.Timeout + 10*time.Second,
	}
}

// longestCall is how long a call is taken to be running if nothing answers it.
func (w *Worker) longestCall() time.Duration { return w.cfg.Timeout + w.cfg.Grace }

// find returns the instances on which the command with this id took effect.
func (w *Worker) find(ctx context.Context, id string, c Command) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Timeout)
	defer cancel()
	found, err := w.cfg.Engine.Find(ctx, c)
	if err != nil || len(found) > 0 || !c.Unmarked || c.ID == id {
		return found, err
	}
	// Format 1 sends a replacement under its own id.
	c.ID = id
	return w.cfg.Engine.Find(ctx, c)
}
