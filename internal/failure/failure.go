// Package failure is the policy for failures, which the relay and the inbox share:
// their classes, what each does to a message, how an outage is probed, and whether
// a message or its destination is to blame.
//
// It has no clock, lock or goroutine. Callers pass the time and the randomness.
package failure

import (
	"cmp"
	"time"

	"github.com/postern/postern/internal/redact"
)

// Kind is the class of a failure. Package core documents them for users.
type Kind string

// The classes.
const (
	Plain       Kind = "error"
	Retryable   Kind = "retryable"
	Permanent   Kind = "permanent"
	Deferred    Kind = "deferred"
	Unavailable Kind = "unavailable"
)

// CodeTimeout is the code of a call that outlasted its deadline.
const CodeTimeout = "timeout"

// Failure is a classified error. It has the fields of core.Failure, so that one
// converts to the other.
type Failure struct {
	Kind         Kind
	Code         string
	Until        time.Time
	HoldsNothing bool
	Err          error
}

// Reason returns the error's text, fit to store and to log.
func (f Failure) Reason() string { return cmp.Or(redact.Text(f.Err), f.Code) }

// Rand returns a number from 0 to n-1, as [math/rand/v2.Int64N] does.
type Rand func(n int64) int64
