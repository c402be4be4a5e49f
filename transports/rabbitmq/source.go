package rabbitmq

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

const (
	defaultPrefetch = 2000
	// steadyTime is how long a subscription must last for its loss to count as a
	// new outage rather than more of the last one.
	steadyTime = 30 * time.Second
)

var resubscribe = core.RetryPolicy{Backoff: []time.Duration{
	100 * time.Millisecond, 500 * time.Millisecond, time.Second, 2 * time.Second, 5 * time.Second,
}}

// SourceConfig configures a [Source]. URL and Queue are required.
type SourceConfig struct {
	// URL is the broker's amqp:// or amqps:// address.
	URL string
	// TLS configures an amqps:// connection. The default trusts the system's
	// roots, or the URL's cacertfile.
	TLS *tls.Config
	// Queue is the classic or quorum queue to read. With several instances, a key's
	// messages stay in order only if it has a single active consumer, as a [Queue] does.
	Queue string
	// RoutingKeyAsType gives a message that has no type its routing key as one,
	// for producers that name events so. By default it stays without a type.
	RoutingKeyAsType bool
	// Topology is declared on each new connection. The default declares nothing.
	Topology Topology
	// Prefetch is the most unacknowledged messages. The default, 2,000, keeps a
	// batching consumer busy. Lower it if that many could take longer than the
	// broker's consumer_timeout, or to share a queue evenly between instances.
	Prefetch int
	// Logger is told of outages. The default is slog.Default().
	Logger *slog.Logger
}

// Source is an [inbox.Source] that reads a queue. It acknowledges a message once
// the inbox has handled or stored it, and never rejects or requeues one.
type Source struct {
	broker   *broker
	queue    string
	prefetch int
	logger   *slog.Logger

	routingKeyAsType bool
}

// NewSource returns a source. It does not connect, so the broker may be down.
func NewSource(cfg SourceConfig) (*Source, error) {
	b, err := newBroker(cfg.URL, cfg.TLS, cfg.Topology)
	err = cmp.Or(err, checkName("Queue", cfg.Queue))
	if err == nil && b.url.Query().Has("exchange") {
		err = errors.New("SourceConfig.URL names an exchange, which belongs in a transport's URL; bind the queue to it in Topology")
	}
	if cfg.Prefetch < 0 || cfg.Prefetch > math.MaxUint16 {
		err = fmt.Errorf("SourceConfig.Prefetch is %d; it must be from 0 to %d", cfg.Prefetch, math.MaxUint16)
	}
	if slices.ContainsFunc(cfg.Topology.Queues, func(q Queue) bool {
		return q.Name == cfg.Queue && q.Args[amqp.QueueTypeArg] == amqp.QueueTypeStream
	}) {
		err = streamError(cfg.Queue)
	}
	if err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", err)
	}
	return &Source{
		broker:   b,
		queue:    cfg.Queue,
		prefetch: cmp.Or(cfg.Prefetch, defaultPrefetch),
		logger:   cmp.Or(cfg.Logger, slog.Default()).With("queue", cfg.Queue),

		routingKeyAsType: cfg.RoutingKeyAsType,
	}, nil
}

// Consume reads the queue until ctx ends. It subscribes again after any failure,
// a missing queue included. Its only error is for a queue that is a stream.
func (s *Source) Consume(ctx context.Context, deliver inbox.Deliver) error {
	prefetch := prefetchLimit{full: s.prefetch}
	for failures := 0; ; {
		sub, err := s.subscribe(ctx, prefetch.current())
		if refusedByStream(err) {
			return fmt.Errorf("rabbitmq: %w", streamError(s.queue))
		}
		if err == nil {
			if failures > 0 {
				s.logger.InfoContext(ctx, "rabbitmq: subscribed again")
			}
			began := time.Now()
			if err = prefetch.run(ctx, sub, deliver); errors.Is(err, errRaisePrefetch) {
				failures = 0
				continue
			}
			if time.Since(began) > steadyTime {
				failures = 0
			}
		}
		failures++
		wait, _ := resubscribe.Next(failures)
		if ctx.Err() == nil {
			s.logger.WarnContext(ctx, "rabbitmq: cannot consume; will try again", "error", redact.Text(err), "wait", wait)
		}
		if !wake.Sleep(ctx, wait) {
			return nil
		}
	}
}

// notForStreams makes the broker refuse to subscribe to a stream, which AMQP has no
// other way to tell from a queue. Zero is the default priority.
var notForStreams = amqp.Table{"x-priority": int32(0)}

func refusedByStream(err error) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == amqp.PreconditionFailed && strings.HasPrefix(refusal.Reason, "PRECONDITION_FAILED - invalid arg 'x-priority'")
}

func streamError(queue string) error {
	return fmt.Errorf("the queue %q is a stream, which keeps no position for its consumers, "+
		"so messages sent while the source is down would be missed; use a quorum queue", queue)
}
