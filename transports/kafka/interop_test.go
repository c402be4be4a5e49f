package kafka_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/IBM/sarama"
	cekafka "github.com/cloudevents/sdk-go/protocol/kafka_sarama/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

const traceParent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"

// publishQuote returns a topic that holds one event with every field set.
func publishQuote(t *testing.T) (*kafkatest.Topic, core.Event) {
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	e := core.Event{
		ID: core.NewID(), Source: "quote-service", Type: "QuoteAccepted", Version: 2,
		Tenant: "acme", AggregateType: "QUOTE", AggregateID: "q1", AggregateVersion: 1 << 40, Key: "acme:q1",
		Payload: []byte(`{"total": 1.50}`), ContentType: "application/json", Headers: map[string]string{"region": "eu"},
		CorrelationID: "request-1", CausationID: "command-1", TraceParent: traceParent, TraceState: "a=1",
		OccurredAt: time.Date(2001, 2, 3, 4, 5, 6, 7000, time.UTC),
	}
	require.NoError(t, publish(t, newProducer(t, topic.Brokers), []*core.Message{{Event: e, Route: "quotes", Topic: topic.Name}})[0])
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
	require.NoError(t, got.Validate())
	require.Equal(t, []string{sent.ID, sent.Source, sent.Type, sent.ContentType}, []string{got.ID(), got.Source(), got.Type(), got.DataContentType()})
	require.Equal(t, sent.OccurredAt, got.Time())
	require.Equal(t, sent.Payload, got.Data())
	require.Subset(t, got.Extensions(), map[string]any{
		"partitionkey": "acme:q1", "eventversion": "2", "tenantid": "acme", "aggregatetype": "QUOTE", "aggregateid": "q1",
		"aggregateversion": "1099511627776", "correlationid": "request-1", "causationid": "command-1", "traceparent": traceParent,
	})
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

func TestEmptyKeyIsNullAndEmptyPayloadIsNot(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	batch := messages(topic.Name, "a1")
	batch[0].Key, batch[0].Payload = "", nil
	require.NoError(t, publish(t, newProducer(t, topic.Brokers), batch)[0])

	record := topic.Records()[0]
	require.Nil(t, record.Key)
	require.Equal(t, []byte{}, record.Value)
}

func TestSaramaPartitioningAgreesWithSarama(t *testing.T) {
	t.Parallel()
	const partitions = 7
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), partitions)
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: topic.Brokers, SaramaPartitioning: true})
	require.NoError(t, err)
	defer producer.Close()
	batch := messages(topic.Name, slices.Repeat([]string{"id"}, 200)...)
	for i, m := range batch {
		m.Key = fmt.Sprint("acme:", i)
	}
	require.NoError(t, errors.Join(publish(t, producer, batch)...))

	records := topic.Records()
	require.Len(t, records, len(batch))
	for _, r := range records {
		want, err := sarama.NewHashPartitioner(topic.Name).Partition(&sarama.ProducerMessage{Key: sarama.ByteEncoder(r.Key)}, partitions)
		require.NoError(t, err)
		require.Equal(t, want, r.Partition, "key %s", r.Key)
	}
}
