package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/text"
)

// Route sends the events that it matches to one destination. Each route keeps
// its own order, and fails and recovers on its own.
type Route struct {
	// Name is stored with each message and with the route's progress. To change
	// it, put the old one in Formerly.
	Name string
	// Formerly is the route's previous name. The relay takes over that name's
	// undelivered events, and those that older writers still add, in one order
	// with the route's own. Once no writer uses the name, run `postern route retire`
	// on it and remove this.
	Formerly string

	// The Writer uses these fields.

	// Match selects the route's events. The default takes all.
	Match func(Event) bool
	// Topic is where the transport sends them. The default is Name.
	Topic string
	// Reshape changes the route's copy of an event at enqueue: its topic, key,
	// headers or payload. It may change Headers in place, but must replace
	// Payload rather than write into it. An error refuses the whole Enqueue
	// call, except [ErrSkip].
	Reshape func(*Message) error
	// MaxPayload refuses larger payloads at enqueue, where the caller can still
	// do something about it. Set it to a limit that Transport cannot know, or
	// where the writer has no Transport. The default, and the most, is 8 MiB.
	MaxPayload int
	// Auxiliary marks a route that only follows events, as cache invalidation
	// does. An event that matches no other route is refused with [ErrNoRoute],
	// unless it is [Event.AuxiliaryOnly].
	Auxiliary bool
	// Idempotent says that the route's messages do no harm when repeated, and
	// are needed whenever a handler runs, as cache invalidations are. A follow-up
	// that it already has is then stored under a new id, instead of skipped.
	Idempotent bool

	// The Relay uses these fields.

	// Transport delivers the messages.
	Transport Transport
	// Retry says when a failed message is tried again.
	Retry RetryPolicy
	// Timeout is the deadline of each Publish call. The default is 30 s.
	Timeout time.Duration
	// Lane names the part of the route that a message fails, waits and is limited
	// with. It gets the message without its payload, must be quick, and is called
	// concurrently. The default, and the meaning of an empty name, is the
	// transport's choice or else the topic and tenant.
	Lane func(*Message) string
	// Limit bounds the whole route. Its Concurrency defaults to the transport's,
	// and may not exceed one that the transport declares.
	Limit Limit
	// LaneLimit bounds each lane.
	LaneLimit Limit
}

// ErrSkip is what [Route.Reshape] returns to leave the event off that route.
var ErrSkip = errors.New("postern: skip this route")

// Aggregate matches events about any of the given aggregate types.
func Aggregate(types ...string) func(Event) bool {
	return func(e Event) bool { return slices.Contains(types, e.AggregateType) }
}

// Type matches events of any of the given types.
func Type(types ...string) func(Event) bool {
	return func(e Event) bool { return slices.Contains(types, e.Type) }
}

func validateRoutes(routes []Route) error {
	if len(routes) == 0 {
		return errors.New("Routes is empty; add a route")
	}
	seen := make(map[string]bool, len(routes))
	for i, r := range routes {
		if err := r.validate(); err != nil {
			return fmt.Errorf("Routes[%d]: %w", i, err)
		}
		for _, name := range r.names() {
			if seen[name] {
				return fmt.Errorf("Routes[%d]: Name %q is used twice", i, name)
			}
			seen[name] = true
		}
	}
	return nil
}

// names returns the names that the route's events are stored under.
func (r Route) names() []string {
	if r.Formerly == "" {
		return []string{r.Name}
	}
	return []string{r.Name, r.Formerly}
}

func (r Route) validate() error {
	switch {
	case r.Name == "":
		return errors.New("Name is empty")
	case r.MaxPayload < 0 || r.MaxPayload > maxPayloadBytes:
		return fmt.Errorf("MaxPayload is %d; it must be from 0 to %d", r.MaxPayload, maxPayloadBytes)
	case r.Timeout < 0:
		return fmt.Errorf("Timeout is %s; it must not be negative", r.Timeout)
	}
	return errors.Join(text.CheckName("Name", r.Name, maxNameBytes), text.CheckName("Topic", r.Topic, maxNameBytes),
		text.CheckName("Formerly", r.Formerly, maxNameBytes), failure.Policy(r.Retry).Validate(), r.Limit.validate("Limit"), r.LaneLimit.validate("LaneLimit"))
}
