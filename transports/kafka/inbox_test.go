package kafka_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

func TestMain(m *testing.M) {
	testenv.RunRole(inboxtest.Roles(openSource))
	os.Exit(m.Run())
}

// An address is a topic's name, then its brokers.
func openSource(address, group string) (inbox.Source, error) {
	fields := strings.Fields(address)
	return kafka.NewSource(kafka.SourceConfig{
		Brokers: fields[1:], Group: fields[0] + "-" + group, Topics: fields[:1],
		Options: []kgo.Opt{kgo.SessionTimeout(1500 * time.Millisecond), kgo.HeartbeatInterval(100 * time.Millisecond), kgo.FetchMaxWait(200 * time.Millisecond)},
	})
}

func TestSourceKeepsTheInboxsPromises(t *testing.T) {
	t.Parallel()
	brokers := testenv.KafkaBrokers(t)
	inboxtest.Run(t, inboxtest.Broker{
		Open: openSource,
		Create: func(t *testing.T, _ ...string) string {
			return kafkatest.NewTopic(t, brokers, 4).Name + " " + strings.Join(brokers, " ")
		},
		Publish: func(t *testing.T, address string, messages ...inbox.Message) {
			client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic(strings.Fields(address)[0]), kgo.DisableClientMetrics())
			require.NoError(t, err)
			defer client.Close()
			records := make([]*kgo.Record, len(messages))
			for i, m := range messages {
				records[i] = kgo.KeySliceRecord([]byte(m.Key), m.Body)
				for _, h := range m.Headers {
					records[i].Headers = append(records[i].Headers, kgo.RecordHeader{Key: h.Name, Value: []byte(h.Value)})
				}
			}
			require.NoError(t, client.ProduceSync(t.Context(), records...).FirstErr())
		},
	})
}
