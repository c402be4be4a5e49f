package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/transports/kafka"
)

// newSource returns a member of the group that is named after the topic.
func newSource(t testing.TB, topic *kafkatest.Topic, options ...kgo.Opt) *kafka.Source {
	return newSourceOf(t, topic, []string{topic.Name}, options...)
}

// newSourceOf reads topics, in the group that is named after topic.
func newSourceOf(t testing.TB, topic *kafkatest.Topic, topics []string, options ...kgo.Opt) *kafka.Source {
	source, err := kafka.NewSource(kafka.SourceConfig{
		Brokers: topic.Brokers, Group: topic.Name, Topics: topics, Logger: testenv.Logger(t),
		Options: append(options, kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(200*time.Millisecond)),
	})
	require.NoError(t, err)
	return source
}

type delivery struct {
	inbox.Message
	ctx context.Context
	ack func()
}

// reader takes deliveries, and leaves it to the test to acknowledge them.
type reader struct {
	stop func()

	mu   sync.Mutex
	seen []delivery
}

// read runs a source. With then set, each delivery goes on to it.
func read(t *testing.T, source *kafka.Source, then func(delivery) error) *reader {
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	r := &reader{stop: sync.OnceFunc(func() { cancel(); assert.NoError(t, <-done) })}
	t.Cleanup(r.stop)
	go func() {
		done <- source.Consume(ctx, func(ctx context.Context, m inbox.Message, ack func()) error {
			r.mu.Lock()
			r.seen = append(r.seen, delivery{m, ctx, ack})
			r.mu.Unlock()
			if then == nil {
				return nil
			}
			return then(delivery{m, ctx, ack})
		})
	}()
	return r
}

func (r *reader) await(t *testing.T, n int) (seen []delivery) {
	testenv.Eventually(t, fmt.Sprint(n, " deliveries"), func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		seen = slices.Clone(r.seen)
		return len(seen) >= n
	})
	return seen
}

// committed returns the sum of the group's committed offsets.
func committed(t *testing.T, topic *kafkatest.Topic) (sum int) {
	offsets, err := topic.Admin.FetchOffsets(t.Context(), topic.Name)
	require.NoError(t, err)
	for _, offset := range offsets[topic.Name] {
		sum += int(max(offset.At, 0))
	}
	return sum
}

func fill(t *testing.T, topic *kafkatest.Topic, ids ...string) {
	require.NoError(t, errors.Join(publish(t, newProducer(t, topic.Brokers), messages(topic.Name, ids...))...))
}

func TestSourceCommitsOnlyTheFinishedPrefix(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	fill(t, topic, "a0", "b1", "c2", "d3", "e4")

	first := read(t, newSource(t, topic), nil)
	seen := first.await(t, 5)
	for _, i := range []int{4, 0, 3} {
		seen[i].ack()
	}
	testenv.Eventually(t, "a commit while running", func() bool { return committed(t, topic) == 1 })
	seen[1].ack()
	first.stop()
	require.Equal(t, 2, committed(t, topic))

	again := read(t, newSource(t, topic), nil).await(t, 3)[0]
	require.Equal(t, inbox.Receipt{System: "kafka", Topic: topic.Name, Offset: 2, HasOffset: true}, again.Receipt)
	event, err := inbox.Decode(again.Message)
	require.NoError(t, err)
	require.Equal(t, "c2", event.ID)
	require.Equal(t, "c", again.Key)
}

func TestRebalanceWaitsForNoHandlerAndLosesNothing(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 2)
	ids := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	fill(t, topic, ids...)

	// The first member blocks, as in a database outage.
	stuck := read(t, newSource(t, topic), func(d delivery) error { <-d.ctx.Done(); return d.ctx.Err() })
	stuck.await(t, 1)
	second := read(t, newSource(t, topic), func(d delivery) error { d.ack(); return nil })
	second.await(t, 1)
	stuck.stop()

	var keys []string
	for _, d := range second.await(t, len(ids)) {
		keys = append(keys, d.Key)
	}
	require.ElementsMatch(t, ids, keys)
	second.stop()
	require.Equal(t, len(ids), committed(t, topic))
}

func TestRevokedPartitionEndsItsDeliveries(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 2)
	fill(t, topic, "a", "b", "c", "d", "e", "f", "g", "h")
	seen := read(t, newSource(t, topic), nil).await(t, 8)

	moved := read(t, newSource(t, topic), nil).await(t, 1)[0].Receipt
	require.Zero(t, moved.Offset)
	for _, d := range seen {
		require.Equal(t, d.Receipt.Partition == moved.Partition, d.ctx.Err() != nil)
	}
}

func TestSourceSkipsAbortedTransactions(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	client, err := kgo.NewClient(kgo.SeedBrokers(topic.Brokers...), kgo.DefaultProduceTopic(topic.Name), kgo.TransactionalID(topic.Name))
	require.NoError(t, err)
	defer client.Close()
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		require.NoError(t, client.BeginTransaction())
		require.NoError(t, client.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint("committed: ", end))).FirstErr())
		require.NoError(t, client.EndTransaction(t.Context(), end))
	}
	require.Equal(t, "committed: true", string(read(t, newSource(t, topic), nil).await(t, 1)[0].Body))
}

func TestSourceStopsWhileTheBrokerIsSilent(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	fill(t, topic, "a")
	network := proxy.Start(t, topic.Brokers[0])
	// Left to franz-go, the stop would wait out these timeouts.
	r := read(t, newSource(t, topic, through(network), kgo.RequestTimeoutOverhead(10*time.Minute)), nil)
	seen := r.await(t, 1)
	network.BlackHole()
	seen[0].ack()

	stopped := make(chan struct{})
	go func() { r.stop(); close(stopped) }()
	select {
	case <-stopped:
	case <-time.After(testenv.Patience):
		network.Restore()
		t.Fatal("Consume did not return")
	}
}

func TestUnsafeSourceConfigIsRefused(t *testing.T) {
	t.Parallel()
	brokers := newFake(t).ListenAddrs()
	with := func(options ...kgo.Opt) kafka.SourceConfig {
		return kafka.SourceConfig{Brokers: brokers, Group: "group", Topics: []string{"events"}, Options: options}
	}
	for want, cfg := range map[string]kafka.SourceConfig{
		"Brokers is empty":   {Group: "group", Topics: []string{"events"}},
		"Group is empty":     {Brokers: brokers, Topics: []string{"events"}},
		"Topics is empty":    {Brokers: brokers, Group: "group"},
		"Topics[1] is empty": {Brokers: brokers, Group: "group", Topics: []string{"events", " "}},
		"greedy":             with(kgo.GreedyAutoCommit()),
		"disable":            with(kgo.DisableAutoCommit()),
		"Group and Topics":   with(kgo.ConsumerGroup("other")),
		"ReadUncommitted":    with(kgo.FetchIsolationLevel(kgo.ReadUncommitted())),
		"KeepControlRecords": with(kgo.KeepControlRecords()),
		"skips records":      with(kgo.ConsumeResetOffset(kgo.NewOffset().AtEnd())),
	} {
		_, err := kafka.NewSource(cfg)
		assert.ErrorContains(t, err, want)
	}
	_, err := kafka.NewSource(with(kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()), kgo.ConsumeRegex()))
	require.NoError(t, err)
}
