package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/text"
)

var errNoID = errors.New("the message has no id: no CloudEvents id, Watermill UUID, message id or id header")

// task is a message in the queue. Whoever took it from there owns it, but for its place.
type task struct {
	place
	size int

	// claim ends when the message's source no longer wants it handled.
	claim  context.Context
	feed   *feed
	ack    func()
	result chan<- Outcome

	message     Message
	event       core.Event
	undecodable error
	arrival     inboxdb.Arrival
	// alias is how the message may be known already; aliased says that it is.
	alias   *alias
	aliased bool
	seed    string // of its follow-up ids

	// parked is the message's id among the parked ones, if it comes from there. It
	// is then loaded only when its turn comes.
	parked int64
	// replaces is a parked message without an id that this one is, now that
	// Decode finds one.
	replaces int64
	// named says that it has just exchanged a provisional id for its own.
	named bool
	// next has up to follow parked messages of its line that are due after it.
	next   []inboxdb.DueMessage
	follow int
	// retried says that it was parked for a failure, and follows that it was one of such a next.
	retried, follows bool

	// call is set if an effect has claimed it. It comes to the queue once that is over.
	call *call

	// admitted says that its last transaction recorded it as processed.
	admitted bool

	// exit is set if its handler has called runtime.Goexit, for the worker to act on.
	exit *handlerError

	attempts  int // failures on record
	tries     int // failures in memory
	conflicts int
	lost      int           // connections lost under its handler
	took      time.Duration // by its last handler
	failure   *parking      // decided on, and yet to be recorded
	maxBatch  int           // set when a batch is split

	crashed   bool // it was being handled when a process died
	forgotten bool // it was parked as a possible repeat
	asciiOnly bool // the database has refused some of its text

	// done says that no more is to be tried, and settled that it has an outcome. Then its
	// handler may have succeeded, or it may be parked: in its key's line, and perhaps first.
	done, settled, handled, holdsKey, first bool
}

// place is what the queue knows of a task. Only its lock's holder changes it.
type place struct {
	item lanes.Item[*task]
	// line is its key in the scheduler. If it is unkeyed, that stands in until it or an
	// earlier message can be decoded; then it is rekeyed.
	line             string
	unkeyed, rekeyed bool
	// givenUp says that an operator wants to discard it, which counts while it is unkeyed.
	givenUp bool
	// kept says that a later message of its line must be parked. If this one were left to
	// its source, it would come again behind that.
	kept bool
	// polled is its id among the parked messages, if the queue found it there.
	polled int64

	name         inboxdb.Name
	since        time.Time
	older, newer *task
	// worker has been handling it since takenAt, unless it is nil.
	worker  *worker
	takenAt time.Time
	// unavailable is the last outage that its handler reported.
	unavailable *failure.Failure
}

func (r *run) newTask(claim context.Context, m Message) *task {
	t := &task{claim: claim, size: m.size(), maxBatch: r.cfg.BatchSize}
	r.read(t, m)
	r.identify(t)
	if t.line = lineOf(&t.arrival); isUnavailable(t.undecodable) && t.arrival.Key == "" {
		t.line, t.unkeyed = t.brokerLine(), true
	}
	return t
}

// identify names a decoded message that is not parked.
func (r *run) identify(t *task) {
	if t.arrival = newArrival(r.cfg, &t.message, &t.event); r.hasOtherName(t) {
		t.alias = r.aliasOf(t)
	}
	if t.undecodable != nil || r.unbatched.Load() {
		t.maxBatch = 1
	}
}

// lineOf names the messages that are handled one after another. Without a key, an
// aggregate's versions must still reach the guard in the order they came, and a
// duplicate need not hold a connection to wait. No stored text has a NUL.
func lineOf(a *inboxdb.Arrival) string {
	switch {
	case a.Key != "":
		return a.Source + "\x00" + a.Key
	case a.Aggregate != "":
		return a.Aggregate
	}
	return a.Source + "\x00\x00" + a.ID
}

// brokerLine names the messages that a broker keeps in order.
func (t *task) brokerLine() string {
	m := &t.message
	return fmt.Sprintf("\x00\x00\x00%q %d %s", m.Receipt.Topic, m.Receipt.Partition, m.Key)
}

func (t *task) laneID() lanes.ID { return lanes.ID{Name: t.arrival.Topic, Tenant: t.arrival.Tenant} }

func (t *task) batchLimit() int {
	if t.unkeyed {
		return 1
	}
	return t.maxBatch
}

// unwanted returns an error once the message's source no longer wants it handled.
func (t *task) unwanted() error {
	if err := t.claim.Err(); err != nil || t.feed == nil {
		return err
	}
	return t.feed.ctx.Err()
}

func (t *task) dropped() bool { return t.unwanted() != nil && !t.mustPark() && !t.kept }

// mustPark says that a handler has ended the message's transaction, or still has the
// message. Delivered again, it would pass for a duplicate or repeat some of its writes.
// An effect's failed call cannot be tried again in memory either.
func (t *task) mustPark() bool {
	return t.failure != nil && (t.failure.code == codeEnded || t.failure.abandoned || t.failure.ofCall)
}

// lend returns a copy of the event for a handler, which may decrypt its payload in place,
// say. Whatever fails then, the message must be tried again or parked as it came.
func (t *task) lend() core.Event {
	e := t.event
	e.Payload, e.Headers = slices.Clone(e.Payload), maps.Clone(e.Headers)
	return e
}

func (r *run) read(t *task, m Message) {
	t.message = m
	t.event, t.undecodable = r.cfg.decode(m)
}

// Decode returns the event that the consumer makes of m, with its [Config.Decode]
// and DefaultSource. With an error, it would park m under as much as is returned.
func (c *Consumer) Decode(m Message) (core.Event, error) { return c.cfg.decode(m) }

func (c *Config) decode(m Message) (e core.Event, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = errors.New("Decode: " + text.Panic(value))
		}
		e.Source = cmp.Or(e.Source, c.DefaultSource)
		if strings.TrimSpace(e.ID) == "" {
			e.ID, err = "", cmp.Or(err, errNoID)
		}
	}()
	return c.Decode(m)
}

func (r *run) handling(t *task) Handling {
	h := Handling{Consumer: r.cfg.Name, Event: t.event, Receipt: t.message.Receipt, Attempt: t.attempts + 1, Parked: t.parked != 0}
	if t.call != nil {
		h.Step = t.call.step
	}
	return h
}
