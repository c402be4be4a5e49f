package watermill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

// TransportConfig configures a [Transport].
type TransportConfig struct {
	// Concurrency is the most Publish calls in flight for one route, each on a
	// different key. A topic with that many past their deadline gets no more
	// until one returns. The default is 32.
	Concurrency int
	// Attributes, if not nil, lists the only CloudEvents attributes to send as
	// metadata, such as "source", "type" and "partitionkey", for a broker that
	// limits their number. The event's id is always the message's UUID.
	Attributes []string
	// Classify may mark the publisher's errors with [core.Permanent] or
	// [core.Unavailable]. Of those that it returns unmarked, a network error means
	// unavailable and the rest are plain.
	Classify func(error) error
}

// Transport delivers messages through a Watermill publisher. A message counts as
// acknowledged when the publisher returns nil, so the publisher must be set to
// wait for its broker.
type Transport struct {
	publisher message.Publisher
	config    TransportConfig

	mu     sync.Mutex
	routes map[string]*capacity
}

var (
	errNotSent     = core.Unavailable(errors.New("watermill: not sent, as earlier Publish calls have not returned"))
	errEarlierFail = errors.New("watermill: not sent, as an earlier message of its key failed")
	errNoAnswer    = fmt.Errorf("watermill: the publisher did not return in time: %w", context.DeadlineExceeded)
)

// NewTransport returns a Transport. It refuses a watermill-kafka or watermill-amqp
// publisher whose settings lose or reorder messages. The publisher is still the
// caller's to close.
func NewTransport(publisher message.Publisher, cfg TransportConfig) (*Transport, error) {
	switch {
	case publisher == nil:
		return nil, errors.New("postern: watermill.NewTransport: the publisher is nil")
	case cfg.Concurrency < 0:
		return nil, fmt.Errorf("postern: watermill.TransportConfig: Concurrency is %d; it must not be negative", cfg.Concurrency)
	}
	if err := checkPublisher(publisher); err != nil {
		return nil, fmt.Errorf("postern: watermill.NewTransport: %w", err)
	}
	for _, name := range cfg.Attributes {
		if wire.Lookup(name) == nil {
			return nil, fmt.Errorf("postern: watermill.TransportConfig: Attributes: %q is not an attribute that Postern sends", name)
		}
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, 32)
	return &Transport{publisher: publisher, config: cfg, routes: map[string]*capacity{}}, nil
}

// Traits declares order: a key's messages are published one after another, and
// none after a failure. It also tells the writer a Kafka publisher's size limit.
func (t *Transport) Traits() core.Traits {
	return core.Traits{BatchSize: 100, Concurrency: max(4, t.config.Concurrency/8), Ordered: true, Check: sizeCheck(t.publisher, t.config.Attributes)}
}

// Publish implements [core.Transport]. It passes the publisher one message per
// call, since one error for several would not say which were sent.
func (t *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	if len(batch) == 0 {
		return nil
	}
	results := &outcomes{errs: slices.Repeat([]error{errNotSent}, len(batch))}
	route := t.capacityOf(batch[0].Route)
	groups := t.groupByKey(ctx, batch)
	slots := make([]slot, len(groups))
	done := make(chan struct{}, len(groups))
	running := 0
	for i, group := range groups {
		if !route.take(ctx, &slots[i], group[0].topic) {
			continue
		}
		running++
		go func() {
			t.send(ctx, group, results)
			route.release(&slots[i])
			done <- struct{}{}
		}()
	}
	for range running {
		select {
		case <-done:
		case <-ctx.Done(): // Most publishers ignore the message's context.
			route.abandon(slots)
			return results.snapshot()
		}
	}
	return results.snapshot()
}

// outgoing is the message at an index of the batch.
type outgoing struct {
	index int
	topic string
	msg   *message.Message
}

// groupByKey splits a batch by key.
func (t *Transport) groupByKey(ctx context.Context, batch []*core.Message) [][]outgoing {
	var groups [][]outgoing
	groupOf := map[string]int{}
	for i, m := range batch {
		group, ok := groupOf[m.Key]
		if !ok || m.Key == "" {
			group, groupOf[m.Key] = len(groups), len(groups)
			groups = append(groups, nil)
		}
		msg := toMessage(m, t.config.Attributes)
		msg.SetContext(context.WithValue(ctx, partitionKey{}, m.Key))
		groups[group] = append(groups[group], outgoing{i, m.Topic, msg})
	}
	return groups
}

func (t *Transport) send(ctx context.Context, group []outgoing, results *outcomes) {
	for i, o := range group {
		if ctx.Err() != nil {
			return
		}
		if i == 0 { // A later one may only have been left too little time.
			results.set(o.index, errNoAnswer)
		}
		err := t.publishOne(o)
		results.set(o.index, err)
		if err != nil {
			for _, later := range group[i+1:] {
				results.set(later.index, errEarlierFail)
			}
			return
		}
	}
}

func (t *Transport) publishOne(o outgoing) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &core.Failure{Kind: core.KindPlain, Code: "panic", Err: errors.New("watermill: " + text.Panic(value))}
		}
	}()
	if err = t.publisher.Publish(o.topic, o.msg); err == nil {
		return nil
	}
	if t.config.Classify != nil {
		err = cmp.Or(t.config.Classify(err), err) // Never an acknowledgement.
	}
	if _, network := errors.AsType[*net.OpError](err); network && core.Classify(err).Kind == core.KindPlain {
		err = core.Unavailable(err)
	}
	return fmt.Errorf("watermill: %w", err)
}

func (t *Transport) capacityOf(route string) *capacity {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.routes[route] == nil {
		t.routes[route] = &capacity{running: make(chan struct{}, t.config.Concurrency), overdue: map[string]int{}}
	}
	return t.routes[route]
}

// outcomes may still be written to after Publish has returned.
type outcomes struct {
	mu   sync.Mutex
	errs []error
}

func (o *outcomes) set(index int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.errs[index] = err
}

func (o *outcomes) snapshot() []error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.errs)
}

type partitionKey struct{}

// PartitionKey returns the key of a message that a [Transport] is publishing, or
// its UUID if it has none. Pass it to watermill-kafka's
// NewWithPartitioningMarshaler, without which Kafka keeps no order.
func PartitionKey(_ string, msg *message.Message) (string, error) {
	key, _ := msg.Context().Value(partitionKey{}).(string)
	return cmp.Or(key, msg.UUID), nil
}
