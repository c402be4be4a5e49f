package app

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/cache"
	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/service"
	"github.com/postern/postern/transports/kafka"
)

const quoteTables = `
	CREATE TABLE IF NOT EXISTS quote (
		id text PRIMARY KEY, customer text NOT NULL, cents bigint NOT NULL,
		status text NOT NULL DEFAULT 'OPEN', version bigint NOT NULL DEFAULT 1);
	CREATE TABLE IF NOT EXISTS quote_audit (
		quote_id text NOT NULL REFERENCES quote, action text NOT NULL, at timestamptz NOT NULL DEFAULT now())`

// QuoteKey is a quote's key in Redis.
func QuoteKey(tenant, id string) string { return tenant + ":quote:" + id }

func quoteKeys(e core.Event) []string { return []string{QuoteKey(e.Tenant, e.AggregateID)} }

type quotes struct {
	tenant string
	db     *sqlx.DB
	outbox *core.Writer
	cache  *cache.Reader[Quote]
}

func runQuotes(ctx context.Context, db *sqlx.DB, cfg Config) error {
	if _, err := db.ExecContext(ctx, quoteTables); err != nil {
		return err
	}
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: strings.Split(cfg.Kafka, ",")})
	if err != nil {
		return err
	}
	defer producer.Close()
	options, err := redis.ParseURL(cfg.RedisURL)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()

	routes := []core.Route{
		{Name: "quotes", Match: core.Aggregate("QUOTE"), Topic: cfg.QuoteTopic, Transport: producer},
		cache.Route("quote-cache", rdb, quoteKeys),
	}
	q := quotes{tenant: cfg.Tenant, db: db}
	if q.outbox, err = core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: routes, Check: contract.Check(quoteAccepted)}); err != nil {
		return err
	}
	if q.cache, err = cache.NewReader[Quote](rdb, cache.ReaderConfig{TTL: time.Hour}); err != nil {
		return err
	}
	relay, err := core.NewRelay(cfg.DatabaseURL, core.RelayConfig{Routes: routes})
	if err != nil {
		return err
	}
	store, err := idempotency.New(idempotency.Config{})
	if err != nil {
		return err
	}
	begin := func(ctx context.Context) (*sqlx.Tx, error) { return q.db.BeginTxx(ctx, nil) }
	// A real service authenticates its callers, and gives each a scope.
	tenant := func(*http.Request) string { return q.tenant }
	once, err := idempotency.Middleware(store, begin, idempotency.HTTPConfig{Scope: tenant, Tenant: tenant})
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /quotes/{id}", q.get)
	mux.Handle("POST /quotes/{id}/accept", once(http.HandlerFunc(q.accept)))
	return service.Run(ctx, service.Config{Relays: []*core.Relay{relay}, Listen: cfg.Listen, Handler: mux, Health: cfg.Health})
}

func (q quotes) get(w http.ResponseWriter, r *http.Request) {
	id := r.PathValue("id")
	quote, err := q.cache.Get(r.Context(), QuoteKey(q.tenant, id), func(ctx context.Context) (quote Quote, err error) {
		err = q.db.GetContext(ctx, &quote, "SELECT * FROM quote WHERE id = $1", id)
		return quote, err
	})
	if errors.Is(err, sql.ErrNoRows) {
		http.NotFound(w, r)
		return
	}
	reply(w, quote, err)
}

// accept commits the change, its audit row, its event, its invalidation and the
// stored response together, or none of them.
func (q quotes) accept(w http.ResponseWriter, r *http.Request) {
	var seen struct{ Version int64 }
	if json.NewDecoder(r.Body).Decode(&seen) != nil || seen.Version < 1 {
		http.Error(w, `the body must be {"version": N}`, http.StatusBadRequest)
		return
	}
	ctx := core.WithCorrelation(r.Context(), r.Header.Get("Correlation-Id"))
	tx, _ := idempotency.TxFrom[*sqlx.Tx](ctx)

	var quote Quote
	err := tx.GetContext(ctx, &quote, `UPDATE quote SET status = 'ACCEPTED', version = version + 1
		WHERE id = $1 AND version = $2 AND status = 'OPEN' RETURNING *`, r.PathValue("id"), seen.Version)
	if errors.Is(err, sql.ErrNoRows) {
		http.Error(w, "no open quote has that id and version", http.StatusPreconditionFailed)
		return
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, "INSERT INTO quote_audit (quote_id, action) VALUES ($1, 'ACCEPT')", quote.ID)
	}
	if err == nil {
		err = quoteAccepted.Enqueue(ctx, q.outbox, tx, quote, core.Event{
			Tenant: q.tenant, AggregateType: "QUOTE", AggregateID: quote.ID, AggregateVersion: quote.Version,
		})
	}
	reply(w, quote, err)
}

func reply(w http.ResponseWriter, quote Quote, err error) {
	switch {
	case errors.Is(err, core.ErrInvalid):
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	case err != nil:
		slog.Error("request failed", slog.Any("error", err))
		http.Error(w, "try again", http.StatusInternalServerError)
	default:
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(quote) // Only a client that has gone can fail this.
	}
}
