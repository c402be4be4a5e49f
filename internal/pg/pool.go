package pg

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// Pool runs a few calls at a time, on connections dialled when first needed. Unlike
// pgxpool it sends no pings, never waits for a silent connection to close, and makes do
// with as many connections as the server allows.
type Pool struct {
	conns *connections
	calls chan struct{}
}

// NewPool returns a pool for at most size calls at a time.
func NewPool(config *Config, size int) *Pool {
	return &Pool{&connections{config: config}, make(chan struct{}, size)}
}

// Sibling returns a pool for size more calls, which shares p's connections. Its calls
// wait for p's only while the server allows no more connections.
func (p *Pool) Sibling(size int) *Pool { return &Pool{p.conns, make(chan struct{}, size)} }

// Do runs fn on a connection. The timeout starts when one is free, and covers
// dialling. Any error but the caller's own stop drops all the connections.
func (p *Pool) Do(ctx context.Context, timeout time.Duration, fn func(context.Context, *pgx.Conn) error) error {
	select {
	case p.calls <- struct{}{}:
		defer func() { <-p.calls }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for {
		if err := p.try(ctx, timeout, fn); !errors.Is(err, errNoRoom) {
			return err
		}
	}
}

func (p *Pool) try(caller context.Context, timeout time.Duration, fn func(context.Context, *pgx.Conn) error) (err error) {
	s, err := p.conns.take(caller)
	if err != nil {
		return err
	}
	s.caller.Store(&caller)
	ctx, cancel := context.WithTimeout(caller, timeout)
	defer cancel()
	if err = p.conns.connect(ctx, s); errors.Is(err, errNoRoom) {
		return err
	}
	defer func() {
		if err != nil {
			if s.close(); !errors.Is(caller.Err(), context.Canceled) {
				p.conns.failures.Add(1)
			}
		}
		p.conns.put(s)
	}()
	if err != nil {
		return err
	}
	return fn(ctx, s.conn)
}

// Short reports whether the server has lately allowed fewer connections than calls wanted.
func (p *Pool) Short() bool {
	p.conns.mu.Lock()
	defer p.conns.mu.Unlock()
	return time.Since(p.conns.refusedAt) < 2*growAfter
}

// Close waits for the pool's calls in progress, and closes every connection that no
// sibling is using.
func (p *Pool) Close() {
	for range cap(p.calls) {
		p.calls <- struct{}{}
	}
	p.conns.closeIdle(0)
}
