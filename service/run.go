package service

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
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
	probes, requests := &server{field: "Health", address: cfg.Health, health: health}, &server{field: "Listen", address: cfg.Listen}
	checked := probes
	if cfg.Health == cfg.Listen {
		probes.address, requests.health, checked = "", health, requests
	}
	// A port that is taken stops the service before it has taken on any work.
	for _, s := range []*server{probes, requests} {
		if err := s.listen(ctx); err != nil {
			return err
		}
		defer s.close()
	}
	probing, _ := probes.stages(nil, cfg.Logger, time.Second, nil)
	serving, admitting := requests.stages(cfg.Handler, cfg.Logger, cfg.StopTimeout, cfg.ConfigureServer)
	stopped := make(chan struct{})
	defer close(stopped)
	return lifecycle.Run(ctx, slices.Concat([]lifecycle.Stage{probing, serving}, workers, []lifecycle.Stage{admitting}), func(running context.Context) {
		health.running.Store(&running)
		cfg.Logger.Info("postern: service started", "listen", requests.bound(), "health", checked.bound())
		<-running.Done()
		cfg.Logger.Info("postern: service stopping")
		go warnOfSlowStop(cfg.Logger, cfg.StopTimeout+slowStop, stopped)
	})
}

// slowStop is more than relays and consumers take to stop by default.
const slowStop = 30 * time.Second

func warnOfSlowStop(logger *slog.Logger, after time.Duration, stopped <-chan struct{}) {
	select {
	case <-stopped:
	case <-time.After(after):
		logger.Warn("postern: service is still stopping; a source, hook or transport may be ignoring its context", "after", after)
	}
}
