package rabbitmq

import (
	"context"
	"errors"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/postern/postern/inbox"
)

const (
	// maxWaitingBytes bounds the bodies that the inbox has no room for yet.
	// Prefetch cannot do that, since it counts messages.
	maxWaitingBytes = 32 << 20
	// flushTimeout is how long the last acknowledgements may take.
	flushTimeout = 3 * time.Second
)

var errCancelled = errors.New("the broker cancelled the subscription; the queue was deleted or its node failed")

// subscription is one consumer on one channel. Delivery tags end with it.
type subscription struct {
	*connection
	queue      string
	deliveries <-chan amqp.Delivery
	// waiting and finished have room for every unacknowledged message.
	waiting  chan tagged
	finished chan uint64
	room     *semaphore.Weighted
}

type tagged struct {
	inbox.Message
	tag uint64
}

func (m tagged) weight() int64 { return min(int64(len(m.Body)), maxWaitingBytes) }

func (s *Source) subscribe(ctx context.Context) (*subscription, error) {
	sub := &subscription{queue: s.queue, room: semaphore.NewWeighted(maxWaitingBytes)}
	var err error
	sub.connection, err = s.broker.connect(ctx, "postern consumer of "+s.queue, func(c *connection) (err error) {
		if err = c.channel.Qos(s.prefetch, 0, false); err == nil {
			sub.deliveries, err = c.channel.Consume(s.queue, "", false, false, false, false, nil)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	sub.waiting, sub.finished = make(chan tagged, s.prefetch), make(chan uint64, s.prefetch)
	return sub, nil
}

// run delivers until ctx ends or the subscription is lost, and says which.
func (s *subscription) run(ctx context.Context, deliver inbox.Deliver) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var group sync.WaitGroup
	group.Go(func() { end(s.receive(ctx)) })
	group.Go(func() { s.acknowledge(ctx) })
	group.Go(func() {
		select {
		case <-ctx.Done():
		case reason := <-s.closes:
			end(orClosed(reason))
		}
	})
	for m := range s.waiting {
		if ctx.Err() == nil {
			if err := deliver(ctx, m.Message, func() { s.finished <- m.tag }); err != nil {
				end(err)
			}
		}
		s.room.Release(m.weight())
	}

	defer time.AfterFunc(flushTimeout, s.abort).Stop()
	group.Wait()
	_ = s.channel.Close() // Its answer means that the broker has seen the acks.
	s.close()
	return context.Cause(ctx)
}

// receive empties the client's unbounded buffer into waiting, until ctx ends or
// the broker cancels the subscription.
func (s *subscription) receive(ctx context.Context) error {
	defer close(s.waiting)
	for {
		select {
		case <-ctx.Done():
			return nil
		case d, ok := <-s.deliveries:
			if !ok && !s.channel.IsClosed() {
				return errCancelled
			}
			if !ok {
				<-ctx.Done() // Another goroutine has the reason.
				return nil
			}
			m := tagged{decode(s.queue, &d), d.DeliveryTag}
			if !s.room.TryAcquire(m.weight()) {
				if err := s.socket.pause(func() error { return s.room.Acquire(ctx, m.weight()) }); err != nil {
					return err
				}
			}
			s.waiting <- m
		}
	}
}

// acknowledge sends finished tags until ctx ends, and then those that remain.
func (s *subscription) acknowledge(ctx context.Context) {
	var window ackWindow
	var tags []uint64
	for done := false; !done; tags = tags[:0] {
		select {
		case tag := <-s.finished:
			tags = append(tags, tag)
		case <-ctx.Done():
			done = true
		}
		for len(s.finished) > 0 {
			tags = append(tags, <-s.finished)
		}
		s.socket.gather(func() {
			// An ack fails only with the channel, and then the message comes again.
			window.settle(tags, func(tag uint64, multiple bool) { _ = s.channel.Ack(tag, multiple) })
		})
	}
}
