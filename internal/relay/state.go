package relay

import (
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/relay/checkpoint"
	"github.com/postern/postern/internal/relay/dispatch"
	"github.com/postern/postern/internal/relay/line"
	"github.com/postern/postern/internal/relay/window"
	"github.com/postern/postern/internal/share"
)

const (
	// sendFor ends before the lease does, to allow for a slow clock.
	sendFor = checkpoint.Lease - time.Second
	// settledPerCheckpoint bounds what a fast route would send again after a crash.
	settledPerCheckpoint = 50_000
)

// state is all that the holder of a route knows of it. None of it outlives the lease:
// after any doubt about the database, the next holder starts from what is stored.
type state[M any] struct {
	control
	budget     *window.Budget
	bodies     *window.Account
	cursor     *cursor.Cursor
	anchor     outboxdb.Anchor
	readAt     time.Time // when it last took a page
	window     *window.Window[M]
	lines      *line.Lines[M]
	loader     *line.Loader[M]
	dispatcher *dispatch.Dispatcher[M]
	planner    *checkpoint.Planner
	contact    share.Contact
}

// control is what operators, the lease and a handover allow.
type control struct {
	paused    bool
	pauses    pauses
	requested bool // operators' requests, changes to timers or expired rows wait
	// unsure holds back sending from when requests are seen until they have been
	// read, since they may discard rows that are in memory.
	unsure bool
	// sendUntil is the end of the lease, by this process's monotonic clock.
	sendUntil time.Time
	stopBy    time.Time // set once the route is to be handed over
	closed    bool      // nothing more counts
}

func (c *control) stopping() bool { return !c.stopBy.IsZero() }

// stop begins a handover, which waits for calls in flight until the given time.
func (c *control) stop(by time.Time) {
	if !c.stopping() {
		c.stopBy = by
	}
}

func (c *control) maySend(now time.Time) bool {
	return !c.paused && !c.unsure && !c.stopping() && !now.After(c.sendUntil)
}

// arrival is a row of a page.
type arrival[M any] struct {
	*window.Entry[M]
	origin       origin
	delayedUntil time.Time
	expiresAt    time.Time
	former       bool // it is stored under the route's former name
}

// restore starts from what is stored, and reads the given positions again.
func (s *state[M]) restore(now time.Time, route *Route[M], stored outboxdb.State, again []cursor.Range) {
	s.cursor, s.anchor = cursor.New(stored.High, cursor.Normalize(append(again, stored.Gaps...), stored.High)), stored.Anchor
	s.window = window.New[M](s.budget)
	maxKeys := s.budget.Keys()
	if route.Follows {
		maxKeys = 0
	}
	s.lines = line.New(s.window, lanes.New[*window.Entry[M]](route.Limits), stored, maxKeys)
	s.lines.Queue.Pause(s.pauses.Covers)
	s.loader = line.NewLoader(now, s.lines, stored)
	s.dispatcher = dispatch.New(route.Retry, route.Limits.Rand, s.window, s.bodies, s.lines)
	s.planner = checkpoint.New(stored)
}

// direct takes what operators have asked for. It reports whether the paused tenants changed.
func (s *state[M]) direct(now time.Time, r outboxdb.Route) (tenants bool) {
	if s.paused = r.Paused; r.Requested {
		s.requested, s.unsure = true, !s.lines.Journal.Idle()
	}
	next := pauses{pause.Set{Lanes: slices.Sorted(slices.Values(r.PausedLanes)), Tenants: slices.Sorted(slices.Values(r.PausedTenants))}}
	if tenants = !slices.Equal(next.Tenants, s.pauses.Tenants); tenants || !slices.Equal(next.Lanes, s.pauses.Lanes) {
		s.pauses = next
		s.lines.Queue.Pause(next.Covers)
		s.loader.Wake(now)
	}
	return tenants
}

func (s *state[M]) flow() window.Flow {
	outage, _ := s.lines.Queue.Outage()
	return window.Flow{Paused: s.paused, Out: outage != "", Saturated: s.lines.Queue.Saturated(), Backlogged: s.lines.Journal.Backlogged()}
}

// wantsPage reports whether the route has room for one, and makes room if it is clogged.
func (s *state[M]) wantsPage(now time.Time) bool {
	if s.window.Behind() && s.lines.Draining(now) {
		return false
	}
	wants, surplus := s.window.Wants(now, s.flow())
	if len(surplus) > 0 {
		inFlight := map[string][]*window.Entry[M]{}
		for e := range s.dispatcher.InFlight {
			inFlight[e.Key] = append(inFlight[e.Key], e)
		}
		s.lines.SetAside(surplus, inFlight)
	}
	return wants
}

// receive takes in a page, unless the cursor refuses it.
func (s *state[M]) receive(now time.Time, page cursor.Page, newest outboxdb.Anchor, rows []arrival[M]) bool {
	if s.closed || !s.cursor.Accepts(page.Snapshot) {
		return false
	}
	flow := s.flow()
	var lane *lanes.Lane[*window.Entry[M]]
	for _, a := range rows {
		if !s.cursor.Wants(a.Position) {
			continue
		}
		if id := s.pauses.lane(a.origin); lane == nil || lane.ID != id {
			lane = s.lines.Queue.Lane(id)
		}
		a.Item.Lane = lane
		s.lines.ExpireAt(a.Entry, a.expiresAt)
		if s.window.Add(a.Entry, flow); a.delayedUntil.IsZero() {
			s.lines.Admit(a.Entry)
		} else {
			s.lines.Delay(a.Entry, a.delayedUntil)
		}
	}
	s.cursor.Advance(page)
	s.readAt = now
	if newest.Position > s.anchor.Position {
		s.anchor = newest
	}
	if page.Through == cursor.End {
		s.window.CaughtUp()
		s.loader.CatchUp(now, cursor.End)
	} else {
		s.loader.CatchUp(now, s.cursor.High())
	}
	return true
}

// dispatch follows any change. It returns the calls to make now, and if at is set,
// when to ask again.
func (s *state[M]) dispatch(now time.Time, cancelled bool) (calls []*dispatch.Call[M], at time.Time) {
	s.window.Charge()
	calls, at = s.dispatcher.Dispatch(now, !cancelled && s.maySend(now))
	if len(calls) > 0 || !s.lines.Journal.Empty() {
		s.planner.Touch()
	}
	if next := s.lines.NextExpiry(); !next.IsZero() && (at.IsZero() || next.Before(at)) {
		at = next
	}
	return calls, at
}

func (s *state[M]) finish(now time.Time, call *dispatch.Call[M], result dispatch.Result, cancelled bool) {
	s.dispatcher.Finish(now, call, result, cancelled)
	s.planner.Touch()
	switch since := s.lines.Queue.FailingSince(); {
	case cancelled || result.Tried == 0:
	case since.IsZero():
		s.contact = share.Contact{Reached: true}
	case result.AsksToWait(now):
		s.contact = share.Contact{} // Another instance would not know to.
	default:
		s.contact = share.Contact{FailingFor: now.Sub(since)}
	}
}

// agenda is when the route's keeper has work to do.
type agenda struct{ checkpoint, load, handOver time.Time }

func (a agenda) first() time.Time {
	return slices.MinFunc([]time.Time{a.checkpoint, a.load, a.handOver}, time.Time.Compare)
}

func (s *state[M]) agenda(now time.Time) agenda {
	settled, _ := s.window.Settled()
	urgent := s.requested || s.lines.Journal.Urgent() || settled >= settledPerCheckpoint || settled > 0 && !s.window.MayGrow()
	never := now.Add(time.Hour)
	a := agenda{checkpoint: s.planner.Next(urgent, s.budget.Routes()), load: never, handOver: never}
	switch at, ok := s.loader.Next(); {
	case s.stopping() && s.dispatcher.Idle():
		a.handOver = now
	case s.stopping():
		a.handOver = s.stopBy
	case ok:
		a.load = at
	}
	return a
}

// plan moves the route's progress into a checkpoint, which releases the lease if the
// state is closed and nothing is left to record.
func (s *state[M]) plan(now time.Time) (*checkpoint.Plan, line.Changes) {
	changes := s.lines.Journal.Take()
	open, late := s.window.Sweep(s.planner.High())
	_, maxSettled := s.window.Settled()
	p := s.planner.Plan(now, checkpoint.Progress{
		Read: s.cursor.High(), Unread: s.cursor.Unread(), Open: open,
		MaxSettled: maxSettled, ParkedUpTo: changes.ParkedUpTo, Final: s.closed,
	})
	p.Parks, p.Delivered, p.Late = changes.Parks, changes.Delivered, late
	p.LastLine, p.Anchor = s.lines.Last(), s.anchor
	for e := range s.dispatcher.InFlight {
		p.InFlight = cursor.Extend(p.InFlight, e.Position)
	}
	p.Requests, s.requested = s.requested || changes.Expired, false
	if s.closed && s.lines.Journal.Empty() {
		p.Lease, p.Requests = 0, true
		return p, changes
	}
	if p.Outage, _ = s.lines.Queue.Outage(); p.Requests {
		p.Busy = s.lines.Journal.Busy()
	}
	return p, changes
}

// stored notes that the database has a checkpoint.
func (s *state[M]) stored(p *checkpoint.Plan, changes line.Changes, receipt outboxdb.Receipt) {
	if s.planner.Stored(p, receipt); s.closed {
		return
	}
	s.sendUntil = p.At.Add(sendFor)
	s.unsure = s.unsure && s.requested
	s.requested = s.requested || receipt.More
	s.loader.Stored(p.At, changes, p.Requests, receipt)
}

// close gives up the calls in flight and the memory. What was settled can still be recorded.
func (s *state[M]) close() {
	s.closed = true
	s.dispatcher.Abandon()
	s.window.Close()
}
