package main

import (
	"context"
	"errors"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
)

// These names hold the place of core's relay until it exists.

type relayConfig struct {
	Routes []core.Route
	Logger *slog.Logger
}

type runner interface{ Run(context.Context) error }

var errNoRelay = errors.New("core has no relay yet")

func newRelay(string, relayConfig) (runner, error)                  { return nil, errNoRelay }
func newRelayWithConn(*pgx.ConnConfig, relayConfig) (runner, error) { return nil, errNoRelay }
