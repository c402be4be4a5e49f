package webhook_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/webhook"
)

func ExampleNewTransport() {
	partner, err := webhook.NewTransport(webhook.TransportConfig{
		URL:    "https://partner.example/hooks/orders",
		Secret: os.Getenv("PARTNER_WEBHOOK_SECRET"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer partner.Close()

	routes := []core.Route{
		{Name: "partner", Match: core.Type("OrderShipped"), Transport: partner},
	}
	fmt.Println(routes[0].Name) // Give the routes to core.NewWriter and core.NewRelay.
}

func ExampleNewHandler() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "shipments"},
		func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, "INSERT INTO shipment (order_id) VALUES ($1)", e.AggregateID)
			return err
		})
	if err != nil {
		log.Fatal(err)
	}

	handler, err := webhook.NewHandler(consumer, webhook.HandlerConfig{
		Secret:  os.Getenv("SHOP_WEBHOOK_SECRET"),
		Sources: []string{"shop"},
		Tenants: []string{"acme"},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/hooks/shop", handler)
	server := &http.Server{Addr: "127.0.0.1:8080", Handler: mux, ReadTimeout: 30 * time.Second}
	go func() { log.Fatal(server.ListenAndServe()) }()

	if err := consumer.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
