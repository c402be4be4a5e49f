package dispatch

import (
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// Notice tells the log of a failure that was parked.
type Notice[M any] struct {
	outboxdb.Park
	// Message is nil if it cannot be read.
	Message *M
}

// Notices returns those since the last call.
func (d *Dispatcher[M]) Notices() (notices []Notice[M]) {
	notices, d.notices = d.notices, nil
	return notices
}

// Finish acts on a call's result, unless the call has ended already. If the caller
// cancelled it, its failures are not the messages' and count for nothing.
func (d *Dispatcher[M]) Finish(now time.Time, c *Call[M], result Result, cancelled bool) {
	if _, ok := d.calls[c]; !ok {
		return
	}
	d.end(c)
	var (
		queue   = d.lines.Queue
		unsent  []*window.Entry[M]
		stopped map[string]bool // a key's first failure voids its later outcomes
		shared  = result.sharedFrom()
	)
	for i, it := range c.items.Items {
		e := it.Value
		switch {
		case i >= result.Tried || stopped[e.Key] && !e.Unordered:
			unsent = append(unsent, e)
			continue
		case result.Failures == nil || result.Failures[i] == nil:
			queue.Succeed(c.items, i)
			d.lines.Acknowledge(e)
			d.Delivered++
			continue
		case cancelled || stopped[e.Key]:
			unsent = append(unsent, e)
		case i >= shared:
			queue.FailWithOthers(now, c.items, i, *result.Failures[i])
			d.failed[e] = c.Batch[i]
		default:
			queue.Fail(now, c.items, i, *result.Failures[i])
			d.failed[e] = c.Batch[i]
		}
		if stopped == nil {
			stopped = map[string]bool{}
		}
		stopped[e.Key] = e.Key != ""
	}
	for _, e := range slices.Backward(unsent) {
		queue.Return(&e.Item)
	}
	queue.End(now, c.items)
	d.judge(now)
}

// Abandon ends every call, so that its result counts for nothing. The dispatcher is
// not used afterwards.
func (d *Dispatcher[M]) Abandon() {
	d.bodies.Withdraw()
	for c := range d.calls {
		d.end(c)
	}
}

func (d *Dispatcher[M]) end(c *Call[M]) {
	delete(d.calls, c)
	d.bodies.Return(c.room.fetched, c.room.lent)
	d.doubtful -= c.room.doubtful
	for _, it := range c.items.Items {
		it.Value.InFlight = false
	}
	for _, m := range c.Missing {
		m.entry.Fetching = false
	}
}

func (d *Dispatcher[M]) judge(now time.Time) {
	for _, c := range d.lines.Queue.Judge(now) {
		e := c.Message.Value
		decision := d.retry.Decide(now, c.Failure, int(e.Attempts), d.random)
		if c.Excused {
			decision = d.retry.Excuse(now, c.Failure, int(e.Attempts), d.random)
		}
		p := outboxdb.Park{
			Position: e.Position, Status: outboxdb.Status(decision.Status), Attempts: int(e.Attempts),
			Until: decision.Until, Wait: decision.Wait, Code: decision.Code, Message: decision.Reason,
			Aside: c.Kind == failure.Permanent && c.HoldsNothing,
		}
		if decision.Counted {
			p.Attempts++
		}
		d.notices = append(d.notices, Notice[M]{p, d.failed[e]})
		d.lines.Park(e, p)
	}
	maps.DeleteFunc(d.failed, func(e *window.Entry[M], _ *M) bool { return !e.Item.Undecided() })
}
