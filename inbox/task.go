package inbox

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/text"
)

var errNoID = errors.New("the message has no id: no CloudEvents id, Watermill UUID, message id or id header")

// task is a message in the queue. Whoever took it from there owns it.
type task struct {
	item keyed.Item[*task]
	// line is its key in the queue.
	line string
	size int

	// claim ends when the message's source no longer wants it handled.
	claim  context.Context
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
	// polled is the parked message that the poll queued.
	polled int64

	// admitted says that its last transaction recorded it as processed.
	admitted bool

	// exit is set if its handler has called runtime.Goexit, for the worker to act on.
	exit *handlerError

	attempts int // failures on record
	tries    int // failures in memory
	outages  int
	lost     int      // connections lost under its handler
	failure  *parking // decided on, and yet to be recorded
	maxBatch int      // set when a batch is split

	crashed   bool // it was being handled when a process died
	forgotten bool // it was parked as a possible repeat
	asciiOnly bool // the database has refused some of its text
	done      bool
}

func (r *run) newTask(claim context.Context, m Message) *task {
	t := &task{claim: claim, size: m.size(), maxBatch: r.cfg.BatchSize}
	t.item.Value = t
	r.read(t, m)
	if t.arrival = newArrival(r.cfg, &t.message, &t.event); r.hasOtherName(t) {
		t.alias = r.aliasOf(t)
	}
	if t.undecodable != nil || r.unbatched.Load() {
		t.maxBatch = 1
	}
	// Without a key, an aggregate's versions must still reach the guard in the
	// order they came, and a duplicate need not hold a connection to wait.
	if t.line = cmp.Or(t.arrival.Key, t.arrival.Aggregate); t.line == "" {
		t.line = "\x00" + t.arrival.Source + "\x00" + t.arrival.ID
	}
	return t
}

// mustPark says that a handler has ended the message's transaction. Delivered
// again, it would pass for a duplicate or repeat some of its writes.
func (t *task) mustPark() bool { return t.failure != nil && t.failure.code == codeEnded }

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
	return Handling{Consumer: r.cfg.Name, Event: t.event, Receipt: t.message.Receipt, Attempt: t.attempts + 1, Parked: t.parked != 0}
}
