package pg

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/wake"
)

const (
	// growAfter is how long a refusal keeps a pool from asking for another connection.
	growAfter = 10 * time.Second
	// A spare connection is closed after idleFor, since the role's other users may need it.
	idleFor = 10 * time.Second
	// The server counts a closed connection for a moment, so a pool that has no other
	// asks a few times.
	redials, redialPause = 5, 50 * time.Millisecond
)

var errNoRoom = errors.New("the server allows no more connections")

// connections are those of a pool and its siblings. Calls get them in order of arrival.
type connections struct {
	config *Config
	// A failure drops every connection dialled before it: after a failover, the
	// others lead to the wrong server too.
	failures atomic.Uint64

	mu        sync.Mutex
	slots     int     // idle or taken
	idle      []*slot // the last was used last
	waiting   []chan *slot
	refusedAt time.Time
}

// slot is a connection, or the right to dial one.
type slot struct {
	conn     *pgx.Conn
	failures uint64
	usedAt   time.Time
	// caller is the context of the connection's last call.
	caller atomic.Pointer[context.Context]
}

func (c *connections) take(ctx context.Context) (*slot, error) {
	turn := make(chan *slot, 1)
	c.mu.Lock()
	switch last := len(c.idle) - 1; {
	case last >= 0:
		turn <- c.idle[last]
		c.idle = c.idle[:last]
	case c.slots == 0 || time.Since(c.refusedAt) > growAfter:
		turn <- &slot{}
		c.slots++
	default:
		c.waiting = append(c.waiting, turn)
	}
	c.mu.Unlock()
	select {
	case s := <-turn:
		return s, nil
	case <-ctx.Done():
	}
	c.mu.Lock()
	c.waiting = slices.DeleteFunc(c.waiting, func(other chan *slot) bool { return other == turn })
	c.mu.Unlock()
	if len(turn) > 0 {
		c.put(<-turn)
	}
	return nil, ctx.Err()
}

func (c *connections) put(s *slot) {
	c.mu.Lock()
	switch s.usedAt = time.Now(); {
	case len(c.waiting) > 0:
		c.waiting[0] <- s
		c.waiting = slices.Delete(c.waiting, 0, 1)
	case s.conn == nil:
		c.slots--
	default:
		c.idle = append(c.idle, s)
	}
	c.mu.Unlock()
	c.closeIdle(idleFor)
}

func (c *connections) closeIdle(age time.Duration) {
	var old []*slot
	c.mu.Lock()
	for len(c.idle) > 0 && time.Since(c.idle[0].usedAt) >= age {
		old, c.idle = append(old, c.idle[0]), slices.Delete(c.idle, 0, 1)
		c.slots--
	}
	c.mu.Unlock()
	for _, s := range old {
		s.close()
	}
}

// connect sees that a slot has a connection. With errNoRoom the slot is gone, and the
// caller should wait for another.
func (c *connections) connect(ctx context.Context, s *slot) (err error) {
	seen := c.failures.Load()
	if s.conn != nil && s.failures == seen {
		return nil
	}
	s.close()
	s.failures = seen
	for tries := 1; ; tries++ {
		s.conn, err = s.dial(ctx, c.config)
		// PgBouncer gives every refusal the second code.
		switch state := SQLState(err); {
		case state != "53300" && state != "08P01":
			return err
		case c.shrink():
			return errNoRoom
		case tries == redials || !wake.Sleep(ctx, redialPause):
			return err
		}
	}
}

// shrink gives up a slot that was refused its connection, unless it is the last.
func (c *connections) shrink() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.slots == 1 {
		return false
	}
	c.slots, c.refusedAt = c.slots-1, time.Now()
	return true
}

// dial keeps pgx from dialling again, to cancel a statement, once the caller is
// stopping. The process may exit in the middle of that, and PgBouncer 1.18 with it.
func (s *slot) dial(ctx context.Context, config *Config) (*pgx.Conn, error) {
	dial := config.DialFunc
	config = config.Copy()
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if err := (*s.caller.Load()).Err(); errors.Is(err, context.Canceled) {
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
