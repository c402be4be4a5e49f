package inbox

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/redact"
)

// stuckAfter is how long a loop may outlast its deadlines before it is stuck.
const stuckAfter = 5 * time.Minute

// Ready returns nil while the consumer is running and can take on work, and
// otherwise says why not: it cannot use its database, or messages wait through an
// outage in which nothing succeeds. An operator's pause leaves it ready.
func (c *Consumer) Ready() error {
	r := c.running()
	if r == nil {
		return ErrNotRunning
	}
	if err := r.queue.trouble(); err != nil {
		return fmt.Errorf("postern: inbox %q: %w", c.cfg.Name, redact.Error(err))
	}
	return nil
}

// trouble says why the consumer cannot take on work.
func (q *queue) trouble() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped {
		return ErrNotRunning
	}
	// With nothing left to probe with, an instance that is sent no message
	// because it is not ready would never become so.
	if reason, _ := q.scheduler.Outage(); q.databaseErr == nil && reason != "" && q.tasks > 0 {
		return failure.OutError(reason)
	}
	return q.databaseErr
}

// Live returns nil while Run is running and its loops turn. Outages do not fail
// it, since a restart would not mend them. A hook or a Decode that never returns
// does, five minutes after the handler's deadline.
func (c *Consumer) Live() error { return c.liveAt(time.Now()) }

func (c *Consumer) liveAt(now time.Time) error {
	r := c.running()
	if r == nil {
		return ErrNotRunning
	}
	for i := range r.workerLoops {
		if r.workerLoops[i].stuck(now) {
			return fmt.Errorf("postern: inbox %q: a handler or hook has not returned, long after its deadline", c.cfg.Name)
		}
	}
	if r.pollLoop.stuck(now) {
		return fmt.Errorf("postern: inbox %q: the check for due retries has not returned, long after its deadline", c.cfg.Name)
	}
	return nil
}

// epoch lets a loop keep a time in one word, on the monotonic clock.
var epoch = time.Now()

// loop holds the second, from epoch, by which a loop's turn must end. It is zero
// between turns.
type loop struct{ due atomic.Int64 }

// begin starts a turn that makes so many calls, each with the timeout.
func (l *loop) begin(calls int, timeout time.Duration) {
	l.due.Store(int64((time.Since(epoch) + stuckAfter).Seconds() + float64(calls)*timeout.Seconds()))
}

func (l *loop) end() { l.due.Store(0) }

func (l *loop) stuck(now time.Time) bool {
	due := l.due.Load()
	return due != 0 && now.Sub(epoch).Seconds() > float64(due)
}
