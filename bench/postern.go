package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/migrations"
)

// Delivery changes no row of the log, so forgetting these makes it a backlog again.
const rewindSQL = `TRUNCATE postern.outbox_checkpoint, postern.outbox_gap, postern.outbox_parked,
	postern.outbox_outcome, postern.outbox_history, postern.relay_instance`

var errorsOnly = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

// drainPostern measures a relay with default settings, unless configure changes
// them, and checks that every event arrives in its key's order.
func (r *run) drainPostern(b backlog, to core.Transport, configure ...func(*core.RelayConfig)) {
	b.events = r.size(b.events)
	url := r.reach(r.posternBacklog(b))
	t := newTally(b, true)
	cfg := core.RelayConfig{Routes: b.routesTo(t.watch(to))}
	for _, change := range configure {
		change(&cfg)
	}
	r.drain(t, func() func() { return r.startPostern(url, cfg) })
}

// startPostern runs a relay until stop is called or the run ends.
func (r *run) startPostern(url string, cfg core.RelayConfig) (stop func()) {
	if cfg.Logger == nil {
		cfg.Logger = errorsOnly
	}
	relay, err := core.NewRelay(url, cfg)
	r.must(err)
	return r.background(relay.Run)
}

func (b backlog) routesTo(to core.Transport) []core.Route {
	routes := make([]core.Route, max(b.routes, 1))
	for i := range routes {
		routes[i] = core.Route{Name: b.route(i), Topic: b.message(0).Topic, Transport: to}
	}
	return routes
}

// posternBacklog returns a database in which all of b is pending. It is seeded
// once and shared, so the caller must not change its log.
func (r *run) posternBacklog(b backlog) string {
	url := r.seeded(b.String(), func(r *run, url string) { r.seedPostern(url, b) })
	r.exec(url, rewindSQL)
	return url
}

// seeded returns a migrated database that seed has filled, once for each key.
// With -keep it outlasts the program, until the migrations change.
func (r *run) seeded(key string, seed func(r *run, url string)) string {
	return once(r, "database "+key, func(r *run) string {
		if r.suite.keep {
			return r.kept(key, seed)
		}
		url := r.database()
		seed(r, url)
		r.exec(url, "CHECKPOINT")
		return url
	})
}

func (r *run) kept(key string, seed func(r *run, url string)) string {
	scripts, err := migrations.Scripts("")
	r.must(err)
	name := fmt.Sprintf("bench_%.8x", sha256.Sum256(fmt.Append(nil, key, scripts)))
	server := testenv.PostgresURL(r)
	u, err := url.Parse(server)
	r.must(err)
	if !testenv.Value[bool](r, server, "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", name) {
		// It takes its lasting name only when it is whole.
		draft := r.database()
		seed(r, draft)
		draftName := testenv.Value[string](r, draft, "SELECT current_database()::text")
		r.exec(server, "ALTER DATABASE "+draftName+" RENAME TO "+name, "CHECKPOINT")
	}
	u.Path = name
	return u.String()
}

// seedPostern copies b into a migrated database's log, at the messages' positions.
func (r *run) seedPostern(url string, b backlog) {
	columns := []string{
		"position", "created_at", "route", "id", "source", "topic", "event_type", "event_version", "partition_key",
		"tenant_id", "aggregate_type", "aggregate_id", "aggregate_version", "content_type", "correlation_id",
		"occurred_at", "available_at", "headers", "payload",
	}
	now := time.Now()
	r.load(url, pgx.Identifier{"postern", "outbox"}, columns, b.events, func(i int) (_ []any, err error) {
		m := b.message(i)
		var headers []byte
		if len(m.Headers) > 0 {
			headers, err = json.Marshal(m.Headers)
		}
		return []any{
			m.Position, now, m.Route, m.ID, m.Source, m.Topic, m.Type, m.Version, pg.Null(m.Key),
			pg.Null(m.Tenant), pg.Null(m.AggregateType), pg.Null(m.AggregateID), pg.Null(m.AggregateVersion), m.ContentType, pg.Null(m.CorrelationID),
			m.OccurredAt, pg.Null(m.AvailableAt), pg.Null(string(headers)), m.Payload,
		}, err
	})
	r.exec(url, "SELECT setval('postern.outbox_position', max(position)) FROM postern.outbox")
}
