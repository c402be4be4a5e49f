package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
)

func main() {
	url := os.Getenv("POSTERN_DATABASE_URL")
	ctx, stop := context.WithCancel(context.Background())
	// A transport is one method. Kafka's, RabbitMQ's and others are ready-made.
	printer := core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
		for _, m := range batch {
			fmt.Printf("delivered %s %s\n", m.Type, m.Payload)
		}
		stop()
		return make([]error, len(batch))
	})
	routes := []core.Route{{Name: "quotes", Transport: printer}}

	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: routes})
	check(err)
	conn, err := pgx.Connect(ctx, url)
	check(err)
	check(core.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		// Change your own rows in tx. The event commits with them, or not at all.
		return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{
			Type: "QuoteAccepted", AggregateID: "Q-1", Payload: []byte(`{"total":120}`),
		})
	}))

	relay, err := core.NewRelay(url, core.RelayConfig{Routes: routes})
	check(err)
	check(relay.Run(ctx))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
