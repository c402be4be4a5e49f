package watermill_test

import (
	"context"
	"database/sql"
	"log"
	"os"

	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wmsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/watermill"
)

// kafkaPublisher returns a publisher that keeps Postern's promises.
func kafkaPublisher(brokers []string) (*wmkafka.Publisher, error) {
	config := wmkafka.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	publisher, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{
		Brokers:               brokers,
		Marshaler:             wmkafka.NewWithPartitioningMarshaler(watermill.PartitionKey),
		OverwriteSaramaConfig: config,
	}, nil)
	return publisher, err
}

func Example_kafka() {
	publisher, err := kafkaPublisher([]string{"localhost:9092"})
	if err != nil {
		log.Fatal(err)
	}
	transport, err := watermill.NewTransport(publisher, watermill.TransportConfig{})
	if err != nil {
		log.Fatal(err)
	}
	routes := []core.Route{{Name: "events", Transport: transport}}
	relay, err := core.NewRelay(os.Getenv("DATABASE_URL"), core.RelayConfig{Routes: routes})
	if err != nil {
		log.Fatal(err)
	}
	log.Print(relay.Run(context.Background()))
}

func Example_postgreSQL() {
	var db *sql.DB

	schema := wmsql.DefaultPostgreSQLSchema{GeneratePayloadType: func(string) string { return "BYTEA" }}
	publisher, err := wmsql.NewPublisher(db, wmsql.PublisherConfig{SchemaAdapter: schema}, nil)
	if err != nil {
		log.Fatal(err)
	}
	transport, err := watermill.NewTransport(publisher, watermill.TransportConfig{Concurrency: 4})
	log.Print(transport, err)
}
