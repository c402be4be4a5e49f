package webhook

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"slices"

	"github.com/postern/postern/core"
)

const (
	defaultConcurrency  = 32
	defaultMaxIdleConns = 512
	maxRequests         = 1024
)

// TransportConfig configures a [Transport]. It needs URL or Endpoint.
type TransportConfig struct {
	// URL and Secret are those of an [Endpoint] that gets every message. The URL
	// is trusted, and may be a private host's.
	URL, Secret string
	// Endpoint finds a message's endpoint, before each try. It returns
	// [ErrNoEndpoint] if there is none. Any other error says that it cannot tell
	// now, and is [core.Unavailable] unless it has a class. Errors are stored, so
	// they must hold no secret. It is called concurrently, must return when ctx
	// ends, and must not change the message.
	//
	// Its URLs are not trusted: only public addresses and those in Allow are dialled.
	Endpoint func(ctx context.Context, m *core.Message) (Endpoint, error)
	// Lane names a message's endpoint, as [core.Route.Lane] describes, so that each
	// fails and waits alone. The default, topic and tenant, suits one endpoint a tenant.
	Lane func(*core.Message) string
	// Allow lists the loopback, private or other special ranges that Endpoint's
	// URLs may reach.
	Allow []netip.Prefix
	// Proxy is the URL of a proxy for every request. It resolves and dials the
	// hosts, so refusing private ones becomes its job. By default URL uses the
	// environment's proxy, and Endpoint uses none.
	Proxy string

	// Header is added to each request, and wins over an event's own headers.
	Header http.Header
	// Permanent lists statuses that the receivers give only to an event that they
	// will never take, which is then DEAD at once. By default no status is trusted
	// so far: many receivers answer 400 to a wrong secret.
	Permanent []int
	// Concurrency is the most requests in flight for one route, each for a
	// different key. The default is 32. With Endpoint it is the most for one lane, and
	// for all the healthy ones together. Retries and requests that have taken half a
	// second then come on top, up to 1,024 in all or twice Concurrency;
	// [core.Route.Limit] sets a lower total.
	Concurrency int
	// MaxIdleConns is the most connections kept open between requests, over all
	// endpoints. With more busy hosts than this, most requests need a handshake.
	// The default is 512, or Concurrency if that is more.
	MaxIdleConns int
	// TLS configures https:// connections, for a private authority or a client
	// certificate. The default trusts the system's roots.
	TLS *tls.Config
	// Wrap decorates the HTTP transport, for instance to add OAuth tokens.
	Wrap func(http.RoundTripper) http.RoundTripper
}

func (c *TransportConfig) validate() error {
	switch {
	case c.Endpoint != nil && (c.URL != "" || c.Secret != ""):
		return errors.New("TransportConfig.Endpoint gives each message its URL and Secret, so leave those two empty")
	case len(c.Allow) > 0 && (c.Endpoint == nil || c.Proxy != ""):
		return errors.New("TransportConfig.Allow is for Endpoint without a Proxy; otherwise no address is refused here")
	case slices.ContainsFunc(c.Allow, func(p netip.Prefix) bool { return !p.IsValid() || p.Addr().Is4In6() }):
		return errors.New("TransportConfig.Allow holds a range that is not valid, or an IPv4 range written as IPv6")
	case slices.ContainsFunc(c.Permanent, func(status int) bool { return status < 300 || status > 599 }):
		return fmt.Errorf("TransportConfig.Permanent is %v; each must be a status from 300 to 599", c.Permanent)
	case c.Concurrency < 0:
		return fmt.Errorf("TransportConfig.Concurrency is %d; it must not be negative", c.Concurrency)
	case c.MaxIdleConns < 0:
		return fmt.Errorf("TransportConfig.MaxIdleConns is %d; it must not be negative", c.MaxIdleConns)
	}
	return nil
}
