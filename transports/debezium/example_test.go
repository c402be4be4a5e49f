package debezium_test

import (
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/debezium"
	"github.com/postern/postern/transports/kafka"
)

func ExampleNewTransport() {
	databaseURL := os.Getenv("POSTERN_DATABASE_URL")
	cdc, err := debezium.NewTransport(databaseURL, debezium.TransportConfig{
		Kafka: kafka.TransportConfig{Brokers: []string{"localhost:9092"}},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer cdc.Close()

	routes := []core.Route{cdc.Route(core.Route{Name: "quotes", Topic: "cpq.quote.events.v1"})}
	_ = routes
}

func ExampleAdmin_Start() {
	handOver := func(ctx context.Context, admin *debezium.Admin) error {
		if _, err := admin.Start(ctx, debezium.Change{Route: "quotes", Actor: "deploy", Reason: "move to Kafka Connect"}); err != nil {
			return err
		}
		connector, err := admin.Connector(ctx, "quotes", map[string]string{"database.user": "connector"})
		if err != nil {
			return err
		}
		return json.NewEncoder(os.Stdout).Encode(connector)
	}
	_ = handOver
}
