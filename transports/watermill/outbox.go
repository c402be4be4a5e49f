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
	// GeneratedUUIDs is needed only by an Outbox that inbox handlers publish to.
	GeneratedUUIDs GeneratedUUIDs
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
	if cfg.GeneratedUUIDs < 0 || cfg.GeneratedUUIDs > KeepUUIDs {
		return nil, errors.New("postern: watermill.OutboxConfig: GeneratedUUIDs is neither ReplaceUUIDs nor KeepUUIDs")
	}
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
				err = route.Reshape(m)
			}
			if err == nil && last != nil {
				err = last(&route, m)
			}
			return err
		}
	}
	return core.NewWriter(cfg)
}

// Topic matches the messages that an [Outbox] is given for any of the topics.
func Topic(topics ...string) func(core.Event) bool {
	return func(e core.Event) bool { return slices.Contains(topics, e.Headers[topicHeader]) }
}

// Publisher returns a publisher that enqueues in tx, under ctx. Each Publish is
// one [core.Writer.Enqueue], with its errors, and each message's UUID becomes the
// event's id, unless the message is a structured CloudEvent. Each topic takes an
// id once. Close does nothing: the transaction is the caller's to end.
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
	err := o.writer.Enqueue(ctx, tx, events...)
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
	if e.ID == id && !wire.IsEnvelope(e.ContentType) {
		if derive, err := o.wantsFollowUpID(ctx, msg.UUID); err != nil {
			return e, err
		} else if derive {
			e.ID = ""
		}
	}
	if e.Key == "" && e.AggregateID == "" && !e.Unordered {
		e.Key = topic
	}
	headers := make(map[string]string, len(e.Headers)+1) // Describe may have given its own.
	maps.Copy(headers, e.Headers)
	headers[topicHeader], e.Headers = topic, headers
	return e, nil
}
