package failure

import (
	"fmt"
	"time"

	"github.com/postern/postern/internal/text"
)

const (
	// DefaultWait is the wait of a message that is put off with no time given.
	DefaultWait = 5 * time.Second
	// shortestDeferral keeps a time that has passed from making its message spin.
	shortestDeferral = 100 * time.Millisecond
	lastYear         = 9999
	maxCodeBytes     = 255
)

var defaultBackoff = []time.Duration{
	DefaultWait, 15 * time.Second, time.Minute, 5 * time.Minute, 15 * time.Minute, time.Hour,
}

// Policy says when a failed message is tried again. It has the fields of
// core.RetryPolicy.
type Policy struct {
	Backoff     []time.Duration
	MaxAttempts int
}

// Validate returns an error that names the first bad field.
func (p Policy) Validate() error {
	if p.MaxAttempts < 0 {
		return fmt.Errorf("Retry.MaxAttempts is %d; it must not be negative", p.MaxAttempts)
	}
	for i, wait := range p.Backoff {
		if wait <= 0 {
			return fmt.Errorf("Retry.Backoff[%d] is %s; it must be positive", i, wait)
		}
	}
	return nil
}

// Next returns the wait after so many failures, varied by up to a tenth, or false
// if the attempts are used up.
func (p Policy) Next(failures int, random Rand) (time.Duration, bool) {
	if p.MaxAttempts > 0 && failures >= p.MaxAttempts {
		return 0, false
	}
	steps := p.Backoff
	if len(steps) == 0 {
		steps = defaultBackoff
	}
	wait := steps[min(max(failures, 1), len(steps))-1]
	// The sum can overflow.
	return max(wait-wait/10+time.Duration(random(int64(wait/5+1))), wait-wait/10), true
}

// Status is how a failure leaves its message.
type Status string

// The statuses, as they are stored.
const (
	Failed    Status = "FAILED"
	Dead      Status = "DEAD"
	Scheduled Status = "SCHEDULED"
)

// Decision is what becomes of a message that is to blame for its failure.
type Decision struct {
	Status Status
	// Counted says that the failure uses an attempt.
	Counted bool
	// The message is due at Until, or after Wait. A dead one has neither.
	Until time.Time
	Wait  time.Duration
	// Code and Reason are fit to store and to log.
	Code, Reason string
}

// Decide returns what becomes of a message that has used so many attempts before f.
func (p Policy) Decide(now time.Time, f Failure, attempts int, random Rand) Decision {
	d := Decision{Status: Dead, Counted: true, Code: text.Storable(f.Code, maxCodeBytes), Reason: f.Reason()}
	switch f.Kind {
	case Permanent:
	case Deferred:
		d.Status, d.Counted = Scheduled, false
		switch {
		case f.Until.IsZero() || f.Until.UTC().Year() > lastYear:
			d.Wait = DefaultWait
		case f.Until.Sub(now) < shortestDeferral:
			d.Wait = shortestDeferral
		default:
			d.Until = f.Until.UTC()
		}
	case Unavailable:
		d.Status, d.Counted, d.Wait = Failed, false, max(DefaultWait, min(f.Until.Sub(now), longestWait))
	default:
		if wait, again := p.Next(attempts+1, random); again {
			d.Status, d.Wait = Failed, max(wait, time.Microsecond)
		}
	}
	return d
}

// Excuse is Decide for a failure that may not be the message's fault, and uses no attempt.
func (p Policy) Excuse(now time.Time, f Failure, attempts int, random Rand) Decision {
	p.MaxAttempts = 0
	d := p.Decide(now, f, attempts, random)
	d.Counted = false
	return d
}

// Due returns when the message is due, or the zero time if it is dead.
func (d Decision) Due(now time.Time) time.Time {
	if d.Wait > 0 {
		return now.Add(d.Wait)
	}
	return d.Until
}
