package rabbitmq_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/rabbitmq"
)

func ExampleNewTransport() {
	transport, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{URL: os.Getenv("AMQP_URL")})
	if err != nil {
		log.Fatal(err)
	}
	defer transport.Close()

	routes := []core.Route{
		{Name: "orders", Match: core.Aggregate("ORDER"), Topic: "orders", Transport: transport},
	}
	fmt.Println(routes[0].Name) // Give the routes to core.NewWriter and core.NewRelay.
}

func ExampleAddress() {
	transport, err := rabbitmq.NewTransport(rabbitmq.TransportConfig{
		URL: os.Getenv("AMQP_URL"),
		Address: func(m *core.Message) (exchange, routingKey string) {
			return m.Topic, m.Tenant + "." + m.Type
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer transport.Close()
}

func ExampleNewSource() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "billing"},
		func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			_, err := tx.Exec(ctx, "INSERT INTO invoice (order_id) VALUES ($1)", e.AggregateID)
			return err
		})
	if err != nil {
		log.Fatal(err)
	}

	topology := rabbitmq.Topology{
		Exchanges: []rabbitmq.Exchange{{Name: "orders"}},
		Queues: []rabbitmq.Queue{
			{Name: "billing", Bindings: []rabbitmq.Binding{{Exchange: "orders", Key: "OrderPlaced"}}},
		},
	}

	source, err := rabbitmq.NewSource(rabbitmq.SourceConfig{
		URL: os.Getenv("AMQP_URL"), Queue: "billing", Topology: topology,
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := consumer.Run(ctx, source); err != nil {
		log.Fatal(err)
	}
}
