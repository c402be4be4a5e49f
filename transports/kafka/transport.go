package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/core"
)

var errClosed = core.Unavailable(errors.New("kafka: the producer is closed"))

// Transport is a [core.Transport] to one Kafka cluster. Routes may share it: each
// gets clients of its own, so that one route's trouble does not delay another.
type Transport struct {
	config clientConfig

	mu     sync.Mutex
	routes map[string]*route
	closed bool
}

// route is what the producer keeps for one route.
type route struct {
	idle []*lane
	// topic is the first that the route sent to.
	topic         string
	severalTopics bool

	layouts *layouts
	calls   int
	// ended is when its last call ended, and rested when it last began one after a rest.
	ended, rested time.Time
}

// NewTransport checks the configuration. It does not connect, so it succeeds
// while the cluster is down.
func NewTransport(cfg TransportConfig) (*Transport, error) {
	config, err := cfg.resolve()
	if err != nil {
		return nil, fmt.Errorf("kafka: TransportConfig: %w", err)
	}
	return &Transport{config: config, routes: map[string]*route{}}, nil
}

// Traits tells the relay that a batch may hold a run of one key's messages, and
// the writer which records are too large and which topics cannot exist.
func (p *Transport) Traits() core.Traits {
	return core.Traits{BatchSize: 1000, Concurrency: 4, Ordered: true, Check: p.check}
}

// Publish implements [core.Transport]. After a message fails, the later ones of
// its key fail too, and Kafka has accepted none of them ahead of it.
func (p *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	if len(batch) == 0 {
		return nil
	}
	name, topic := batch[0].Route, batch[0].Topic
	mixed := slices.ContainsFunc(batch, func(m *core.Message) bool { return m.Topic != topic })
	l, severalTopics, rested := p.borrow(name, topic, mixed)
	if l == nil {
		return slices.Repeat([]error{errClosed}, len(batch))
	}
	defer p.giveBack(name, l)

	l.begin(ctx, batch, rested)
	c := newCall(l, batch, severalTopics)
	for _, wave := range waves(batch, mixed) {
		c.send(ctx, wave)
	}
	return c.outcomes
}

// Close closes the connections. Call it after the relay has stopped.
func (p *Transport) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	for _, r := range p.routes {
		for _, l := range r.idle {
			l.disconnect()
		}
		r.idle = nil
	}
	return nil
}

// borrow returns a lane, or nil after Close. It takes the one used last, so a
// quiet route keeps to one client.
func (p *Transport) borrow(name, topic string, mixed bool) (l *lane, severalTopics bool, rested time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, false, rested
	}
	r := p.routes[name]
	if r == nil {
		r = &route{topic: topic, layouts: newLayouts()}
		p.routes[name] = r
	}
	r.severalTopics = r.severalTopics || mixed || topic != r.topic
	if r.calls++; r.calls == 1 && time.Since(r.ended) > restTime {
		r.rested = time.Now()
	}
	if last := len(r.idle) - 1; last >= 0 {
		l, r.idle = r.idle[last], r.idle[:last]
		return l, r.severalTopics, r.rested
	}
	return &lane{config: p.config, layouts: r.layouts}, r.severalTopics, r.rested
}

func (p *Transport) giveBack(name string, l *lane) {
	l.encoder.Reset()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		l.disconnect()
		return
	}
	r := p.routes[name]
	r.idle, r.calls, r.ended = append(r.idle, l), r.calls-1, time.Now()
}
