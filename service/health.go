package service

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lifecycle"
)

var errNotRunning = errors.New("the service is starting or stopping")

// health judges a service by its parts.
type health struct {
	cfg Config
	// running is set once all parts have started, and ends as the stop begins.
	running atomic.Pointer[context.Context]
}

// before answers the health checks, and leaves other requests to next.
func (h *health) before(next http.Handler) http.Handler {
	probes := map[string]http.Handler{"/readyz": h.probe("/readyz", h.ready), "/livez": h.probe("/livez", h.live)}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if probe, ok := probes[r.URL.Path]; ok {
			probe.ServeHTTP(w, r)
		} else {
			next.ServeHTTP(w, r)
		}
	})
}

// probe logs when a check begins to fail, and when it passes again.
func (h *health) probe(path string, check func() error) http.Handler {
	var failing atomic.Bool
	return lifecycle.Probe(func() error {
		err := check()
		switch changed := failing.Swap(err != nil) != (err != nil); {
		case changed && err != nil:
			h.cfg.Logger.Warn("postern: health check fails", "path", path, "reason", err)
		case changed:
			h.cfg.Logger.Info("postern: health check passes again", "path", path)
		}
		return err
	})
}

func (h *health) isRunning() bool {
	running := h.running.Load()
	return running != nil && (*running).Err() == nil
}

func (h *health) ready() (err error) {
	if !h.isRunning() {
		return errNotRunning
	}
	for _, r := range h.cfg.Relays {
		err = errors.Join(err, r.Ready())
	}
	for c := range h.cfg.Consumers {
		// A gateway that is down is so for every instance, and must not take their API down too.
		if trouble := c.Ready(); !errors.As(trouble, new(failure.OutError)) {
			err = errors.Join(err, trouble)
		}
	}
	return err
}

// live passes during the start and the stop, which a restart would only cut short.
func (h *health) live() (err error) {
	if !h.isRunning() {
		return nil
	}
	for _, r := range h.cfg.Relays {
		err = errors.Join(err, r.Live())
	}
	for c := range h.cfg.Consumers {
		err = errors.Join(err, c.Live())
	}
	if !h.isRunning() {
		return nil
	}
	return err
}
