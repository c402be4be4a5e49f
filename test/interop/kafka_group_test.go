package interop

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

const heartbeat = 100 * time.Millisecond

// groupMember reads a topic until ctx ends, in the group of the topic's name.
type groupMember func(ctx context.Context, topic *kafkatest.Topic, handle func(key string)) error

type saramaHandler func(key string)

func (saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		h(string(m.Key))
		session.MarkMessage(m, "")
	}
	return nil
}

func saramaMember(strategy sarama.BalanceStrategy) groupMember {
	return func(ctx context.Context, topic *kafkatest.Topic, handle func(string)) error {
		cfg := sarama.NewConfig()
		cfg.Consumer.Offsets.Initial, cfg.Consumer.Group.Heartbeat.Interval = sarama.OffsetOldest, heartbeat
		cfg.Consumer.Group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
		group, err := sarama.NewConsumerGroup(topic.Brokers, topic.Name, cfg)
		if err != nil {
			return err
		}
		for err == nil && ctx.Err() == nil {
			err = group.Consume(ctx, []string{topic.Name}, saramaHandler(handle))
		}
		return errors.Join(err, group.Close())
	}
}

func sourceMember(options ...kgo.Opt) groupMember {
	return func(ctx context.Context, topic *kafkatest.Topic, handle func(string)) error {
		source, err := kafka.NewSource(kafka.SourceConfig{
			Brokers: topic.Brokers, Group: topic.Name, Topics: []string{topic.Name},
			Options: append(options, kgo.HeartbeatInterval(heartbeat), kgo.FetchMaxWait(heartbeat)),
		})
		if err != nil {
			return err
		}
		return source.Consume(ctx, func(_ context.Context, m inbox.Message, ack func()) error {
			handle(m.Key)
			ack()
			return nil
		})
	}
}

func TestSourceReplacesAGroupsMembersOneByOne(t *testing.T) {
	t.Parallel()
	for name, other := range map[string]groupMember{
		"Sarama by range":       saramaMember(sarama.NewBalanceStrategyRange()),
		"Sarama by round robin": saramaMember(sarama.NewBalanceStrategyRoundRobin()),
		"Sarama by sticky":      saramaMember(sarama.NewBalanceStrategySticky()),
		"format 1's balancer":   sourceMember(kgo.Balancers(kgo.CooperativeStickyBalancer())),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 4)
			producer := newProducer(t, kafka.TransportConfig{Brokers: topic.Brokers})
			var handled sync.Map
			var sent, distinct atomic.Int64
			// join returns once the new member has had a share of the records.
			join := func(member groupMember) (leave func()) {
				ctx, cancel := context.WithCancel(t.Context())
				var running sync.WaitGroup
				var shares atomic.Bool
				running.Go(func() {
					assert.NoError(t, member(ctx, topic, func(key string) {
						if _, repeat := handled.LoadOrStore(key, nil); !repeat {
							distinct.Add(1)
						}
						shares.Store(true)
					}))
				})
				t.Cleanup(running.Wait)
				testenv.Eventually(t, "the member's first record", func() bool {
					e := core.Event{ID: "id", Source: "test", Type: "Tested", Key: fmt.Sprint(sent.Add(1))}
					require.NoError(t, producer.Publish(t.Context(), []*core.Message{{Event: e, Topic: topic.Name}})[0])
					return shares.Load()
				})
				return func() { cancel(); running.Wait() }
			}

			leave := join(other)
			join(sourceMember())
			leave()
			join(sourceMember())
			join(other) // A rollback.
			testenv.Eventually(t, "every record", func() bool { return distinct.Load() == sent.Load() })
		})
	}
}
