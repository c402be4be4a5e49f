package watermill

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txpipe"
	"github.com/postern/postern/internal/wire"
)

// topicHeader carries a message's topic as far as its routes. It is not stored.
const topicHeader = "_postern_watermill_topic"

// OutboxConfig configures an [Outbox].
type OutboxConfig struct {
	// Writer configures enqueueing. A route sends each message to the topic that
	// it was published to, rather than to the route's own Topic; auxiliary routes
	// and Reshape work as usual. [Topic] matches by topic.
	Writer core.WriterConfig
	// Describe, if set, completes the event made of a message, usually with its
	// Key or aggregate. An error refuses the call, except [core.ErrSkip], which
	// leaves the message out.
	//
	// An event left with neither, and not Unordered, takes its topic as its key.
	// That keeps the forwarder's order, but a topic then moves one message at a
	// time, and a failing message holds all of it.
	Describe func(topic string, msg *message.Message, e *core.Event) error
}

// Outbox enqueues Watermill messages. It holds no connection, and is safe for
// concurrent use.
type Outbox struct {
	config OutboxConfig
	writer *core.Writer
	rows   *outboxdb.Inserter
}

// NewOutbox returns an Outbox, or an error that names the bad field.
func NewOutbox(cfg OutboxConfig) (*Outbox, error) {
	cfg.Writer.Routes = slices.Clone(cfg.Writer.Routes)
	writer, err := newWriter(cfg.Writer, nil)
	if err != nil {
		return nil, err
	}
	schema, _ := pg.ParseSchema(cfg.Writer.Schema) // The writer has checked it.
	return &Outbox{config: cfg, writer: writer, rows: outboxdb.NewInserter(schema, nil)}, nil
}

// newWriter returns a writer that takes each message's topic from its topicHeader.
// last, if set, sees each message after its route's own Reshape.
func newWriter(cfg core.WriterConfig, last func(*core.Route, *core.Message) error) (*core.Writer, error) {
	cfg.Routes = slices.Clone(cfg.Routes)
	for i, route := range cfg.Routes {
		cfg.Routes[i].Reshape = func(m *core.Message) (err error) {
			if !route.Auxiliary {
				m.Topic = m.Headers[topicHeader]
			}
			delete(m.Headers, topicHeader)
			if route.Reshape != nil {
				err = reshape(&route, m)
			}
			if err == nil && last != nil {
				err = last(&route, m)
			}
			return err
		}
	}
	return core.NewWriter(cfg)
}

// reshape calls a route's Reshape, which neither sees a message's own UUID nor drops
// it with the headers. An id that it gives is also the UUID.
func reshape(route *core.Route, m *core.Message) error {
	id, uuid := m.ID, m.Headers[wire.OwnUUID]
	delete(m.Headers, wire.OwnUUID)
	err := route.Reshape(m)
	if uuid != "" && m.ID == id {
		m.Headers = withHeader(m.Headers, wire.OwnUUID, uuid)
	}
	return err
}

// withHeader adds to a copy, since the application may have given a map of its own.
func withHeader(headers map[string]string, name, value string) map[string]string {
	with := make(map[string]string, len(headers)+1)
	maps.Copy(with, headers)
	with[name] = value
	return with
}

// Topic matches the messages that an [Outbox] is given for any of the topics.
func Topic(topics ...string) func(core.Event) bool {
	return func(e core.Event) bool { return slices.Contains(topics, e.Headers[topicHeader]) }
}

// Publisher returns a publisher that enqueues in tx, under ctx. Each Publish is
// one [core.Writer.Enqueue], with its errors, and each message's UUID becomes the
// event's id, unless the message is a structured CloudEvent. In an inbox handler,
// a message whose UUID looks generated is sent with that UUID and a follow-up id.
// Each topic takes an id once. Close does nothing: the transaction is the caller's to end.
func (o *Outbox) Publisher(ctx context.Context, tx core.Tx) message.Publisher {
	return publisherFunc(func(topic string, messages ...*message.Message) error {
		return o.enqueue(ctx, tx, topic, messages...)
	})
}

type publisherFunc func(topic string, messages ...*message.Message) error

func (f publisherFunc) Publish(topic string, messages ...*message.Message) error {
	return f(topic, messages...)
}

func (publisherFunc) Close() error { return nil }

func (o *Outbox) enqueue(ctx context.Context, tx core.Tx, topic string, messages ...*message.Message) error {
	events := make([]core.Event, 0, len(messages))
	for i, msg := range messages {
		e, err := o.event(ctx, topic, msg)
		if core.IsSkip(err) {
			continue
		} else if err != nil {
			return fmt.Errorf("postern: enqueue Watermill message %d of %d: %w", i+1, len(messages), err)
		}
		events = append(events, e)
	}
	tx = txpipe.Opaque(tx) // A duplicate may call for copies.
	err := o.writer.Enqueue(ctx, tx, events...)
	// Debezium sends one column as both id and UUID. A replay would change the UUID, and
	// the handler may have stored it, so neither can stand for the other.
	if _, refused := errors.AsType[*outboxdb.Refusal](err); refused && slices.ContainsFunc(events, hasOwnUUID) {
		return fmt.Errorf("%w; a handler's generated UUID travels as a header, so leave the UUID empty for a follow-up id, "+
			"or if a replay may send it as a new message, put it in the metadata ce_id too", err)
	}
	if errors.Is(err, core.ErrDuplicate) {
		return o.enqueueCopies(ctx, tx, topic, events)
	}
	return err
}

func (o *Outbox) event(ctx context.Context, topic string, msg *message.Message) (core.Event, error) {
	if topic == "" || msg == nil {
		return core.Event{}, fmt.Errorf("%w: the topic is empty or the message is nil", core.ErrInvalid)
	}
	e, err := toEvent(topic, msg)
	if err != nil {
		return e, fmt.Errorf("%w: %w", core.ErrInvalid, err)
	}
	id := e.ID
	if o.config.Describe != nil {
		if err := o.config.Describe(topic, msg, &e); err != nil {
			return e, err
		}
	}
	if e.Key == "" && e.AggregateID == "" && !e.Unordered {
		e.Key = topic
	}
	e.Headers = withHeader(e.Headers, topicHeader, topic)
	if e.ID == id && !wire.IsEnvelope(e.ContentType) && isFollowUp(ctx, msg) {
		if e.ID = ""; msg.UUID != "" {
			e.Headers[wire.OwnUUID] = msg.UUID
		}
	}
	return e, nil
}
