// Package proxy puts a network that can fail between a test and a server. It uses
// only the standard library, since what a test imports reaches users' module graphs.
package proxy

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// Proxy forwards TCP connections from a loopback port to an upstream address. It
// is safe for concurrent use.
type Proxy struct {
	// Addr is the host:port that clients dial. It never changes.
	Addr string

	t                 testenv.TB
	requests, replies direction

	mu       sync.Mutex
	upstream string
	listener net.Listener // nil during a Cut
	hangUps  map[net.Conn]func()
}

// Start starts a proxy to upstream, a host:port, for the rest of the test.
func Start(t testenv.TB, upstream string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: "127.0.0.1:0", t: t, upstream: upstream, hangUps: map[net.Conn]func(){}}
	p.listen()
	p.Addr = p.listener.Addr().String()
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
func (p *Proxy) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.listener != nil {
		_ = p.listener.Close()
		p.listener = nil
	}
	p.hangUp()
}

// BlackHole silently drops all data, on open connections and on new ones.
func (p *Proxy) BlackHole() {
	p.requests.drop()
	p.replies.drop()
}

// DropReplies silently drops what the server sends. Requests still reach it.
func (p *Proxy) DropReplies() { p.replies.drop() }

// Latency delays what the server sends by d.
func (p *Proxy) Latency(d time.Duration) { p.replies.delay.Store(int64(d)) }

// Restore ends every fault. If data was being dropped it closes the connections,
// since their streams have holes.
func (p *Proxy) Restore() {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.replies.dropping.Load() {
		p.hangUp()
	}
	p.requests.restore()
	p.replies.restore()
	p.listen()
}

// SetUpstream sends new connections to another host:port, and closes those to
// the old one. It also ends a Cut.
func (p *Proxy) SetUpstream(upstream string) {
	p.t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if upstream != p.upstream {
		p.upstream = upstream
		p.hangUp()
	}
	p.listen()
}

func (p *Proxy) hangUp() {
	for _, hangUp := range p.hangUps {
		hangUp()
	}
}

func (p *Proxy) listen() {
	p.t.Helper()
	if p.listener != nil {
		return
	}
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", p.Addr)
	if err != nil {
		p.t.Fatalf("proxy: %v", err)
	}
	p.listener = listener
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go p.forward(listener, client)
		}
	}()
}

// forward serves a client until either side, or the proxy, hangs up.
func (p *Proxy) forward(from net.Listener, client net.Conn) {
	ctx, cancel := context.WithCancel(context.Background())
	hangUp := func() {
		_ = client.Close()
		cancel()
	}
	defer hangUp()

	p.mu.Lock()
	p.hangUps[client] = hangUp
	upstream, cut := p.upstream, p.listener != from
	p.mu.Unlock()
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.hangUps, client)
	}()
	if cut {
		return
	}

	server, err := new(net.Dialer).DialContext(ctx, "tcp", upstream)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	var both sync.WaitGroup
	both.Go(func() { p.requests.copy(ctx, server, client) })
	p.replies.copy(ctx, client, server)
	both.Wait()
}
