package inbox

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/redact"
)

// defaultBatchSize is that of a batch handler.
const defaultBatchSize = 100

// BatchHandler is a [Handler] that applies several events at once, so that it can write
// them with one statement. They are at least one, none is a duplicate, and all have one
// tenant. A key may have several, which are in order. The slice and its events are the handler's own.
//
// Any error rolls tx back, and counts against an event only once that has been handled
// alone. So does [ErrSkip]: to pass over an event, ignore it. The consumer halves a batch
// until it has found the event at fault, unless [Blame] names it.
//
// An event that the handler enqueues without an ID must name its cause: set its
// CausationID to the ID of one of events, or enqueue it under [core.CausedBy]. It then
// gets the id that a [Handler] of that event would give it.
type BatchHandler[Tx any] func(ctx context.Context, tx Tx, events []core.Event) error

// NewBatch is [New] for a [BatchHandler]. [Config.BatchSize] is 100 by default, and
// [Config.Timeout] is the deadline of a whole call.
func NewBatch[Tx any](db Database[Tx], cfg Config, handler BatchHandler[Tx]) (*Consumer, error) {
	switch {
	case handler == nil:
		return nil, errNilHandler
	case cfg.Hooks.Handle != nil && cfg.Hooks.HandleBatch == nil:
		return nil, errors.New("postern: inbox.Config: Hooks.Handle wraps a handler of one event; for a batch handler, set Hooks.HandleBatch")
	}
	return newConsumer(db, cfg, true, func(ctx context.Context, tx Tx, tasks []*task) error {
		events := make([]core.Event, len(tasks))
		for i, t := range tasks {
			events[i] = t.lend()
		}
		return handler(ctx, tx, events)
	})
}

// Blame marks a [BatchHandler]'s error as that of one of its events, which spares the
// consumer the search. It keeps err's text and class, and returns nil for a nil error.
func Blame(e core.Event, err error) error {
	if err == nil {
		return nil
	}
	return &eventError{source: e.Source, id: e.ID, err: err}
}

type eventError struct {
	source, id string
	err        error
}

func (e *eventError) Error() string { return e.err.Error() }
func (e *eventError) Unwrap() error { return e.err }

// culprit returns the message that a call's error is known to be of, or nil.
func culprit(tasks []*task, err error) *task {
	if len(tasks) == 1 {
		return tasks[0]
	}
	if blamed, ok := errors.AsType[*eventError](err); ok {
		for _, t := range tasks {
			if t.event.ID == blamed.id && t.event.Source == blamed.source {
				return t
			}
		}
	}
	return nil
}

// callGathered gives a batch handler the messages that [run.call] has gathered, if any.
func (r *run) callGathered(tx *transaction) error {
	if len(tx.gathered) == 0 {
		return nil
	}
	_, err := r.callWith(tx, tx.gathered)
	return err
}

// warnOfSplit tells of a failure that may never be put down to an event, such as that
// of a handler that cannot take a key twice, or a whole batch within its time.
func (r *run) warnOfSplit(batch []*task, failed *handlerError) {
	if !r.takesBatches || len(batch) == 1 || failed.task != nil || failed.interrupted {
		return
	}
	r.splitWarning.Do(func() {
		r.callLogger(batch).Warn("inbox splits a batch, because its handler failed without naming an event", "reason", redact.Text(failed.err))
	})
}

// batchCall is one call of a batch handler, as its context knows it.
type batchCall struct {
	run   *run
	tasks []*task
	ended atomic.Bool

	// Most handlers never name an event.
	indexed sync.Once
	byID    map[string][]*member
}

type member struct {
	*task
	followUps *cause.FollowUps
}

func (c *batchCall) withID(id string) []*member {
	c.indexed.Do(func() {
		c.byID = make(map[string][]*member, len(c.tasks))
		for _, t := range c.tasks {
			c.byID[t.event.ID] = append(c.byID[t.event.ID], &member{t, c.run.followUps(t)})
		}
	})
	return c.byID[id]
}

func (c *batchCall) find(e cause.Event) *member {
	for _, m := range c.withID(e.ID) {
		if m.event.Source == e.Source {
			return m
		}
	}
	return nil
}

// end waits for a goroutine of the handler's that is reading the tasks.
func (c *batchCall) end() {
	c.ended.Store(true)
	c.indexed.Do(func() {})
}

func (c *batchCall) Running() bool { return !c.ended.Load() }

func (c *batchCall) FollowUps(e cause.Event) *cause.FollowUps {
	if m := c.find(e); m != nil {
		return m.followUps
	}
	return nil
}

// CausedBy refuses an id that two sources share. Their batch then fails, and is split.
func (c *batchCall) CausedBy(ctx context.Context, id string) (context.Context, bool) {
	members := c.withID(id)
	if len(members) != 1 {
		return nil, false
	}
	return core.CausedBy(ctx, members[0].event), true
}
