package pg

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// Pool holds a few connections, dialled when first needed. Unlike pgxpool it
// sends no pings, and never waits for a silent connection to close.
type Pool struct {
	config *Config
	slots  chan slot
	// An error drops every connection dialled before it: after a failover, the
	// others lead to the wrong server too.
	errors atomic.Uint64
}

type slot struct {
	conn   *pgx.Conn
	errors uint64
	// caller is the context of the connection's last call.
	caller *atomic.Pointer[context.Context]
}

// NewPool returns a pool of at most size connections.
func NewPool(config *Config, size int) *Pool {
	p := &Pool{config: config, slots: make(chan slot, size)}
	for range size {
		p.slots <- slot{caller: new(atomic.Pointer[context.Context])}
	}
	return p
}

// Do runs fn on a connection. The timeout starts when one is free, and covers
// dialling. Any error drops the pool's connections.
func (p *Pool) Do(ctx context.Context, timeout time.Duration, fn func(context.Context, *pgx.Conn) error) (err error) {
	var s slot
	select {
	case s = <-p.slots:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() {
		if err != nil {
			p.errors.Add(1)
			s.close()
		}
		p.slots <- s
	}()
	s.caller.Store(new(ctx))
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if seen := p.errors.Load(); s.conn == nil || s.errors != seen {
		s.close()
		s.errors = seen
		if s.conn, err = s.connect(ctx, p.config); err != nil {
			return err
		}
	}
	return fn(ctx, s.conn)
}

// Close waits for the calls in progress and closes every connection.
func (p *Pool) Close() {
	for range cap(p.slots) {
		s := <-p.slots
		s.close()
	}
}

// connect keeps pgx from dialling again, to cancel a statement, once the caller is
// stopping. The process may exit in the middle of that, and PgBouncer 1.18 with it.
func (s *slot) connect(ctx context.Context, config *Config) (*pgx.Conn, error) {
	dial, caller := config.DialFunc, s.caller
	config = config.Copy()
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := (*caller.Load()).Err(); errors.Is(err, context.Canceled) {
			return nil, err
		}
		return dial(ctx, network, address)
	}
	return config.Connect(ctx)
}

func (s *slot) close() {
	if s.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
	defer cancel()
	_ = s.conn.Close(ctx) // The socket is closed whatever the error.
	s.conn = nil
}
