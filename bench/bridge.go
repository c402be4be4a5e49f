package main

import (
	"github.com/IBM/sarama"
	wmkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/transports/watermill"
)

// Postern's relay, through its Watermill transport, and Watermill's forwarder
// drain into the same watermill-kafka publisher on a real broker, with the same
// keys and metadata, acknowledged by all replicas. Each makes one call per
// message, so on a single key both wait out every round trip.
func init() {
	for name, shape := range map[string]struct {
		backlog
		postern, watermill int
	}{
		"":         {backlog{}, 30_000, 3000},
		"/50-keys": {backlog{keys: 50}, 30_000, 3000},
		"/1-key":   {backlog{keys: 1}, 4000, 3000},
		"/100kB":   {backlog{payload: 100_000}, 1500, 600},
	} {
		register(scenario{
			name: "drain-watermill-bridge" + name, servers: []string{"kafka"}, targets: unlessOneKey(shape.backlog, target{atLeast: 2}),
			systems: systems{
				postern: func(r *run) {
					c := warmKafka(r)
					transport, err := watermill.NewTransport(bridgePublisher(c), watermill.TransportConfig{})
					r.must(err)
					r.drainPostern(shape.of(shape.postern), transport)
					c.expectCount(r.size(shape.postern))
				},
				"watermill": func(r *run) {
					c := warmKafka(r)
					r.drainWatermill(shape.of(shape.watermill), bridgePublisher(c))
					c.expectCount(r.size(shape.watermill))
				},
			},
		})
	}
}

func bridgePublisher(c *cluster) message.Publisher {
	config := wmkafka.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	publisher, err := wmkafka.NewPublisher(wmkafka.PublisherConfig{
		Brokers: c.brokers, OverwriteSaramaConfig: config,
		Marshaler: wmkafka.NewWithPartitioningMarshaler(func(_ string, m *message.Message) (string, error) {
			return m.Metadata["ce_partitionkey"], nil
		}),
	}, nil)
	c.r.must(err)
	c.r.Cleanup(func() { _ = publisher.Close() })
	return publisher
}
