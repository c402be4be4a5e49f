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
	source *Source
	// custody is nil unless a consumer runs the source.
	custody    *inbox.Custody
	deliveries <-chan amqp.Delivery
	// waiting and finished have room for every unacknowledged message.
	waiting  chan tagged
	finished chan uint64
	room     *semaphore.Weighted
}

type tagged struct {
	inbox.Message
	tag uint64
	// atRisk means that the broker may drop it if it comes back again.
	atRisk bool
}

func (m tagged) weight() int64 { return min(int64(len(m.Body)), maxWaitingBytes) }

func (s *Source) subscribe(ctx context.Context, prefetch int) (*subscription, error) {
	sub := &subscription{source: s, custody: inbox.CustodyOf(ctx), room: semaphore.NewWeighted(maxWaitingBytes)}
	if sub.custody != nil {
		// Without a database, every message would come back.
		if err := sub.custody.Await(ctx); err != nil {
			return nil, err
		}
	}
	var err error
	sub.connection, err = s.broker.connect(ctx, "postern consumer of "+s.queue, func(c *connection) (err error) {
		if err = c.channel.Qos(prefetch, 0, false); err == nil {
			sub.deliveries, err = c.channel.Consume(s.queue, "", false, false, false, false, notForStreams)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	sub.waiting, sub.finished = make(chan tagged, prefetch), make(chan uint64, prefetch)
	return sub, nil
}

// run delivers until ctx ends or the subscription is lost, and says which.
func (s *subscription) run(ctx context.Context, deliver inbox.Deliver) error {
	// Messages at risk are stored even if the subscription is lost, and for a
	// while after the source is told to stop.
	keeping, stopKeeping := outlast(ctx, keepTimeout)
	defer stopKeeping()
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var group sync.WaitGroup
	group.Go(func() { s.receive(ctx, keeping, end) })
	group.Go(func() { s.acknowledge(keeping) })
	group.Go(func() {
		select {
		case <-ctx.Done():
		case reason := <-s.closes:
			end(orClosed(reason))
		}
	})
	var atRisk []tagged
	for m := range s.waiting {
		if m.atRisk {
			if atRisk = append(atRisk, m); len(atRisk) < maxKept && len(s.waiting) > 0 {
				continue
			}
		}
		s.keep(keeping, atRisk)
		atRisk = nil
		if m.atRisk {
			continue
		}
		if ctx.Err() == nil {
			if err := deliver(ctx, m.Message, func() { s.finished <- m.tag }); err != nil {
				end(err)
			}
		}
		s.room.Release(m.weight())
	}
	stopKeeping()

	defer time.AfterFunc(flushTimeout, s.abort).Stop()
	group.Wait()
	_ = s.channel.Close() // Its answer means that the broker has seen the acks.
	s.close()
	return context.Cause(ctx)
}

// receive empties the client's unbounded buffer into waiting, until ctx ends or
// the broker cancels the subscription. After that it takes only the messages at
// risk that are on their way, which come first, until keeping ends.
func (s *subscription) receive(ctx, keeping context.Context, end context.CancelCauseFunc) {
	defer close(s.waiting)
	ended, fresh := ctx.Done(), s.custody == nil
	var quiet <-chan time.Time
	for keeping.Err() == nil {
		if ended == nil {
			if fresh {
				return
			}
			quiet = time.After(lingerTime)
		}
		select {
		case <-ended:
			ended = nil
		case <-quiet:
			return
		case d, ok := <-s.deliveries:
			if !ok {
				if !s.channel.IsClosed() {
					end(errCancelled)
				}
				<-ctx.Done() // Another goroutine may have the reason.
				return
			}
			m := tagged{s.source.decode(&d), d.DeliveryTag, s.custody != nil && atRisk(&d)}
			fresh = !m.atRisk
			if !s.room.TryAcquire(m.weight()) && s.socket.pause(func() error { return s.room.Acquire(keeping, m.weight()) }) != nil {
				end(nil)
				return
			}
			s.waiting <- m
		}
	}
}

// acknowledge sends finished tags until ctx ends, and then those that remain.
func (s *subscription) acknowledge(ctx context.Context) {
	window, timer := newAckWindow(cap(s.finished)), time.NewTimer(0)
	defer timer.Stop()
	// An ack fails only with the channel, and then the message comes again.
	ack := func(tag uint64, multiple bool) { _ = s.channel.Ack(tag, multiple) }
	var tags []uint64
	for done := false; !done; tags = tags[:0] {
		select {
		case tag := <-s.finished:
			tags = append(tags, tag)
		case <-timer.C:
		case <-ctx.Done():
			done = true
		}
		for len(s.finished) > 0 {
			tags = append(tags, <-s.finished)
		}
		s.socket.gather(func() {
			if window.settle(time.Now(), tags, ack); done {
				window.flush(ack)
			}
		})
		if due, ok := window.due(); ok {
			timer.Reset(time.Until(due))
		}
	}
}
