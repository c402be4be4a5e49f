package dispatch

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
)

// sent is an entry with the message that was sent, which is nil if it is unreadable.
type sent[M any] struct {
	entry   *window.Entry[M]
	message *M
}

// Notice is something for the log: an outage's start, its end, or a parked failure.
type Notice[M any] struct {
	Began *failure.Failure
	Ended bool

	Parked outboxdb.Park
	// Message is the parked one, or nil if it cannot be read.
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
		unsent    []*window.Entry[M]
		cases     []failure.Case[sent[M]]
		stopped   map[string]bool // a key's first failure voids its later outcomes
		succeeded bool
	)
	for i, e := range c.entries {
		switch {
		case i >= result.Tried || stopped[e.Key]:
			unsent = append(unsent, e)
			continue
		case result.Failures == nil || result.Failures[i] == nil:
			succeeded = true
			d.lines.Acknowledge(e)
			continue
		case cancelled:
			unsent = append(unsent, e)
		default:
			cases = append(cases, failure.Case[sent[M]]{
				Failure: *result.Failures[i], Message: sent[M]{e, c.Batch[i]},
				Key: cmp.Or(e.Key, "\x00"+strconv.FormatInt(e.Position, 10)), Repeat: e.Misses > 0 || e.Attempts > 0,
			})
		}
		if stopped == nil {
			stopped = map[string]bool{}
		}
		stopped[e.Key] = e.Key != ""
	}
	for _, e := range slices.Backward(unsent) {
		d.lines.Queue.Return(&e.Item)
	}
	d.follow(now, d.blame.Judge(now, c.try, succeeded, cases))
}

// Abandon ends every call, so that its result counts for nothing. The dispatcher is
// not used afterwards.
func (d *Dispatcher[M]) Abandon() {
	for c := range d.calls {
		d.end(c)
	}
}

func (d *Dispatcher[M]) end(c *Call[M]) {
	delete(d.calls, c)
	d.window.ChargeFetch(-c.FetchBytes)
	for _, e := range c.entries {
		e.InFlight = false
	}
}

func (d *Dispatcher[M]) follow(now time.Time, v failure.Verdict[sent[M]]) {
	if v.Began != nil || v.Ended {
		d.notices = append(d.notices, Notice[M]{Began: v.Began, Ended: v.Ended})
	}
	if d.blame.Lasting() {
		d.window.EvictAll() // Other routes can use the memory.
	}
	for _, c := range v.Retry {
		e := c.Message.entry
		e.Misses = min(e.Misses+1, math.MaxInt16)
		d.lines.Queue.Return(&e.Item)
	}
	d.park(now, v.Park)
}

func (d *Dispatcher[M]) park(now time.Time, cases []failure.Case[sent[M]]) {
	for _, c := range cases {
		e := c.Message.entry
		if c.Excused {
			c.Kind = failure.Unavailable
		}
		decision := d.cfg.Retry.Decide(now, c.Failure, int(e.Attempts), d.cfg.Rand)
		p := outboxdb.Park{
			Position: e.Position, Status: outboxdb.Status(decision.Status), Attempts: int(e.Attempts),
			Until: decision.Until, Wait: decision.Wait, Code: decision.Code, Message: decision.Reason,
			Aside: c.Kind == failure.Permanent && c.HoldsNothing,
		}
		if decision.Counted {
			p.Attempts++
		}
		d.lines.Park(e, p)
		if !c.Excused {
			d.notices = append(d.notices, Notice[M]{Parked: p, Message: c.Message.message})
		}
	}
}
