package kafka_test

import (
	"context"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/kafka"
)

func ExampleNewTransport() {
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: []string{"localhost:9092"}})
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()

	routes := []core.Route{{Name: "quotes", Topic: "cpq.quote.events.v1", Transport: producer}}
	_ = routes
}

func ExampleNewTransport_secured() {
	producer, err := kafka.NewTransport(kafka.TransportConfig{
		Brokers: []string{"kafka.example.com:9093"},
		Options: []kgo.Opt{
			kgo.DialTLS(),
			kgo.SASL(scram.Auth{User: "relay", Pass: os.Getenv("KAFKA_PASSWORD")}.AsSha512Mechanism()),
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer producer.Close()
}

func ExampleNewSource() {
	consume := func(ctx context.Context, pool *pgxpool.Pool, placeOrder inbox.Handler[pgx.Tx]) error {
		source, err := kafka.NewSource(kafka.SourceConfig{
			Brokers: []string{"localhost:9092"},
			Group:   "order-service",
			Topics:  []string{"cpq.quote.events.v1"},
		})
		if err != nil {
			return err
		}
		consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "order-service"}, placeOrder)
		if err != nil {
			return err
		}
		return consumer.Run(ctx, source)
	}
	_ = consume
}

func Example_relay() {
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: []string{"localhost:9092"}})
	if err != nil {
		log.Print(err)
		return
	}
	defer producer.Close()

	routes := []core.Route{
		{Name: "quotes", Match: core.Aggregate("QUOTE"), Topic: "cpq.quote.events.v1", Transport: producer},
	}
	relay, err := core.NewRelay(os.Getenv("POSTERN_DATABASE_URL"), core.RelayConfig{Routes: routes})
	if err != nil {
		log.Print(err)
		return
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := relay.Run(ctx); err != nil {
		log.Print(err)
	}
}

func Example_tombstone() {
	route := core.Route{Name: "customers", Topic: "customer-state", Reshape: func(m *core.Message) error {
		if m.Type == "CustomerDeleted" {
			m.ContentType, m.Payload = core.Tombstone, nil
		}
		return nil
	}}
	_ = route
}
