package kafka_test

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

func TestRunningSourceGoesOnInATopicMadeAgain(t *testing.T) {
	s := newService(t, 3)
	s.start()
	s.start()
	fill(t, s.topic, "a0", "b0", "c0", "d0")
	testenv.Eventually(t, "the commits", func() bool { return committed(t, s.topic) == 4 })

	s.topic.Recreate(2)
	fill(t, s.topic, "a1", "b1", "c1", "d1", "e1", "f1")
	testenv.Eventually(t, "the new topic's records", func() bool { return len(s.handled()) == 10 })
	assert.Equal(t, []string{"recreated -1:-1..-1"}, s.losses())
}

func TestLateCommitSkipsNothingOfATopicMadeAgain(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	fill(t, topic, "a0", "a1")
	first := read(t, newSource(t, topic), nil)
	seen := first.await(t, 2)
	topic.Recreate(1)
	seen[0].ack()
	seen[1].ack()
	first.stop()

	fill(t, topic, "b0", "b1", "b2")
	assert.Zero(t, read(t, newSource(t, topic), nil).await(t, 1)[0].Receipt.Offset)
}

// logFunc receives each line of a log.
type logFunc func(line string)

func (f logFunc) Write(line []byte) (int, error) { f(string(line)); return len(line), nil }

func TestEachRefusalOfACommitIsLogged(t *testing.T) {
	t.Parallel()
	cluster := newFake(t)
	topic := kafkatest.NewTopic(t, cluster.ListenAddrs(), 1)
	var last atomic.Value
	var calledBack atomic.Bool
	last.Store("")
	source, err := kafka.NewSource(kafka.SourceConfig{
		Brokers: topic.Brokers, Group: "group", Topics: []string{topic.Name},
		Logger: slog.New(slog.NewTextHandler(logFunc(func(line string) { last.Store(line) }), nil)),
		Options: []kgo.Opt{kgo.AutoCommitCallback(func(*kgo.Client, *kmsg.OffsetCommitRequest, *kmsg.OffsetCommitResponse, error) {
			calledBack.Store(true)
		})},
	})
	require.NoError(t, err)
	fill(t, topic, "a0")
	ack := read(t, source, nil).await(t, 1)[0].ack
	// The later fault answers once the earlier one is removed.
	answers := []*kerr.Error{kerr.GroupAuthorizationFailed, kerr.OffsetMetadataTooLarge}
	var refusals []*kfake.FaultHandle
	for _, answer := range answers {
		refusals = append(refusals, cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.OffsetCommit}, Err: answer, Count: -1}))
	}
	ack()

	for i, answer := range answers {
		testenv.Eventually(t, answer.Message+" in the log", func() bool { return strings.Contains(last.Load().(string), answer.Message) })
		refusals[i].Remove()
	}
	assert.True(t, calledBack.Load())
}
