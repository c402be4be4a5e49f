package webhook

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"time"

	"code.dny.dev/ssrf"

	"github.com/postern/postern/internal/endpoint"
)

const dialTimeout = 10 * time.Second

// azurePlatform is how a machine on Azure reaches its host, though no registry
// marks the address as special.
var azurePlatform = netip.MustParsePrefix("168.63.129.16/32")

// newGuard judges an address as it is dialled, so it does not matter how the URL
// spells it, or what the name resolved to before.
func newGuard(allow []netip.Prefix) *ssrf.Guardian {
	return ssrf.New(ssrf.WithAnyPort(), ssrf.WithDeniedV4Prefixes(azurePlatform),
		ssrf.WithAllowedV4Prefixes(allow...), ssrf.WithAllowedV6Prefixes(allow...))
}

func newConnections(cfg *TransportConfig) (*http.Transport, error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	connections := &http.Transport{
		DialContext:            dialer.DialContext,
		TLSClientConfig:        cfg.TLS.Clone(),
		TLSHandshakeTimeout:    dialTimeout,
		Protocols:              new(http.Protocols),
		HTTP2:                  &http.HTTP2Config{SendPingTimeout: dialTimeout, PingTimeout: dialTimeout},
		MaxIdleConns:           cmp.Or(cfg.MaxIdleConns, max(defaultMaxIdleConns, cfg.Concurrency)),
		MaxIdleConnsPerHost:    cfg.Concurrency,
		IdleConnTimeout:        90 * time.Second,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReplyBytes,
	}
	connections.Protocols.SetHTTP1(true)
	// MaxIdleConns closes no HTTP/2 connection, so there would be one for every host.
	if cfg.Endpoint == nil {
		connections.Protocols.SetHTTP2(true)
	} else if cfg.TLS != nil {
		connections.TLSClientConfig.NextProtos = nil
	}
	switch {
	case cfg.Proxy != "":
		proxy, err := endpoint.Parse(cfg.Proxy, "http", "https", "socks5", "socks5h")
		if err != nil {
			return nil, fmt.Errorf("TransportConfig.Proxy: %w", err)
		}
		connections.Proxy = http.ProxyURL(proxy)
	case cfg.Endpoint == nil:
		connections.Proxy = http.ProxyFromEnvironment
	default:
		// Through the environment's proxy, the guard would see only that proxy's address.
		dialer.Control = newGuard(cfg.Allow).Safe
	}
	return connections, nil
}
