package core

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/relay"
)

// Relay delivers enqueued events to their routes' transports. Any number of
// instances may run, in any processes: each route is held by one at a time.
type Relay struct {
	engine *relay.Engine[Message]
}

// NewRelay returns a relay, or an error that names the bad field. It does not
// connect until Run, and then opens up to seven connections of its own, or nine
// with local routes. It needs one.
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func NewRelay[D pg.Database](database D, cfg RelayConfig) (*Relay, error) {
	conn, err := pg.NewConfig(database)
	if err != nil {
		return nil, fmt.Errorf("postern: relay: %w", err)
	}
	schema, err := pg.ParseSchema(cfg.Schema)
	if err := cmp.Or(err, cfg.validate()); err != nil {
		return nil, fmt.Errorf("postern: RelayConfig: %w", err)
	}
	cfg = cfg.withDefaults()
	engine := relay.Config[Message]{
		Name: cfg.Name, Conn: conn, Schema: schema, Logger: cfg.Logger,
		MaxBufferBytes: cfg.MaxBufferBytes, StopTimeout: cfg.StopTimeout, Messages: relayMessages,
		OnLease: func(route string, change relay.LeaseChange) {
			if cfg.Hooks.Lease != nil {
				cfg.Hooks.Lease(route, LeaseChange(change))
			}
		},
		Background: func(ctx context.Context, pool *pg.Pool) { retain(ctx, pool, schema, cfg) },
	}
	for _, route := range cfg.Routes {
		engine.Routes = append(engine.Routes, relayRoute(route, cfg.Hooks, cfg.Logger))
	}
	return &Relay{relay.New(engine)}, nil
}

func relayRoute(r Route, hooks RelayHooks, log *slog.Logger) relay.Route[Message] {
	publish, traits := TransportFunc(r.Transport.Publish), TraitsOf(r.Transport)
	if hooks.Publish != nil {
		publish = hooks.Publish(r.Name, publish)
	}
	route := relay.Route[Message]{
		Name: r.Name, Formerly: r.Formerly, Timeout: r.Timeout, Publish: publish, Retry: failure.Policy(r.Retry), Follows: traits.Follows,
		Limits: lanes.Config{
			BatchSize: traits.BatchSize, Runs: traits.Ordered, OneKey: traits.OneKey, Rand: rand.Int64N,
			Total: lanes.Limit{Rate: r.Limit.Rate, Concurrency: cmp.Or(r.Limit.Concurrency, traits.TotalConcurrency)},
			Lane:  lanes.Limit(r.LaneLimit),
		},
	}
	if each := traits.Concurrency; traits.TotalConcurrency > each {
		route.Limits.Quick, route.Limits.Lane.Concurrency = each, min(cmp.Or(r.LaneLimit.Concurrency, each), each)
	}
	if name := r.Lane; name != nil {
		route.Lane = laneNamer(name, r.Name, log)
	} else if traits.Lane != nil {
		route.Lane = laneNamer(traits.Lane, r.Name, log)
	}
	return route
}

// NewRelayWithConn is [NewRelay] for a pgx config.
func NewRelayWithConn(conn *pgx.ConnConfig, cfg RelayConfig) (*Relay, error) {
	return NewRelay(conn, cfg)
}

// Run delivers events until ctx ends. It then lets publishes in flight finish,
// hands its routes over and returns nil. It does not close the transports.
//
// Run outlasts any outage of the database or of a destination. It gives up only
// if the schema is missing or too old, with [ErrSchema].
func (r *Relay) Run(ctx context.Context) error {
	if err := r.engine.Run(ctx); err != nil {
		return fmt.Errorf("postern: relay: %w", err)
	}
	return nil
}

// Ready returns nil while the relay is running and can use its database, whether
// or not it holds a route. A destination's outage does not make it unready.
func (r *Relay) Ready() error { return r.engine.Ready() }

// Live returns nil while Run is running and its loops turn. Outages do not fail
// it, since a restart would not mend them.
func (r *Relay) Live() error { return r.engine.Live() }
