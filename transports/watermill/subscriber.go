package watermill

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

var errHandedOver = errors.New("the inbox has stopped its sources")

// turns says when a middleware's inbox wants messages. The first begins before the inbox
// runs, since a router subscribes before it starts its handlers.
type turns struct {
	mu      sync.Mutex
	present context.Context
	end     context.CancelFunc
	// next is closed when another begins.
	next chan struct{}
}

// begin starts a turn unless one is on, and returns the function that ends it.
func (t *turns) begin() context.CancelFunc {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.present == nil || t.present.Err() != nil {
		if t.next != nil {
			close(t.next)
		}
		t.present, t.end = context.WithCancel(context.Background()) //nolint:gosec // The caller ends it.
		t.next = make(chan struct{})
	}
	return t.end
}

func (t *turns) latest() (turn context.Context, next <-chan struct{}) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.present, t.next
}

// Subscriber returns the subscriber to give the router for the middleware's handler. It
// ends its subscriptions when the inbox has been without its database for 10 to 20 s, so
// that the broker gives their messages to another instance, and subscribes again when the
// database is back. A GoChannel, which would lose messages by that, is returned as it is.
func (m *Middleware) Subscriber(subscriber message.Subscriber) message.Subscriber {
	if m.yields.Store(true); inMemory(subscriber) {
		return subscriber
	}
	s := &yielding{inner: subscriber, turns: &m.turns, logger: m.logger()}
	s.open, s.close = context.WithCancel(context.Background())
	return s
}

func (m *Middleware) logger() *slog.Logger {
	return cmp.Or(m.cfg.Inbox.Logger, slog.Default()).With("consumer", m.consumer.Name())
}

// yielding is a subscriber whose channels stay open from one turn to the next.
type yielding struct {
	inner  message.Subscriber
	turns  *turns
	logger *slog.Logger
	open   context.Context
	close  context.CancelFunc
}

// subscription is one of the inner subscriber's. Its context ends with its turn.
type subscription struct {
	ctx      context.Context
	end      func()
	messages <-chan *message.Message
}

func (s *yielding) subscribe(ctx context.Context, topic string) (subscription, error) {
	turn, _ := s.turns.latest()
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(turn, func() { cancel(errHandedOver) })
	sub := subscription{ctx: ctx, end: func() { stop(); cancel(nil) }}
	var err error
	if sub.messages, err = s.inner.Subscribe(ctx, topic); err != nil {
		sub.end()
	}
	return sub, err
}

func (s *yielding) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	sub, err := s.subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	out := make(chan *message.Message)
	go func() {
		defer close(out)
		for ok := true; ok && sub.forward(out); {
			sub, ok = s.resubscribe(ctx, topic)
		}
	}()
	return out, nil
}

// forward passes messages on until the subscription ends, and reports whether its turn did that.
func (sub subscription) forward(out chan<- *message.Message) (handedOver bool) {
	defer sub.end()
	for msg := range sub.messages {
		// watermill-amqp does not stop while it waits for a message's answer.
		go func() {
			select {
			case <-msg.Acked():
			case <-msg.Nacked():
			case <-sub.ctx.Done():
				msg.Nack()
			}
		}()
		select {
		case out <- msg:
		case <-sub.ctx.Done():
		}
	}
	return errors.Is(context.Cause(sub.ctx), errHandedOver)
}

// resubscribe waits for a turn, and reports false if the router stops first.
func (s *yielding) resubscribe(ctx context.Context, topic string) (subscription, bool) {
	for ctx.Err() == nil && s.open.Err() == nil {
		if turn, next := s.turns.latest(); turn.Err() != nil {
			select {
			case <-next:
			case <-ctx.Done():
			case <-s.open.Done():
			}
			continue
		}
		sub, err := s.subscribe(ctx, topic)
		if err == nil {
			return sub, true
		}
		s.logger.WarnContext(ctx, "Watermill subscription failed; subscribing again", "topic", topic, "error", redact.Text(err))
		wake.Sleep(ctx, resubscribeDelay)
	}
	return subscription{}, false
}

func (s *yielding) Close() error {
	s.close()
	return s.inner.Close()
}
