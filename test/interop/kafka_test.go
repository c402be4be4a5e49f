package interop

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

func newProducer(t *testing.T, cfg kafka.TransportConfig) *kafka.Transport {
	producer, err := kafka.NewTransport(cfg)
	require.NoError(t, err)
	t.Cleanup(func() { producer.Close() })
	return producer
}

// publishQuote returns a topic that holds one quote.
func publishQuote(t *testing.T) (*kafkatest.Topic, core.Event) {
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	e := quote()
	require.NoError(t, newProducer(t, kafka.TransportConfig{Brokers: topic.Brokers}).Publish(t.Context(), []*core.Message{{Event: e, Route: "quotes", Topic: topic.Name}})[0])
	return topic, e
}

func TestCloudEventsSDKReadsOurRecords(t *testing.T) {
	t.Parallel()
	topic, sent := publishQuote(t)
	consumer, err := sarama.NewConsumer(topic.Brokers, nil)
	require.NoError(t, err)
	defer consumer.Close()
	partition, err := consumer.ConsumePartition(topic.Name, 0, sarama.OffsetOldest)
	require.NoError(t, err)
	defer partition.Close()

	got, err := binding.ToEvent(t.Context(), cekafka.NewMessageFromConsumerMessage(<-partition.Messages()))
	require.NoError(t, err)
	requireQuote(t, sent, got)
}

func TestKcatReadsOurRecords(t *testing.T) {
	t.Parallel()
	topic, sent := publishQuote(t)
	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, "kcat"), "-C", "-J", "-q", "-c", "1", "-b", topic.Brokers[0], "-t", topic.Name).Output()
	require.NoError(t, err)
	var got struct {
		Key, Payload string
		Headers      []string
	}
	require.NoError(t, json.Unmarshal(out, &got))

	require.Equal(t, sent.Key, got.Key)
	require.Equal(t, string(sent.Payload), got.Payload)
	require.Subset(t, slices.Collect(slices.Chunk(got.Headers, 2)), [][]string{
		{"ce_specversion", "1.0"}, {"ce_id", sent.ID}, {"_watermill_message_uuid", sent.ID}, {"content-type", "application/json"},
		{"ce_traceparent", traceParent}, {"traceparent", traceParent}, {"tracestate", "a=1"}, {"region", "eu"},
	})
}

func TestSaramaPartitioningAgreesWithSarama(t *testing.T) {
	t.Parallel()
	const partitions = 7
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), partitions)
	producer := newProducer(t, kafka.TransportConfig{Brokers: topic.Brokers, SaramaPartitioning: true})
	batch := make([]*core.Message, 200)
	for i := range batch {
		batch[i] = &core.Message{Route: "quotes", Topic: topic.Name, Event: core.Event{ID: "id", Source: "test", Type: "Tested", Key: fmt.Sprint("acme:", i)}}
	}
	require.NoError(t, errors.Join(producer.Publish(t.Context(), batch)...))

	records := topic.Records()
	require.Len(t, records, len(batch))
	for _, r := range records {
		want, err := sarama.NewHashPartitioner(topic.Name).Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(r.Key)}, partitions)
		require.NoError(t, err)
		require.Equal(t, want, r.Partition, "key %s", r.Key)
	}
}
