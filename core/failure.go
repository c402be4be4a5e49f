package core

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/postern/postern/internal/failure"
)

// FailureKind says what should happen after a failure.
type FailureKind = failure.Kind

// The kinds of failure. Each but KindPlain has a function of its name.
const (
	// KindPlain is an error that nobody classified.
	KindPlain       FailureKind = failure.Plain
	KindRetryable   FailureKind = failure.Retryable
	KindPermanent   FailureKind = failure.Permanent
	KindDeferred    FailureKind = failure.Deferred
	KindUnavailable FailureKind = failure.Unavailable
)

// Failure is an error that says what should happen next. Transports and inbox
// handlers return it.
type Failure struct {
	Kind FailureKind
	// Code is a short, stable name for the cause, such as "http_500", stored as
	// last_error_code. The default is the kind.
	Code string
	// Until is when a deferred message is due: in 5 s if it is zero, and never
	// sooner than in 100 ms. For an outage it is the earliest time of the next
	// probe, up to an hour away.
	Until time.Time
	// HoldsNothing lets a key's later messages pass one that a transport has
	// failed permanently. A retry then joins the back of the line.
	HoldsNothing bool
	Err          error
}

func (f *Failure) Error() string {
	if f.Err == nil {
		return cmp.Or(f.Code, string(f.Kind))
	}
	return f.Err.Error()
}

// Unwrap returns the cause.
func (f *Failure) Unwrap() error { return f.Err }

// Retryable marks a failure of this one message that may pass. It counts as an
// attempt; the message is FAILED, and holds its key until a retry succeeds.
func Retryable(err error) error { return &Failure{Kind: KindRetryable, Err: err} }

// Permanent marks a failure that no retry will mend. The message is DEAD, and
// holds its key until an operator retries or discards it.
func Permanent(err error) error { return &Failure{Kind: KindPermanent, Err: err} }

// Deferred asks for the message again at the given time. It counts no attempt;
// the message is SCHEDULED, and its key's later messages pass it.
func Deferred(err error, until time.Time) error {
	return &Failure{Kind: KindDeferred, Until: until, Err: err}
}

// Unavailable marks an outage that is not the message's fault. It counts no
// attempt. The message's key waits, or its lane if that has no success either.
func Unavailable(err error) error { return &Failure{Kind: KindUnavailable, Err: err} }

// Classify returns the outermost [Failure] in a non-nil error, or a plain one.
// Its Kind and Code are never empty, and its Err is the whole of err.
func Classify(err error) Failure {
	var f Failure
	if marked, ok := errors.AsType[*Failure](err); ok {
		f = *marked
	} else if errors.Is(err, context.DeadlineExceeded) {
		f.Code = failure.CodeTimeout
	}
	f.Kind = cmp.Or(f.Kind, KindPlain)
	f.Code = cmp.Or(f.Code, string(f.Kind))
	f.Err = err
	return f
}
