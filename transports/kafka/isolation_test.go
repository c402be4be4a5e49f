package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// partitionOf is where a key goes, of three partitions.
func partitionOf(key string) int {
	return kgo.StickyKeyPartitioner(nil).ForTopic("").Partition(&kgo.Record{Key: []byte(key)}, 3)
}

// twoBrokers has the topic "good", and "bad", whose last partition is alone on broker 1.
func twoBrokers(t *testing.T) *kfake.Cluster {
	cluster := newFake(t, kfake.NumBrokers(2), kfake.SeedTopics(3, "good", "bad"))
	for n := range int32(3) {
		require.NoError(t, cluster.MoveTopicPartition("good", n, 0))
		require.NoError(t, cluster.MoveTopicPartition("bad", n, n/2))
	}
	return cluster
}

func refusing(answer *kerr.Error, request kmsg.Key, partitions ...int32) func(*testing.T, *kfake.Cluster) func() {
	return func(_ *testing.T, c *kfake.Cluster) func() {
		return c.Fault(kfake.Fault{Keys: []kmsg.Key{request}, Topic: "bad", Partitions: partitions, Err: answer, Count: -1}).Remove
	}
}

func silenceBroker(t *testing.T, c *kfake.Cluster) (mend func()) {
	ctx, cancel := context.WithCancel(t.Context())
	c.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if c.CurrentNode() != 1 || ctx.Err() != nil {
			return nil, nil, false //nolint:nilerr // The broker answers as usual.
		}
		c.KeepControl()
		c.SleepControl(func() { <-ctx.Done() })
		return nil, errors.New("restarted"), true
	})
	return cancel
}

// faults each break the topic "bad", or its last partition.
var faults = map[string]struct {
	wholeTopic bool
	begin      func(*testing.T, *kfake.Cluster) (mend func())
}{
	"forbidden topic":      {true, refusing(kerr.TopicAuthorizationFailed, kmsg.Produce)},
	"hidden topic":         {true, refusing(kerr.TopicAuthorizationFailed, kmsg.Metadata)},
	"wrong clock":          {true, refusing(kerr.InvalidTimestamp, kmsg.Produce)},
	"leaderless partition": {false, refusing(kerr.LeaderNotAvailable, kmsg.Produce, 2)},
	"too few replicas":     {false, refusing(kerr.NotEnoughReplicas, kmsg.Produce, 2)},
	"silent broker":        {false, silenceBroker},
	"missing topic": {true, func(t *testing.T, c *kfake.Cluster) func() {
		require.NoError(t, c.DeleteTopic("bad"))
		return func() { require.NoError(t, c.CreateTopic("bad", 3, nil)) }
	}},
}

func TestBrokenTopicOrPartitionHoldsOnlyItsEvents(t *testing.T) {
	t.Parallel()
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, cluster := outboxtest.New(t), twoBrokers(t)
			producer := newProducer(t, cluster.ListenAddrs()[:1])
			routes := []core.Route{{Name: "events", Transport: producer, Timeout: time.Hour, Retry: core.RetryPolicy{MaxAttempts: 1}}}
			routes[0].Reshape = func(m *core.Message) error { m.Topic = m.Type; return nil }
			mend := fault.begin(t, cluster)
			o.StartRelay(core.RelayConfig{Routes: routes})

			var all, healthy int
			for range 10 {
				events := make([]core.Event, 60)
				for i := range events {
					e := core.Event{Type: []string{"good", "bad"}[i%2], Key: fmt.Sprint(all)}
					if e.Type == "good" || !fault.wholeTopic && partitionOf(e.Key) != 2 {
						healthy++
					}
					events[i], all = e, all+1
				}
				o.Enqueue(routes, events...)
				testenv.Eventually(t, "the healthy events", func() bool { return countStatus(t, o, "PUBLISHED") == healthy })
			}
			mend()
			testenv.Eventually(t, "the rest", func() bool { return countStatus(t, o, "PUBLISHED") == all })
		})
	}
}

func TestKnownTroubleIsNotTriedBesideHealthyMessages(t *testing.T) {
	t.Parallel()
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cluster := twoBrokers(t)
			producer, mend := newProducer(t, cluster.ListenAddrs()[:1]), fault.begin(t, cluster)
			batch := slices.Concat(messages("good", "a1"), messages("bad", "b1"))
			for n := 0; partitionOf(batch[1].Key) != 2; n++ {
				batch[1].Key = fmt.Sprint(n)
			}
			first := publish(t, producer, batch)
			require.NoError(t, first[0])
			require.Equal(t, core.KindUnavailable, core.Classify(first[1]).Kind)

			mend()
			require.Equal(t, first, publish(t, producer, batch))
			if !fault.wholeTopic {
				keyless := messages("bad", "c1")
				keyless[0].Key, keyless[0].Payload = "", noise(70_000) // Each goes to a partition chosen anew.
				for range 20 {
					require.NoError(t, publish(t, producer, keyless)[0])
				}
				require.Zero(t, cluster.PartitionInfo("bad", 2).HighWatermark)
			}
			require.NoError(t, publish(t, producer, batch[1:])[0])
			require.NoError(t, errors.Join(publish(t, producer, batch)...))
		})
	}
}

func TestRefusedClockIsAnOutage(t *testing.T) {
	t.Parallel()
	o, cluster := outboxtest.New(t), newFake(t, kfake.SeedTopics(1, "events"))
	routes := []core.Route{{Name: "events", Topic: "events", Transport: newProducer(t, cluster.ListenAddrs()), Retry: core.RetryPolicy{MaxAttempts: 1}}}
	var refused atomic.Int64
	fault := cluster.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.InvalidTimestamp, Count: -1,
		When: func(kmsg.Request) bool { return refused.Add(1) > 0 }})
	o.Enqueue(routes, slices.Repeat([]core.Event{{Type: "Tested", Unordered: true}}, 20)...)
	o.StartRelay(core.RelayConfig{Routes: routes})

	testenv.Eventually(t, "some probes", func() bool { return refused.Load() > 3 })
	fault.Remove()
	testenv.Eventually(t, "every event", func() bool { return countStatus(t, o, "PUBLISHED") == 20 })
}

func TestRelayGoesOnInATopicMadeAgain(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 4)
	o, routes := outboxtest.New(t), routeTo(t, topic)
	routes[0].Retry.MaxAttempts = 1
	events := []core.Event{{Type: "Tested", Key: "a"}, {Type: "Tested", Key: "b"}, {Type: "Tested", Key: "c"}, {Type: "Tested", Unordered: true}}
	o.StartRelay(core.RelayConfig{Routes: routes})
	o.Enqueue(routes, events...)
	testenv.Eventually(t, "the first events", func() bool { return countStatus(t, o, "PUBLISHED") == 4 })

	topic.Recreate(2)
	ids := o.Enqueue(routes, events...)
	testenv.Eventually(t, "the later events", func() bool { return countStatus(t, o, "PUBLISHED") == 8 })
	assert.ElementsMatch(t, ids, kafkatest.IDs(topic.Records()))
}
