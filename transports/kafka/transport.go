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

var errClosed = core.Unavailable(errors.New("kafka: the transport is closed"))

// Transport is a [core.Transport] to one Kafka cluster. Routes may share it: each
// gets clients of its own, so that one route's trouble does not delay another.
type Transport struct {
	config clientConfig

	mu     sync.Mutex
	routes map[string]*route
	closed bool
}

// route is what the transport keeps for one route.
type route struct {
	idle    []*producer
	layouts *layoutCache
	health  health
	calls   int
	// ended is when its last call ended, and resumed when it last began one after idleTime.
	ended, resumed time.Time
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
func (t *Transport) Traits() core.Traits {
	return core.Traits{BatchSize: 1000, Concurrency: 4, Ordered: true, Check: t.check}
}

// Publish implements [core.Transport]. After a message fails, the later ones of
// its key fail too, and Kafka has accepted none of them ahead of it.
func (t *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	if len(batch) == 0 {
		return nil
	}
	name := batch[0].Route
	p, resumed := t.borrow(name)
	if p == nil {
		return slices.Repeat([]error{errClosed}, len(batch))
	}
	defer t.giveBack(name, p)

	return newCall(p, batch).run(ctx, resumed)
}

// Close closes the connections. Call it after the relay has stopped.
func (t *Transport) Close() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, r := range t.routes {
		for _, p := range r.idle {
			p.disconnect()
		}
		r.idle = nil
	}
	return nil
}

// borrow returns a producer, or nil after Close. It takes the one used last, so a
// quiet route keeps to one client.
func (t *Transport) borrow(name string) (p *producer, resumed time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return nil, resumed
	}
	r := t.routes[name]
	if r == nil {
		r = &route{layouts: newLayoutCache()}
		t.routes[name] = r
	}
	if r.calls++; r.calls == 1 && time.Since(r.ended) > idleTime {
		r.resumed = time.Now()
	}
	if last := len(r.idle) - 1; last >= 0 {
		p, r.idle = r.idle[last], r.idle[:last]
		return p, r.resumed
	}
	return &producer{config: t.config, layouts: r.layouts, health: &r.health}, r.resumed
}

func (t *Transport) giveBack(name string, p *producer) {
	p.encoder.Reset()
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		p.disconnect()
		return
	}
	r := t.routes[name]
	r.idle, r.calls, r.ended = append(r.idle, p), r.calls-1, time.Now()
}
