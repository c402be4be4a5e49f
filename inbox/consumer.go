package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpool"
)

// Handler applies an event in tx, which also records the event's id. A commit
// or rollback of its own fails the message. It should use no other connection from
// the same pool. It may change or keep e. Events that it enqueues under ctx follow from e.
//
// An error or a panic rolls tx back. The message is tried again, and parked if
// it keeps failing; [core.Permanent], [core.Deferred] and [core.Unavailable]
// choose otherwise. Errors are stored and logged, so they must hold no payload
// or secret. Only what a handler does in tx happens once.
type Handler[Tx any] func(ctx context.Context, tx Tx, e core.Event) error

// ErrSkip is what a handler returns for an event that is of no interest. The
// transaction commits, with the event as SKIPPED. Its aggregate version counts
// for HoldEarly, but makes no other stale. Joined to another error it is a
// failure: see [core.IsSkip]. It is [core.ErrSkip].
var ErrSkip = core.ErrSkip

// ErrNotRunning means that [Consumer.Run] has not been called, or has returned.
var ErrNotRunning = errors.New("postern: inbox: the consumer is not running; call its Run method, with no source if you only use Handle")

// ErrNoDatabase means that [Consumer.Handle] has given a message back, because this instance
// cannot use its database. Another may: stop taking messages until [Consumer.Ready] is nil.
var ErrNoDatabase = errors.New("postern: inbox: this instance cannot use its database; leave the message to another")

// startPatience is how long Handle waits for a Run that starts beside it.
const startPatience = 5 * time.Second

// Consumer hands each message to its handler once. Run any number of instances
// under one name. It is safe for concurrent use.
type Consumer struct {
	cfg    Config
	schema pg.Schema
	store  *inboxdb.Consumer
	begin  beginner
	// beginBeside does not wait for a free connection in the pool.
	beginBeside beginner
	poolSize    func() int
	created     time.Time
	// takesBatches says that the handler is a BatchHandler.
	takesBatches bool
	// effect is nil unless it is one.
	effect *effect

	guards txguard.Opener
	// firstGuard has the settings that the pool's transactions begin with.
	firstGuard atomic.Pointer[txguard.Guard]
	// risky counts down the admissions since a handler sent more than plain queries.
	risky atomic.Int64

	mu      sync.Mutex
	current *run
	started chan struct{} // closed by the first Run
}

// New returns a Consumer, or an error that names the bad field. It does not
// touch the database.
func New[Tx any](db Database[Tx], cfg Config, handler Handler[Tx]) (*Consumer, error) {
	if handler == nil {
		return nil, errNilHandler
	}
	return newConsumer(db, cfg, false, func(ctx context.Context, tx Tx, tasks []*task) error { return handler(ctx, tx, tasks[0].lend()) })
}

var errNilHandler = errors.New("postern: inbox: the handler is nil")

func newConsumer[Tx any](db Database[Tx], cfg Config, takesBatches bool, handler taskHandler[Tx]) (*Consumer, error) {
	if !takesBatches && cfg.Hooks.HandleBatch != nil && cfg.Hooks.Handle == nil {
		return nil, errors.New("postern: inbox.Config: Hooks.HandleBatch wraps a batch handler; for a handler of one event, set Hooks.Handle")
	}
	pool := txpool.Pool[Tx](db)
	if err := pool.Err(); err != nil {
		return nil, fmt.Errorf("postern: inbox: %w", err)
	}
	cfg = cfg.withDefaults(takesBatches)
	schema, err := pg.ParseSchema(cfg.Schema)
	if err := cmp.Or(err, cfg.validate()); err != nil {
		return nil, fmt.Errorf("postern: inbox.Config: %w", err)
	}
	cfg.Logger = cfg.Logger.With("consumer", cfg.Name)
	guards := txguard.NewOpener(schema, "postern_handler")
	store := inboxdb.NewConsumer(inboxdb.Settings{
		Schema: schema, Name: cfg.Name, SkipStale: cfg.SkipStale, HoldEarly: cfg.HoldEarly,
		Idle: 2 * statementTimeout, HandlerTimeout: cfg.Timeout, Guard: guards,
	})
	return &Consumer{
		cfg: cfg, schema: schema, store: store, guards: guards, begin: newBeginner(pool, handler), poolSize: pool.Size,
		beginBeside: newBeginner(pool.Beside(), handler), takesBatches: takesBatches, created: time.Now(), started: make(chan struct{}),
	}, nil
}

// Name returns the consumer's name.
func (c *Consumer) Name() string { return c.cfg.Name }

// Run handles the sources' messages and those given to [Consumer.Handle], and
// retries parked ones, until ctx ends. Then it lets running handlers finish, for
// up to [Config.StopTimeout], and returns nil.
//
// It waits out an unavailable database. It stops with an error if a source does,
// or with [core.ErrSchema] if the schema has not been migrated.
func (c *Consumer) Run(ctx context.Context, sources ...Source) error {
	for i, source := range sources {
		if source == nil {
			return fmt.Errorf("postern: inbox %q: source %d is nil", c.cfg.Name, i)
		}
	}
	r := newRun(c)
	if !c.enter(r) {
		return fmt.Errorf("postern: inbox %q: Run is already running", c.cfg.Name)
	}
	defer c.leave()
	if err := r.serve(ctx, sources); err != nil {
		return fmt.Errorf("postern: inbox %q: %w", c.cfg.Name, err)
	}
	return nil
}

// Handle takes a message from your own loop. Acknowledge the message if the
// error is nil: its effect is committed, or it is a duplicate, or it is parked.
// Otherwise have it delivered again, before any later message of its key.
//
// Handle waits through an outage until ctx ends, but for the database at most 20 s:
// then it returns [ErrNoDatabase]. Concurrent calls run side by side, and share
// batches. The handler's context is not derived from ctx, since a retry from the
// database could not have it. Do not change m's headers or body after a call that
// failed: the handler may still be running.
//
// [Consumer.Run] must be running, or Handle returns [ErrNotRunning].
func (c *Consumer) Handle(ctx context.Context, m Message) (Outcome, error) {
	r := c.running()
	if r == nil {
		select {
		case <-c.started:
		case <-time.After(startPatience):
		case <-ctx.Done():
			return "", ctx.Err()
		}
		if r = c.running(); r == nil {
			return "", ErrNotRunning
		}
	}
	claim, end := r.untilCutOff(ctx)
	defer end()
	result := make(chan Outcome, 1)
	t := r.newTask(claim, m)
	t.result = result
	if err := r.queue.push(t); err != nil {
		return "", cmp.Or(ctx.Err(), context.Cause(claim), err)
	}
	select {
	case outcome := <-result:
		return outcome, nil
	case <-claim.Done():
		return "", cmp.Or(ctx.Err(), context.Cause(claim))
	case <-r.queue.closed:
		if len(result) > 0 {
			return <-result, nil
		}
		return "", ErrNotRunning
	}
}

func (c *Consumer) running() *run {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.current
}

func (c *Consumer) enter(r *run) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.current != nil {
		return false
	}
	c.current = r
	select {
	case <-c.started:
	default:
		close(c.started)
	}
	return true
}

func (c *Consumer) leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.current = nil
}
