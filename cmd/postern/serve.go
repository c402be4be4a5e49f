package main

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/postern/postern/internal/lifecycle"
)

// serve answers requests until ctx ends, and gives those under way a moment to finish.
func serve(ctx context.Context, listener net.Listener, handler http.Handler, logger *slog.Logger) error {
	server := lifecycle.NewServer(handler, logger)
	server.ReadTimeout = server.ReadHeaderTimeout
	return lifecycle.Serve(ctx, server, listener, time.Second)
}
