package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
)

var errClosed = errors.New("the transport is closed")

// pool lends out publishers. It grows to the number of concurrent calls.
type pool struct {
	broker *broker

	mu       sync.Mutex
	open     map[*publisher]struct{}
	idle     []*publisher
	closed   bool
	watchers sync.WaitGroup
}

func (p *pool) take(ctx context.Context) (*publisher, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if pub, err := p.takeIdle(); pub != nil || err != nil {
		return pub, err
	}
	return p.dial(ctx)
}

func (p *pool) takeIdle() (*publisher, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, errClosed
	}
	// An alarm blocks the whole cluster; another connection would only add to it.
	for pub := range p.open {
		if err := context.Cause(pub.usable); errors.Is(err, errBlocked) {
			return nil, err
		}
	}
	for len(p.idle) > 0 {
		pub := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if !pub.channel.IsClosed() && pub.usable.Err() == nil {
			return pub, nil
		}
		pub.abort()
	}
	return nil, nil
}

func (p *pool) dial(ctx context.Context) (*publisher, error) {
	c, err := p.broker.connect(ctx, "postern publisher", func(c *connection) error { return c.channel.Confirm(false) })
	if err != nil {
		return nil, err
	}
	usable, block := context.WithCancelCause(context.Background())
	pub := &publisher{connection: c, usable: usable, returns: c.channel.NotifyReturn(make(chan amqp.Return, batchSize))}
	notices := c.conn.NotifyBlocked(make(chan amqp.Blocking, 1))

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		block(nil)
		c.abort()
		return nil, errClosed
	}
	p.open[pub] = struct{}{}
	p.watchers.Go(func() { p.watch(pub, notices, block) })
	return pub, nil
}

// watch follows a connection until it closes. A blocked one is kept only to
// learn when the alarm ends, since its unanswered messages make it unfit for more.
func (p *pool) watch(pub *publisher, notices <-chan amqp.Blocking, block context.CancelCauseFunc) {
	for notice := range notices {
		if notice.Active {
			block(fmt.Errorf("%w: %s", errBlocked, notice.Reason))
		} else {
			pub.abort()
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, pub)
}

func (p *pool) giveBack(ctx context.Context, pub *publisher) {
	switch {
	case pub.usable.Err() != nil: // Left to its watcher.
	case !pub.discard:
		p.mu.Lock()
		defer p.mu.Unlock()
		p.idle = append(p.idle, pub)
	case ctx.Err() != nil:
		pub.abort()
	default:
		pub.close()
	}
}

func (p *pool) close() {
	var closing sync.WaitGroup
	p.mu.Lock()
	p.closed, p.idle = true, nil
	for pub := range p.open {
		closing.Go(pub.close)
	}
	p.mu.Unlock()
	closing.Wait()
	p.watchers.Wait()
}
