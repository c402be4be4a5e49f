package workflow

import (
	"context"
	"errors"
	"time"
)

// CommandType says what a command does.
type CommandType string

// The types of command.
const (
	StartProcess     CommandType = "START_PROCESS"
	CorrelateMessage CommandType = "CORRELATE_MESSAGE"
)

// Command is a submitted command, as an [Engine] gets it.
type Command struct {
	// ID stays the same through every retry and replay. A command that replaces a
	// discarded one comes under that one's ID.
	ID     string
	Type   CommandType
	Tenant string
	// Name is the process definition's key, or the message's name.
	Name        string
	BusinessKey string
	Variables   Variables
	// Unmarked tells [Engine.Find] that a start may have been called for by a
	// release that left no trace of ID in the engine. Any instance of the process
	// with the business key then counts.
	Unmarked bool
	// Fresh tells [Engine.Find] that no call is on record, or in doubt. Only a restore
	// can have hidden one, so this is the common search, and should be quick.
	Fresh bool
}

// payload is the part of a command that has no column in the outbox.
type payload struct {
	Name      string    `json:"name"`
	Variables Variables `json:"variables,omitempty"`
	MaxWaitMS int64     `json:"max_wait_ms,omitzero"`
}

func (p payload) maxWait() time.Duration { return time.Duration(p.MaxWaitMS) * time.Millisecond }

// Engine is a process engine. Its methods are called concurrently, and must
// return when ctx ends. Their errors are classified and stored as a
// [core.Transport]'s are, so they must hold no variable's value.
type Engine interface {
	// Execute makes one call to carry out a command, and returns the id of the
	// process instance that it started or reached. It never repeats the call.
	// After an error, the worker assumes that the call is still running, unless
	// the error is [ErrNotWaiting] or marked with [Ended].
	Execute(ctx context.Context, c Command) (instanceID string, err error)
	// Find returns the ids of the process instances, running or ended, on which
	// a command has taken effect.
	Find(ctx context.Context, c Command) (instanceIDs []string, err error)
}

// ErrNotWaiting is an [Engine]'s answer to a message that nothing waits for.
var ErrNotWaiting = errors.New("no process instance is waiting for the message")

// Ended marks the error of a call that is known to be over, because the engine
// answered it or it was never sent.
func Ended(err error) error { return endedError{err} }

type endedError struct{ error }

func (e endedError) Unwrap() error { return e.error }
