package rabbitmq

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// socket adds two things that the client lacks: it can gather writes, and it
// can stop reading.
type socket struct {
	net.Conn

	// resumed is set during a pause, and closed at its end.
	resumed atomic.Pointer[chan struct{}]

	mu        sync.Mutex
	buffer    *bufio.Writer
	gathering bool
}

func newSocket(conn net.Conn) *socket {
	return &socket{Conn: conn, buffer: bufio.NewWriterSize(conn, 32<<10)}
}

func (s *socket) Read(p []byte) (int, error) {
	if resumed := s.resumed.Load(); resumed != nil {
		<-*resumed
		// The broker was not silent. The client sets a new deadline after the next frame.
		_ = s.SetReadDeadline(time.Time{})
	}
	return s.Conn.Read(p)
}

// pause starts no read until wait returns, which makes the broker stop sending.
func (s *socket) pause(wait func() error) error {
	resumed := make(chan struct{})
	s.resumed.Store(&resumed)
	defer close(resumed)
	defer s.resumed.Store(nil)
	return wait()
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathering {
		return s.buffer.Write(p)
	}
	return s.Conn.Write(p)
}

// gather sends what write writes in as few system calls as it can. The client
// flushes after every message, which costs both ends more than the message does.
// A failure closes the socket, which is how the client learns of it.
func (s *socket) gather(write func()) {
	s.mu.Lock()
	s.gathering = true
	s.mu.Unlock()

	write()

	s.mu.Lock()
	defer s.mu.Unlock()
	s.gathering = false
	if s.buffer.Flush() != nil {
		_ = s.Close()
	}
}
