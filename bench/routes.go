package main

import (
	"context"
	"encoding/binary"
	"net"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func init() {
	beside := func(quiet int) systems {
		return systems{postern: func(r *run) {
			r.drainPostern(standard, discard, func(cfg *core.RelayConfig) { cfg.Routes = append(cfg.Routes, quietRoutes(quiet)...) })
		}}
	}
	keepsSpeed := []target{{atLeast: 0.7, baseline: "routes/alone"}}
	register(scenario{name: "routes", systems: beside(19), targets: keepsSpeed})
	register(scenario{name: "routes/alone", systems: beside(0)})
	register(scenario{name: "routes/99-quiet", systems: beside(99)})
	register(scenario{name: "routes/100-busy", systems: nullDrains(backlog{routes: 100}, sizes{postern: 200_000})})
	register(scenario{name: "routes/idle", systems: systems{postern: idleRoutes}, targets: []target{{atMost: 65, absolute: true}}})
}

func quietRoutes(n int) []core.Route {
	routes := make([]core.Route, n)
	for i := range routes {
		routes[i] = core.Route{Name: "quiet-" + strconv.Itoa(i), Transport: discard}
	}
	return routes
}

// idleRoutes counts the statements of a relay with 20 idle routes.
func idleRoutes(r *run) {
	url, routes := r.database(), quietRoutes(20)
	var statements atomic.Int64
	relay, err := core.NewRelayWithConn(countingConfig(r, url, &statements), core.RelayConfig{Routes: routes, Logger: errorsOnly})
	r.must(err)
	r.background(relay.Run)
	testenv.Eventually(r, "the relay to hold every route", func() bool {
		return testenv.Value[int](r, url, "SELECT count(holder) FROM postern.outbox_route") == len(routes)
	})
	testenv.Sleep(r.ctx, time.Second)

	before, window := statements.Load(), r.duration(4*time.Second)
	testenv.Sleep(r.ctx, window)
	r.report(float64(statements.Load()-before)/window.Seconds(), "statements/s")
}

// countingConfig counts statements on the wire, however a client sends them.
func countingConfig(r *run, url string, statements *atomic.Int64) *pgx.ConnConfig {
	config, err := pgx.ParseConfig(url)
	r.must(err)
	config.TLSConfig, config.Fallbacks = nil, nil
	dial := config.DialFunc
	config.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return countingConn{conn, statements}, nil
	}
	return config
}

type countingConn struct {
	net.Conn
	statements *atomic.Int64
}

// Write counts Query and Execute messages. pgx writes whole messages: a type byte
// and a length, except for the first, whose length begins with a zero.
func (c countingConn) Write(p []byte) (int, error) {
	for i := 0; i+5 <= len(p) && p[i] != 0; i += 1 + int(binary.BigEndian.Uint32(p[i+1:])) {
		if p[i] == 'Q' || p[i] == 'E' {
			c.statements.Add(1)
		}
	}
	return c.Conn.Write(p)
}
