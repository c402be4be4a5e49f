package service

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/postern/postern/internal/lifecycle"
)

// Run runs the parts until ctx ends, the process gets SIGINT or SIGTERM, or a part
// fails. It returns once all have stopped, with nil unless one failed. A second
// signal ends the process at once.
//
// Consumers start first, then relays, then the HTTP server, and they stop in reverse. So
// requests under way finish while all else still works, and the relays hand their routes
// over. Close pools and transports after Run has returned.
func Run(ctx context.Context, cfg Config) error {
	workers, err := lifecycle.Workers(cfg.Consumers, cfg.Relays)
	if err := cmp.Or(err, cfg.validate()); err != nil {
		return fmt.Errorf("postern: service.Config: %w", err)
	}
	cfg.Logger, cfg.StopTimeout = cmp.Or(cfg.Logger, slog.Default()), cmp.Or(cfg.StopTimeout, 10*time.Second)
	ctx, release := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer release()
	context.AfterFunc(ctx, release)

	health := &health{cfg: cfg}
	probes, requests := server{field: "Health", address: cfg.Health}, server{field: "Listen", address: cfg.Listen}
	if probes.handler, requests.handler = health.before(http.NotFoundHandler()), cfg.Handler; cfg.Health == cfg.Listen {
		probes.address, requests.handler = "", health.before(cfg.Handler)
	}
	// A port that is taken stops the service before it has taken on any work.
	for _, s := range []*server{&probes, &requests} {
		if err := s.listen(ctx); err != nil {
			return err
		}
		defer s.close()
	}
	stages := slices.Concat(
		[]lifecycle.Stage{probes.stage(cfg.Logger, time.Second, nil)},
		workers,
		[]lifecycle.Stage{requests.stage(cfg.Logger, cfg.StopTimeout, cfg.ConfigureServer)})
	return lifecycle.Run(ctx, stages, func(running context.Context) {
		health.running.Store(&running)
		cfg.Logger.Info("postern: service started", "listen", requests.bound(), "health", probes.bound())
		<-running.Done()
		cfg.Logger.Info("postern: service stopping")
	})
}

// server is an HTTP server, unless it has no address.
type server struct {
	field, address string
	handler        http.Handler
	listener       net.Listener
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

func (s *server) stage(logger *slog.Logger, grace time.Duration, configure func(*http.Server)) lifecycle.Stage {
	if s.listener == nil {
		return nil
	}
	server := lifecycle.NewServer(s.handler, logger)
	if configure != nil {
		configure(server)
	}
	return lifecycle.Stage{{Run: func(ctx context.Context) error { return lifecycle.Serve(ctx, server, s.listener, grace) }}}
}
