package service

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/internal/lifecycle"
)

// server is an HTTP server, unless it has no address.
type server struct {
	field, address string
	listener       net.Listener
	// health is nil unless it answers the checks.
	health *health
}

func (s *server) listen(ctx context.Context) (err error) {
	if s.address == "" {
		return nil
	}
	if s.listener, err = new(net.ListenConfig).Listen(context.WithoutCancel(ctx), "tcp", s.address); err != nil {
		return fmt.Errorf("postern: service.Config: %s: %w", s.field, err)
	}
	return nil
}

func (s *server) bound() string {
	if s.listener == nil {
		return "none"
	}
	return s.listener.Addr().String()
}

// close frees the port of a server that never started.
func (s *server) close() {
	if s.listener != nil {
		_ = s.listener.Close()
	}
}

// stages returns two that go around the other parts. The server answers health checks from the
// start of the first. Other requests wait for the start of the last, and its stop ends the server.
// Without next, the first is all that is needed.
func (s *server) stages(next http.Handler, logger *slog.Logger, grace time.Duration, configure func(*http.Server)) (first, last lifecycle.Stage) {
	if s.listener == nil {
		return nil, nil
	}
	opened, stopping, stopped := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-opened:
			next.ServeHTTP(w, r)
		case <-stopping:
			http.Error(w, errNotRunning.Error(), http.StatusServiceUnavailable)
		}
	})
	if next == nil {
		handler = http.NotFoundHandler()
	}
	if s.health != nil {
		handler = s.health.before(handler)
	}
	server := lifecycle.NewServer(handler, logger)
	if configure != nil {
		configure(server)
	}
	serving, stop := context.WithCancel(context.Background())
	first = lifecycle.Stage{{Run: func(ctx context.Context) error {
		defer close(stopped)
		context.AfterFunc(ctx, func() { close(stopping); stop() })
		return lifecycle.Serve(serving, server, s.listener, grace)
	}}}
	last = lifecycle.Stage{{Run: func(ctx context.Context) error {
		close(opened)
		<-ctx.Done()
		stop()
		<-stopped
		return nil
	}}}
	return first, last
}
