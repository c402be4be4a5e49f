package webhook

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/endpoint"
)

const (
	defaultConcurrency = 32
	dialTimeout        = 10 * time.Second
	// A reply's body is read only so that its connection can be used again.
	maxReplyBytes = 64 << 10
	maxReplyTime  = time.Second
)

// TransportConfig configures a [Transport]. Only URL is required.
type TransportConfig struct {
	// URL is the http:// or https:// endpoint. A user name and password in it
	// are sent as basic authentication. Errors name only its host.
	URL string
	// Secret signs each request. It is "whsec_" and at least 24 random bytes in
	// base64. To rotate, give both secrets, separated by a space or a comma.
	// The default sends no signature.
	Secret string
	// Header is added to each request, and wins over an event's own headers.
	Header http.Header
	// Concurrency is the most requests in flight for one route, each for a
	// different key. The default is 32.
	Concurrency int
	// TLS configures https:// connections, for a private authority or a client
	// certificate. The default trusts the system's roots.
	TLS *tls.Config
	// Wrap decorates the HTTP transport, for instance to add OAuth tokens.
	Wrap func(http.RoundTripper) http.RoundTripper
}

// Transport is a [core.Transport] that posts each message to one endpoint.
type Transport struct {
	url         *url.URL
	header      http.Header
	secrets     secrets
	concurrency int
	connections *http.Transport
	// There is no http.Client, since that follows redirects and quotes the URL
	// in its errors.
	roundTripper http.RoundTripper
}

// NewTransport returns a transport. It does not connect, so the endpoint may be down.
func NewTransport(cfg TransportConfig) (*Transport, error) {
	t, err := newTransport(cfg)
	if err != nil {
		return nil, fmt.Errorf("webhook: %w", err)
	}
	return t, nil
}

func newTransport(cfg TransportConfig) (*Transport, error) {
	u, err := endpoint.Parse(cfg.URL, "http", "https")
	switch {
	case err != nil:
		return nil, err
	case cfg.Concurrency < 0:
		return nil, fmt.Errorf("TransportConfig.Concurrency is %d; it must not be negative", cfg.Concurrency)
	case u.Fragment != "":
		return nil, errors.New(`URL has a part after "#", which is never sent; the stand-alone relay's options there are Secret, Header and Concurrency here`)
	case cfg.TLS != nil && u.Scheme != "https":
		return nil, errors.New("TLS is set, but URL does not start with https://")
	}
	t := &Transport{url: u, concurrency: cmp.Or(cfg.Concurrency, defaultConcurrency)}
	if t.secrets, err = parseSecrets(cfg.Secret); err != nil {
		return nil, err
	}
	if t.header, err = routeHeader(cfg.Header, u.User); err != nil {
		return nil, err
	}
	u.User = nil

	t.connections = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSClientConfig:        cfg.TLS.Clone(),
		TLSHandshakeTimeout:    dialTimeout,
		ForceAttemptHTTP2:      true,
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: dialTimeout, PingTimeout: dialTimeout},
		MaxIdleConnsPerHost:    t.concurrency,
		IdleConnTimeout:        90 * time.Second,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReplyBytes,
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
	return core.Traits{BatchSize: 1, Concurrency: t.concurrency, Check: checkMessage}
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var connecting atomic.Bool
	req, err := t.request(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connecting.Store(false) },
	}), m)
	if err != nil {
		return &core.Failure{Kind: core.KindPermanent, Code: "http_invalid_message", Err: fmt.Errorf("webhook: %w", err)}
	}
	reply, err := t.roundTripper.RoundTrip(req)
	if err != nil {
		return noReply(t.url.Host, cmp.Or(ctx.Err(), err), connecting.Load())
	}
	defer reply.Body.Close()
	// After a 101 the body is the bare connection, which no context interrupts.
	if reply.StatusCode != http.StatusSwitchingProtocols {
		defer time.AfterFunc(maxReplyTime, cancel).Stop()
		_, _ = io.CopyN(io.Discard, reply.Body, maxReplyBytes)
	}
	return outcome(t.url.Host, reply, time.Now())
}
