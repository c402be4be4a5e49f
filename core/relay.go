package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
)

// handoverTimeout is the time that a stop gives the database, after StopTimeout.
const handoverTimeout = 2 * time.Second

// Relay delivers enqueued events to their routes' transports. Any number of
// instances may run, in any processes: each route is held by one at a time.
type Relay struct {
	cfg    RelayConfig
	conn   *pg.Config
	schema pg.Schema
	routes map[string]*servedRoute
	health health
}

// servedRoute is a route with what the relay works out about it once.
type servedRoute struct {
	Route
	traits  Traits
	publish TransportFunc
}

// instance is what the parts of one [Relay.Run] share.
type instance struct {
	*Relay
	id     string
	log    *slog.Logger
	db     *outboxdb.DB
	budget budget
	reader *reader
}

// NewRelay returns a relay, or an error that names the bad field. It does not
// connect until Run, and then opens up to six connections of its own.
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
	r := &Relay{cfg: cfg.withDefaults(), conn: conn, schema: schema, routes: map[string]*servedRoute{}}
	for _, route := range r.cfg.Routes {
		publish := TransportFunc(route.Transport.Publish)
		if wrap := cfg.Hooks.Publish; wrap != nil {
			publish = wrap(route.Name, publish)
		}
		r.routes[route.Name] = &servedRoute{route, TraitsOf(route.Transport), publish}
	}
	return r, nil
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
	id := r.cfg.Name + "-" + strings.ToLower(rand.Text()[:8])
	in := &instance{Relay: r, id: id, log: r.cfg.Logger.With("relay", id), db: outboxdb.Open(r.conn, r.schema)}
	defer in.db.Close()
	if !r.health.start(in.log) {
		return errors.New("postern: relay: Run is already running")
	}
	defer r.health.stop()
	in.budget.limit = int64(r.cfg.MaxBufferBytes)
	in.reader = newReader(in)

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	// Holders go on working after ctx has ended, to hand over.
	lasting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()

	var background sync.WaitGroup
	background.Go(func() { in.reader.run(ctx) })
	leases := newLeases(in)
	err := leases.run(ctx, lasting, func() { background.Go(func() { r.retain(ctx) }) })
	stop()
	defer time.AfterFunc(r.cfg.StopTimeout+handoverTimeout, abandon).Stop()
	leases.handOver(lasting)
	background.Wait()
	if err != nil {
		return fmt.Errorf("postern: relay: %w", err)
	}
	return nil
}

// Ready returns nil while the relay is running and can use its database, whether
// or not it holds a route. A destination's outage does not make it unready.
func (r *Relay) Ready() error { return r.health.ready() }

// Live returns nil while Run is running and its loops turn. Outages do not fail
// it, since a restart would not mend them.
func (r *Relay) Live() error { return r.health.live() }

// sleep waits for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
