package webhook

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
)

const (
	// A reply's body is read only so that its connection can be used again.
	maxReplyBytes = 64 << 10
	maxReplyTime  = time.Second
)

// Transport is a [core.Transport] that posts each message to its endpoint.
type Transport struct {
	find        finder
	lane        func(*core.Message) string
	permanent   []int
	concurrency int
	total       int // with the requests that take long
	connections *http.Transport
	// There is no http.Client, since that follows redirects and quotes the URL
	// in its errors.
	roundTripper http.RoundTripper
}

// NewTransport returns a transport. It does not connect, so endpoints may be down.
func NewTransport(cfg TransportConfig) (*Transport, error) {
	t, err := newTransport(cfg)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return t, nil
}

func newTransport(cfg TransportConfig) (*Transport, error) {
	err := cfg.validate()
	if err != nil {
		return nil, err
	}
	cfg.Concurrency, cfg.Allow = cmp.Or(cfg.Concurrency, defaultConcurrency), slices.Clone(cfg.Allow)
	t := &Transport{lane: cfg.Lane, permanent: slices.Clone(cfg.Permanent), concurrency: cfg.Concurrency}
	if cfg.Endpoint == nil {
		t.find, err = fixedFinder(&cfg)
	} else {
		t.find, err = lookupFinder(&cfg)
		t.total = max(maxRequests, 2*cfg.Concurrency)
	}
	if err != nil {
		return nil, err
	}
	if t.connections, err = newConnections(&cfg); err != nil {
		return nil, err
	}
	t.roundTripper = t.connections
	if cfg.Wrap != nil {
		t.roundTripper = cfg.Wrap(t.connections)
	}
	return t, nil
}

// Traits asks for one message per call, so that a slow request holds back only
// its own key.
func (t *Transport) Traits() core.Traits {
	return core.Traits{BatchSize: 1, Concurrency: t.concurrency, TotalConcurrency: t.total, Lane: t.lane, Check: checkMessage}
}

// Publish posts the messages side by side.
func (t *Transport) Publish(ctx context.Context, batch []*core.Message) []error {
	if len(batch) == 1 {
		return []error{t.post(ctx, batch[0])}
	}
	outcomes := make([]error, len(batch))
	var group errgroup.Group
	group.SetLimit(t.concurrency)
	for i, m := range batch {
		group.Go(func() error {
			outcomes[i] = t.post(ctx, m)
			return nil
		})
	}
	_ = group.Wait()
	return outcomes
}

// Close closes idle connections. Call it after the relay has stopped.
func (t *Transport) Close() error {
	t.connections.CloseIdleConnections()
	return nil
}

func (t *Transport) post(ctx context.Context, m *core.Message) error {
	to, err := t.find(ctx, m)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var connecting atomic.Bool
	req, err := to.request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connecting.Store(false) },
	}), m)
	if err != nil {
		return &core.Failure{Kind: core.KindPermanent, Code: "http_invalid_message", Err: fmt.Errorf("webhook: %w", err)}
	}
	reply, err := t.roundTripper.RoundTrip(req)
	if err != nil {
		return noReply(to.url.Host, cmp.Or(ctx.Err(), err), connecting.Load())
	}
	defer reply.Body.Close()
	// After a 101 the body is the bare connection, which no context interrupts.
	if reply.StatusCode != http.StatusSwitchingProtocols {
		defer time.AfterFunc(maxReplyTime, cancel).Stop()
		_, _ = io.CopyN(io.Discard, reply.Body, maxReplyBytes)
	}
	return outcome(to.url.Host, reply, t.permanent, time.Now())
}
