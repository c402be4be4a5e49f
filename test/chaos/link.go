package main

import (
	"sync"

	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

// link is the network between one client and one server.
type link struct {
	name string
	// mu keeps a failover and a fault from changing the proxy at once.
	mu    sync.Mutex
	proxy *proxy.Proxy
}

func (l *link) change(fn func(*proxy.Proxy)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	fn(l.proxy)
}
