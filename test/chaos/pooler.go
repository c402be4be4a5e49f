package main

import (
	"context"
	"net"
	"sync"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// pooler is PgBouncer with the supervisor that it needs: 1.18 exits by itself
// when a client hangs up in the middle of a cancel request.
type pooler struct {
	*testenv.PgBouncer
	// down is held while a fault keeps it from running.
	down sync.Mutex
}

func (p *pooler) kill() {
	p.down.Lock()
	p.Kill()
}

func (p *pooler) allow() { p.down.Unlock() }

// supervise starts it whenever it is not listening, until ctx ends.
func (p *pooler) supervise(ctx context.Context, t testenv.TB) {
	for testenv.Sleep(ctx, 500*time.Millisecond) {
		if conn, err := new(net.Dialer).DialContext(ctx, "tcp", testenv.Addr(t, p.URL)); err == nil {
			_ = conn.Close()
		} else if ctx.Err() == nil && p.down.TryLock() {
			p.Start()
			p.down.Unlock()
		}
	}
}
