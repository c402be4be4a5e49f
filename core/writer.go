package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txpipe"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

// Enqueue returns these errors, wrapped. After each, the transaction is still
// usable and holds none of the call's events; but see [BeginFunc].
var (
	// ErrInvalid means that a field is missing, malformed or over its limit.
	ErrInvalid = errors.New("invalid event")
	// ErrNoRoute means that no route would publish an event.
	ErrNoRoute = errors.New("no route publishes the event")
	// ErrDuplicate means that a route already has an event with this id, or with
	// this tenant, aggregate, aggregate version and type.
	ErrDuplicate = errors.New("duplicate event")
)

// ErrSchema means that the schema is missing or too old. The error's text names
// the command that mends it.
var ErrSchema = pg.ErrOutdated

// WriterConfig configures a [Writer].
type WriterConfig struct {
	// Source names this service in its events. Consumers deduplicate on source
	// and id, so keep it stable. It is required, and must be a URI-reference,
	// as any plain name is.
	Source string
	// Routes decide where events go. Their transports may be nil; one that is set
	// refuses at enqueue what it could never deliver (see [Traits.Check]).
	Routes []Route
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Check, if set, sees each event with its defaults filled in, and refuses
	// the call by returning an error.
	Check func(Event) error
}

// Writer enqueues events. It holds no connection, and is safe for concurrent
// use.
type Writer struct {
	source string
	routes []Route
	// takes holds each route's Traits.Check.
	takes  []func(*Message) error
	check  func(Event) error
	outbox outbox
	timers outboxdb.Timers
}

// NewWriter returns a Writer, or an error that names the bad field.
func NewWriter(cfg WriterConfig) (*Writer, error) {
	schema, err := pg.ParseSchema(cfg.Schema)
	if cfg.Source == "" {
		err = errors.New("the Source is empty; name this service")
	}
	if err := cmp.Or(err, text.CheckName("Source", cfg.Source, maxNameBytes), wire.CheckSource(cfg.Source), validateRoutes(cfg.Routes)); err != nil {
		return nil, fmt.Errorf("postern: WriterConfig: %w", err)
	}
	return &Writer{
		source: cfg.Source, routes: slices.Clone(cfg.Routes), takes: transportChecks(cfg.Routes), check: cfg.Check,
		outbox: newOutbox(schema, cfg.Routes), timers: outboxdb.NewTimers(schema),
	}, nil
}

// Enqueue stores the events in tx, with a copy for each route that matches, as a
// rule in one round trip. They are delivered if and only if tx commits.
//
// A call that is refused, with [ErrInvalid], [ErrNoRoute], [ErrDuplicate] or an
// error from a Check or Reshape function, stores none of its events and leaves
// tx usable. In [BeginFunc] the database's own refusals come later, and end tx.
//
// Under the context of a running inbox handler, an event without an ID is a
// follow-up: it gets the same id whenever that handler runs for the same message,
// and is skipped on each route that already has it. A batch handler names that
// message, with [CausedBy] or the event's CausationID, or the call is [ErrInvalid].
func (w *Writer) Enqueue(ctx context.Context, tx Tx, events ...Event) error {
	if tx == nil {
		return errors.New("postern: enqueue: the transaction is nil")
	}
	messages, followUps, err := w.prepare(ctx, events)
	if err != nil {
		return err
	}
	// What is done about a follow-up depends on the answer.
	if piped, ok := txpipe.Of(tx); ok && len(messages) > 0 && len(followUps.rows) == 0 && piped.Defers(ctx) {
		return w.outbox.addLater(ctx, piped, messages, callOf(events))
	}
	if err = w.store(ctx, tx, messages, followUps); err == nil && len(messages) > 0 {
		cause.NoteEnqueued(ctx)
	}
	return callOf(events).failed(err)
}

// Prepare is the first half of [Writer.Enqueue]: it fills in the events' defaults,
// routes and checks them, and returns the messages that would be stored. In a
// handler it uses up their follow-up ids.
func (w *Writer) Prepare(ctx context.Context, events ...Event) ([]Message, error) {
	messages, _, err := w.prepare(ctx, events)
	return messages, err
}

func (w *Writer) prepare(ctx context.Context, events []Event) (messages []Message, f followUps, err error) {
	messages, f = make([]Message, 0, len(events)), newFollowUps(ctx, w.source, events)
	size := 0
	for i, e := range events {
		e.nameFromEnvelope()
		ctx, err := f.name(ctx, i, &e)
		if err != nil {
			return nil, f, callOf(events[i : i+1]).failed(err)
		}
		w.fill(ctx, &e)
		first := len(messages)
		if messages, err = w.route(messages, e); err != nil {
			return nil, f, callOf(events[i : i+1]).failed(err)
		}
		f.routed(i, messages, first)
		for j := first; j < len(messages); j++ {
			size += messages[j].size()
		}
		if size > maxCallBytes {
			err = fmt.Errorf("%w: the call is over the limit of %d bytes; enqueue fewer at a time", ErrInvalid, maxCallBytes)
			return nil, f, callOf(events).failed(err)
		}
	}
	return messages, f, nil
}

func (w *Writer) fill(ctx context.Context, e *Event) {
	if e.ID == "" {
		e.ID = NewID()
	}
	e.Source = cmp.Or(e.Source, w.source)
	e.Version = cmp.Or(e.Version, 1)
	e.ContentType = cmp.Or(e.ContentType, "application/json")
	if e.Key == "" && !e.Unordered && e.AggregateID != "" {
		e.Key = e.AggregateID
		if e.Tenant != "" {
			e.Key = e.Tenant + ":" + e.AggregateID
		}
	}
	if e.OccurredAt.IsZero() {
		e.OccurredAt = time.Now()
	}
	inherit(ctx, e)
}

// route appends a checked message for each route that takes e.
func (w *Writer) route(messages []Message, e Event) ([]Message, error) {
	if w.check != nil {
		if err := w.check(e); err != nil {
			return nil, err
		}
	}
	routed := false
	for i := range w.routes {
		r := &w.routes[i]
		if e.AuxiliaryOnly && !r.Auxiliary || r.Match != nil && !r.Match(e) {
			continue
		}
		messages = append(messages, Message{Event: e, Topic: cmp.Or(r.Topic, r.Name)})
		m := &messages[len(messages)-1]
		if r.Reshape != nil {
			m.Route, m.Headers = r.Name, make(map[string]string, len(e.Headers))
			maps.Copy(m.Headers, e.Headers)
			if err := r.Reshape(m); IsSkip(err) {
				// Nothing to invalidate is an answer; nothing published is not.
				routed = routed || e.AuxiliaryOnly
				messages = messages[:len(messages)-1]
				continue
			} else if err != nil {
				return nil, fmt.Errorf("route %q: %w", r.Name, err)
			}
		}
		m.Route = r.Name
		err := m.validate(cmp.Or(r.MaxPayload, maxPayloadBytes))
		if err == nil {
			err = w.takes[i](m)
		}
		if err != nil {
			return nil, invalidFor(r.Name, err)
		}
		routed = routed || r.Auxiliary == e.AuxiliaryOnly
	}
	if !routed {
		return nil, fmt.Errorf("%w; add a Route that matches it", ErrNoRoute)
	}
	return messages, nil
}

func invalidFor(route string, err error) error {
	return fmt.Errorf("%w for route %q: %w", ErrInvalid, route, err)
}

// call is what an error says of the events of one Enqueue.
type call struct {
	events                                int
	eventType, aggregateType, aggregateID string
}

func callOf(events []Event) call {
	if len(events) != 1 {
		return call{events: len(events)}
	}
	return call{1, events[0].Type, events[0].AggregateType, events[0].AggregateID}
}

// failed names the events in err, briefly, whatever their fields hold.
func (c call) failed(err error) error {
	switch {
	case err == nil:
		return nil
	case c.events != 1:
		return fmt.Errorf("postern: enqueue %d events: %w", c.events, err)
	}
	name := fmt.Sprintf("%q", text.Storable(c.eventType, 64))
	if c.aggregateID != "" {
		name += fmt.Sprintf(" for %q", text.Storable(c.aggregateType+"/"+c.aggregateID, 128))
	}
	return fmt.Errorf("postern: enqueue %s: %w", name, err)
}
