package main

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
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
	register(scenario{name: "routes/idle", systems: systems{postern: idleRoutes}, targets: []target{
		{atMost: 25, absolute: true}, {measure: "delay", atMost: 250, absolute: true},
	}})
}

func quietRoutes(n int) []core.Route {
	routes := make([]core.Route, n)
	for i := range routes {
		routes[i] = core.Route{Name: "quiet-" + strconv.Itoa(i), Transport: discard}
	}
	return routes
}

// idleRoutes counts the statements of a relay with 20 idle routes. Then it
// reports the longest wait of a few lone events, which nothing announces.
func idleRoutes(r *run) {
	url := r.database()
	arrivals := make(chan time.Time, 1)
	routes := append(quietRoutes(19), core.Route{Name: benchRoute, Transport: core.TransportFunc(
		func(ctx context.Context, batch []*core.Message) []error {
			select {
			case arrivals <- time.Now():
			default:
			}
			return discard(ctx, batch)
		})})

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

	pool := r.pool(url, 1)
	var longest time.Duration
	for range r.size(4) {
		_, err := pool.Exec(r.ctx, "SELECT postern.enqueue($1, $2, 'Lone', '')", benchRoute, benchTopic)
		r.must(err)
		committed := time.Now()
		select {
		case arrived := <-arrivals:
			longest = max(longest, arrived.Sub(committed))
		case <-time.After(testenv.Patience):
			r.Fatalf("an event did not leave an idle relay")
		}
		testenv.Sleep(r.ctx, 750*time.Millisecond+rand.N(250*time.Millisecond))
	}
	r.measure("delay", milliseconds(longest), "ms")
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
