package kafka_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestNothingPassesARefusedRecordOfItsKey(t *testing.T) {
	t.Parallel()
	for name, size := range map[string]int{"refused by the client": 2_000_000, "refused by the broker": 20_000} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, "max.message.bytes", "10000")
			batch := messages(topic.Name, "a1", "b1", "a2", "b2", "a3", "b3", "a4")
			batch[2].Payload = noise(size)

			outcomes := publish(t, newProducer(t, topic.Brokers), batch)

			require.Equal(t, []string{"", "", "kafka_message_too_large", "", "kafka_held", "", "kafka_held"}, codes(outcomes))
			require.Equal(t, core.KindPermanent, core.Classify(outcomes[2]).Kind)
			require.Equal(t, []string{"a1", "b1", "b2", "b3"}, kafkatest.IDs(topic.Records()))
		})
	}
}

// The reason why the producer does more than call franz-go.
func TestBareClientLetsARecordPassARefusedOne(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(topic.Brokers...), kgo.DefaultProduceTopic(topic.Name))
	require.NoError(t, err)
	defer client.Close()

	results := client.ProduceSync(t.Context(), kgo.KeySliceRecord([]byte("a"), noise(2_000_000)), kgo.KeyStringRecord("a", "second"))

	require.ErrorIs(t, results.FirstErr(), kerr.MessageTooLarge)
	require.Equal(t, 1, topic.Len())
}

func TestKeylessMessagesHoldNothing(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, "max.message.bytes", "10000")
	batch := messages(topic.Name, "a1", "a2", "a3")
	for _, m := range batch {
		m.Key = ""
	}
	batch[1].Payload = noise(20_000)
	require.Equal(t, []string{"", "kafka_message_too_large", ""}, codes(publish(t, newProducer(t, topic.Brokers), batch)))
}

func TestBatchOverTheTopicLimitIsSplit(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, "max.message.bytes", "5000")
	var ids []string
	for i := range 40 {
		ids = append(ids, fmt.Sprint("a", i))
	}
	batch := messages(topic.Name, ids...)
	for _, m := range batch {
		m.Payload = noise(1000)
	}
	require.NoError(t, errors.Join(publish(t, newProducer(t, topic.Brokers), batch)...))
	require.Equal(t, ids, kafkatest.IDs(topic.Records()))
}

func TestKeyKeepsItsOrderAcrossTopics(t *testing.T) {
	t.Parallel()
	brokers := testenv.KafkaBrokers(t)
	strict, lax := kafkatest.NewTopic(t, brokers, 1, "max.message.bytes", "10000"), kafkatest.NewTopic(t, brokers, 1)
	batch := messages(lax.Name, "a1", "a2", "b1", "a3", "b2")
	batch[1].Topic, batch[1].Payload = strict.Name, noise(20_000)

	require.Equal(t, []string{"", "kafka_message_too_large", "", "kafka_held", ""}, codes(publish(t, newProducer(t, brokers), batch)))
	require.Equal(t, []string{"a1", "b1", "b2"}, kafkatest.IDs(lax.Records()))
}

// The test plays the relay: it resends what failed, and drops what is refused for
// good. Each key's records must first appear in order, whatever the broker does.
func TestOrderHoldsUnderRandomRefusals(t *testing.T) {
	t.Parallel()
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random, brokerRandom := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
			cluster := newFake(t, kfake.NumBrokers(2))
			topic := kafkatest.NewTopic(t, cluster.ListenAddrs(), 3, "max.message.bytes", "6000")
			producer := newProducer(t, topic.Brokers, kgo.ProducerBatchMaxBytes(12_000), kgo.RecordRetries(0))
			for answer, odds := range map[*kerr.Error]int{kerr.UnknownServerError: 5, kerr.CorruptMessage: 10, kerr.TopicAuthorizationFailed: 40} {
				cluster.Fault(kfake.Fault{
					Keys: []kmsg.Key{kmsg.Produce}, Err: answer, Count: -1,
					When: func(kmsg.Request) bool { return brokerRandom.IntN(odds) == 0 },
				})
			}

			var pending []*core.Message
			want := map[string][]string{}
			for i := range 400 {
				m := messages(topic.Name, string(rune('a'+random.IntN(5)))+strconv.Itoa(i))[0]
				if m.Payload = noise(random.IntN(500)); random.IntN(40) == 0 {
					m.Payload = noise(7000 + random.IntN(10_000))
				} else {
					want[m.Key] = append(want[m.Key], m.ID)
				}
				pending = append(pending, m)
			}

			for calls := 0; len(pending) > 0; calls++ {
				require.Less(t, calls, 2000)
				batch := pending[:min(len(pending), 1+random.IntN(80))]
				var again []*core.Message
				failed := map[string]bool{}
				for i, err := range publish(t, producer, batch) {
					m := batch[i]
					require.False(t, err == nil && failed[m.Key], "%s was acknowledged after a failure of its key", m.ID)
					failed[m.Key] = err != nil
					if err != nil && core.Classify(err).Kind != core.KindPermanent {
						again = append(again, m)
					}
				}
				pending = append(again, pending[len(batch):]...)
			}

			got := map[string][]string{}
			for _, id := range kafkatest.IDs(topic.Records()) {
				if !slices.Contains(got[id[:1]], id) {
					got[id[:1]] = append(got[id[:1]], id)
				}
			}
			require.Equal(t, want, got)
		})
	}
}
