// Package proxy puts a network that can fail between a test and a server. It is
// apart from testenv so that other tests do not link toxiproxy.
package proxy

import (
	"context"
	"fmt"
	"strings"
	"time"

	toxiproxy "github.com/Shopify/toxiproxy/v2"
	"github.com/rs/zerolog"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// Proxy forwards TCP connections from a loopback port to an upstream address.
type Proxy struct {
	// Addr is the host:port that clients dial. It never changes.
	Addr string

	t     testenv.TB
	inner *toxiproxy.Proxy
}

// Start starts a proxy to upstream, a host:port, for the rest of the test.
func Start(t testenv.TB, upstream string) *Proxy {
	t.Helper()
	server := toxiproxy.NewServer(toxiproxy.NewMetricsContainer(nil), zerolog.Nop())
	p := &Proxy{t: t, inner: toxiproxy.NewProxy(server, "test", "127.0.0.1:0", upstream)}
	p.check(p.inner.Start())
	p.Addr = p.inner.Listen
	t.Cleanup(p.Cut)
	return p
}

// ForURL starts a proxy to rawURL's server, and also returns the URL that
// reaches the server through it.
func ForURL(t testenv.TB, rawURL string) (*Proxy, string) {
	t.Helper()
	p := Start(t, testenv.Addr(t, rawURL))
	return p, testenv.WithAddr(t, rawURL, p.Addr)
}

// Cut closes every connection and refuses new ones.
func (p *Proxy) Cut() { p.inner.Stop() }

// BlackHole silently drops all data, on open connections and on new ones.
func (p *Proxy) BlackHole() {
	p.t.Helper()
	p.set("timeout", "upstream", `{"timeout": 0}`)
	p.DropReplies()
}

// DropReplies silently drops what the server sends. Requests still reach it.
func (p *Proxy) DropReplies() {
	p.t.Helper()
	p.set("timeout", "downstream", `{"timeout": 0}`)
}

// Latency delays what the server sends by d.
func (p *Proxy) Latency(d time.Duration) {
	p.t.Helper()
	p.set("latency", "downstream", fmt.Sprintf(`{"latency": %d}`, d.Milliseconds()))
}

// Restore ends every fault. It closes the connections that were dropping data,
// since their streams have holes.
func (p *Proxy) Restore() {
	p.t.Helper()
	p.inner.Toxics.ResetToxics(context.Background())
	p.update(p.inner.Upstream)
}

// SetUpstream sends new connections to another host:port, and closes those to
// the old one. It also ends a Cut.
func (p *Proxy) SetUpstream(upstream string) {
	p.t.Helper()
	p.update(upstream)
}

func (p *Proxy) update(upstream string) {
	p.t.Helper()
	p.check(p.inner.Update(&toxiproxy.Proxy{Listen: p.Addr, Upstream: upstream, Enabled: true}))
}

func (p *Proxy) set(kind, stream, attributes string) {
	p.t.Helper()
	name := kind + "_" + stream
	spec := strings.NewReader(fmt.Sprintf(`{"name": %q, "type": %q, "stream": %q, "attributes": %s}`, name, kind, stream, attributes))
	if p.inner.Toxics.GetToxic(name) != nil {
		// Updating a toxic in place would race with the connections that read it.
		p.check(p.inner.Toxics.RemoveToxic(context.Background(), name))
	}
	_, err := p.inner.Toxics.AddToxicJson(spec)
	p.check(err)
}

func (p *Proxy) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("proxy: %v", err)
	}
}
