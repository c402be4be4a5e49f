package rabbitmq

import (
	"bufio"
	"net"
	"sync"
)

// socket can gather writes. The client flushes after every message, and a system
// call for each costs both ends more than the message does.
type socket struct {
	net.Conn

	mu        sync.Mutex
	buffer    *bufio.Writer
	gathering bool
}

func newSocket(conn net.Conn) *socket {
	return &socket{Conn: conn, buffer: bufio.NewWriterSize(conn, 32<<10)}
}

func (s *socket) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.gathering {
		return s.buffer.Write(p)
	}
	return s.Conn.Write(p)
}

// gather sends what write writes in as few system calls as it can. A failure
// closes the socket, which is how the client learns of it.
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
