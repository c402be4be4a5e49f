package main

import (
	"context"
	"log"
	"net/http"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/service"
)

func main() {
	ctx, url := context.Background(), os.Getenv("POSTERN_DATABASE_URL")
	pool := must(pgxpool.New(ctx, url))
	routes := []core.Route{{Name: "quotes", Transport: inbox.Local("orders")}} // or Kafka, RabbitMQ, ...
	outbox := must(core.NewWriter(core.WriterConfig{Source: "shop", Routes: routes}))
	relay := must(core.NewRelay(url, core.RelayConfig{Routes: routes}))
	orders := must(inbox.New(inbox.Pgx(pool), inbox.Config{Name: "orders"}, func(_ context.Context, _ pgx.Tx, e core.Event) error {
		log.Printf("ordering %q", e.AggregateID) // What you write in the transaction happens once.
		return nil
	}))
	http.HandleFunc("POST /quotes/{id}/accept", func(w http.ResponseWriter, r *http.Request) {
		if core.BeginFunc(r.Context(), pool, func(tx pgx.Tx) error {
			// Change your own rows in tx. The event commits with them, or not at all.
			return outbox.Enqueue(r.Context(), core.Pgx(tx), core.Event{Type: "QuoteAccepted", AggregateID: r.PathValue("id")})
		}) != nil {
			http.Error(w, "not accepted", http.StatusInternalServerError)
		}
	})
	must(0, service.Run(ctx, service.Config{
		Listen: "localhost:8080", Handler: http.DefaultServeMux, Relays: []*core.Relay{relay}, Consumers: service.Consumers{orders: nil},
	}))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
