package watermill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wake"
)

const resubscribeDelay = time.Second

// SourceConfig configures a [Source].
type SourceConfig struct {
	// Topics are subscribed to, each once. At least one is required.
	Topics []string
	// Logger receives lost subscriptions. The default is slog.Default().
	Logger *slog.Logger
}

// Source feeds an inbox from a Watermill subscriber. It acknowledges a message
// once its effect is committed or it is parked.
type Source struct {
	subscriber message.Subscriber
	topics     []string
	logger     *slog.Logger
}

// NewSource returns a Source. It refuses a watermill-kafka or watermill-amqp
// subscriber whose settings skip messages. The subscriber is still the caller's to
// close, after the consumer has stopped.
func NewSource(subscriber message.Subscriber, cfg SourceConfig) (*Source, error) {
	switch {
	case subscriber == nil:
		return nil, errors.New("postern: watermill.NewSource: the subscriber is nil")
	case len(cfg.Topics) == 0 || slices.Contains(cfg.Topics, ""):
		return nil, errors.New("postern: watermill.SourceConfig: Topics is empty, or holds an empty name")
	}
	if err := text.CheckEnds("the topic", cfg.Topics...); err != nil {
		return nil, fmt.Errorf("postern: watermill.SourceConfig: %w", err)
	}
	if err := checkSubscriber(subscriber); err != nil {
		return nil, fmt.Errorf("postern: watermill.NewSource: %w", err)
	}
	topics := slices.Compact(slices.Sorted(slices.Values(cfg.Topics)))
	return &Source{subscriber, topics, cmp.Or(cfg.Logger, slog.Default())}, nil
}

// Consume implements [inbox.Source]. It subscribes again whenever a subscription
// fails or ends, since Watermill's errors do not tell an outage from a mistake.
func (s *Source) Consume(ctx context.Context, deliver inbox.Deliver) error {
	if custody := inbox.CustodyOf(ctx); custody != nil && inMemory(s.subscriber) {
		custody.Stay()
	}
	var topics sync.WaitGroup
	for _, topic := range s.topics {
		topics.Go(func() {
			for ctx.Err() == nil {
				if err := s.subscribe(ctx, topic, deliver); ctx.Err() == nil {
					s.logger.WarnContext(ctx, "Watermill subscription lost; subscribing again", "topic", topic, "error", redact.Text(err))
				}
				wake.Sleep(ctx, resubscribeDelay)
			}
		})
	}
	topics.Wait()
	return nil
}

func (s *Source) subscribe(ctx context.Context, topic string, deliver inbox.Deliver) error {
	// The subscription is the right to its messages. A message's own context is
	// not: some subscribers pass on the publisher's, which has long ended.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	messages, err := s.subscriber.Subscribe(ctx, topic)
	if err != nil {
		return err
	}
	// The subscriber closes the channel when ctx ends.
	for msg := range messages {
		// watermill-amqp does not stop while it waits for a message's answer.
		cancelNack := context.AfterFunc(ctx, func() { msg.Nack() })
		// deliver fails only once ctx has ended.
		_ = deliver(ctx, toInbox(topic, msg), func() {
			msg.Ack()
			cancelNack()
		})
	}
	return errors.New("the subscriber closed its channel")
}
