package watermill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpool"
	"github.com/postern/postern/internal/wire"
)

var errShared = errors.New("postern: a watermill.Middleware was added to two handlers; " +
	"make one for each, with its own Name, and add it to the handler rather than the router")

var errAcknowledged = errors.New("postern: a message was acknowledged before it reached the watermill.Middleware, " +
	"so a crash or an outage would lose it; remove InstantAck, or add it after Wrap")

// MiddlewareConfig configures a [Middleware].
type MiddlewareConfig struct {
	// Inbox configures the consumer. Its Name is required, and must differ from
	// handler to handler.
	Inbox inbox.Config
	// Outbox takes the messages that the handler returns, for PublishTopic. Both
	// are needed by a handler that returns any. The topic is named here as well
	// as on the router, because a parked message is retried without the router.
	Outbox       *Outbox
	PublishTopic string
}

// Middleware puts one handler of a Watermill router behind an inbox. The handler
// runs once per message, in the transaction that [TxFrom] returns. The messages
// that it returns are enqueued in that transaction, and the router publishes
// nothing. A message that keeps failing is parked and acknowledged.
type Middleware struct {
	consumer *inbox.Consumer
	cfg      MiddlewareConfig

	// early is set once a message has come that was acknowledged already.
	early atomic.Bool
	// yields is set by Subscriber, or once its absence has been logged.
	yields atomic.Bool
	turns  turns

	wraps   atomic.Int32
	handler message.HandlerFunc // set before wrapped is closed
	// wrapped is closed by the first call of Wrap, and shared by the second.
	wrapped, shared chan struct{}
}

// NewMiddleware returns a Middleware. Add its Wrap method to a handler, pass that
// handler's subscriber through [Middleware.Subscriber], and call Run beside the router's.
func NewMiddleware[Tx any](db inbox.Database[Tx], cfg MiddlewareConfig) (*Middleware, error) {
	if (cfg.Outbox == nil) != (cfg.PublishTopic == "") {
		return nil, errors.New("postern: watermill.MiddlewareConfig: set both Outbox and PublishTopic, or neither")
	}
	m := &Middleware{cfg: cfg, wrapped: make(chan struct{}), shared: make(chan struct{})}
	m.turns.begin()
	var err error
	m.consumer, err = inbox.New(db, cfg.Inbox, func(ctx context.Context, tx Tx, _ core.Event) error {
		return m.apply(context.WithValue(ctx, txKey{}, tx), txpool.Pool[Tx](db).CoreTx(tx))
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

type txKey struct{}

// TxFrom returns the inbox's transaction from the context of a message that a
// [Middleware] has passed on. The handler must not end it. ok is false for any
// other context, or if Tx is not the type of the middleware's database.
func TxFrom[Tx any](ctx context.Context) (tx Tx, ok bool) {
	tx, ok = ctx.Value(txKey{}).(Tx)
	return tx, ok
}

// Run runs the inbox, and so the retries of parked messages, from when the router
// starts the handler until ctx ends.
func (m *Middleware) Run(ctx context.Context) error {
	select {
	case <-m.wrapped:
	case <-ctx.Done():
		return nil
	}
	return m.consumer.Run(ctx, inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
		defer m.turns.begin()()
		select {
		case <-m.shared:
			return errShared
		case <-ctx.Done():
			return nil
		}
	}))
}

// Ready is [inbox.Consumer.Ready]. It also fails, for good, once a message has
// been acknowledged outside the middleware.
func (m *Middleware) Ready() error {
	if m.early.Load() {
		return errAcknowledged
	}
	return m.consumer.Ready()
}

// Live is [inbox.Consumer.Live].
func (m *Middleware) Live() error { return m.consumer.Live() }

// Wrap is the message.HandlerMiddleware. It serves one handler: two would each
// take the other's messages for duplicates, so a second makes Run fail.
func (m *Middleware) Wrap(handler message.HandlerFunc) message.HandlerFunc {
	switch m.wraps.Add(1) {
	case 1:
		m.handler = handler
		close(m.wrapped)
	case 2:
		close(m.shared)
	}
	return func(msg *message.Message) ([]*message.Message, error) { return nil, m.receive(msg) }
}

func (m *Middleware) receive(msg *message.Message) error {
	ctx := msg.Context()
	if topic := message.PublishTopicFromCtx(ctx); topic != "" && topic != m.cfg.PublishTopic {
		return fmt.Errorf("postern: the handler publishes to %q, but MiddlewareConfig.PublishTopic is %q", topic, m.cfg.PublishTopic)
	}
	if m.wraps.Load() > 1 {
		return errShared
	}
	var acked bool
	select {
	case <-msg.Acked():
		// To refuse it would be to lose it. Subscribers end its context on the Ack.
		ctx, acked = context.WithoutCancel(ctx), true
		if !m.early.Swap(true) {
			m.logger().ErrorContext(ctx, errAcknowledged.Error())
		}
	default:
	}
	for received := toInbox(message.SubscribeTopicFromCtx(ctx), msg); ; {
		_, err := m.consumer.Handle(ctx, received)
		if !errors.Is(err, inbox.ErrNoDatabase) {
			return err
		}
		if acked {
			continue
		}
		if !m.yields.Swap(true) {
			m.logger().WarnContext(ctx, "the Watermill middleware nacks its messages until it can use its database, "+
				"but cannot give up a Kafka partition; pass the handler's subscriber through Middleware.Subscriber")
		}
		msg.Nack() // Before an outer PoisonQueue takes the error for the message's, and acknowledges it.
		return err
	}
}

// apply gives the handler a copy of the message, so that an Ack of its own cannot
// reach the broker before the commit.
func (m *Middleware) apply(ctx context.Context, tx core.Tx) error {
	received, _ := inbox.MessageFrom(ctx)
	msg := fromInbox(received)
	msg.SetContext(ctx)
	metadata := maps.Clone(msg.Metadata)
	produced, err := m.handler(msg)
	switch {
	case err != nil && !core.IsSkip(err): // A skip commits, so what it returns is enqueued.
		return err
	case !msg.Ack():
		return errors.New("the handler nacked the message")
	case len(produced) == 0:
		return err
	case m.cfg.Outbox == nil:
		return errors.New("the handler returned messages, but MiddlewareConfig has no Outbox")
	}
	produced = slices.Clone(produced)
	for i, out := range produced {
		if out != nil && out.UUID != received.ID {
			produced[i] = withoutInherited(out, metadata)
		}
	}
	enqueue := func() error { return m.cfg.Outbox.enqueue(ctx, tx, m.cfg.PublishTopic, produced...) }
	return cmp.Or(txguard.FromContext(ctx).Aside(enqueue), err)
}

// withoutInherited keeps a new message that was given all of its cause's metadata
// from passing for that event, with its source, type, aggregate version or mode. The
// tenant and key still hold for it.
func withoutInherited(msg *message.Message, cause message.Metadata) *message.Message {
	var sameID bool
	for name, value := range cause {
		attribute, _ := wire.AttributeName(name)
		sameID = sameID || attribute == wire.ID && value != "" && msg.Metadata[name] == value
	}
	var unwrapped bool
	if wire.IsEnvelope(wire.ContentTypeOf("", headersOf(cause))) {
		envelope, _ := wire.ReadEnvelope(msg.Payload) // What cannot be read is no envelope.
		unwrapped = envelope.Attributes[wire.SpecVersion] == ""
	}
	ctx := msg.Context()
	msg = msg.Copy()
	msg.SetContext(ctx)
	maps.DeleteFunc(msg.Metadata, func(name, value string) bool {
		attribute, _ := wire.AttributeName(name)
		return value == cause[name] && (unwrapped && strings.EqualFold(name, wire.ContentType) ||
			sameID && wire.Lookup(attribute) != nil && attribute != wire.TenantID && attribute != wire.PartitionKey)
	})
	return msg
}
