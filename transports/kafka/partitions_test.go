package kafka_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

// spread sends each of 400 keys once per round, in four calls side by side, so
// that a key meets several of the route's clients.
func spread(t *testing.T, producer *kafka.Transport, topic string, rounds int) {
	for round := range rounds {
		var calls errgroup.Group
		for call := range 4 {
			batch := make([]*core.Message, 100)
			for i := range batch {
				batch[i] = messages(topic, "id")[0]
				batch[i].Key = fmt.Sprint((call+round)%4, "-", i)
			}
			calls.Go(func() error { return errors.Join(producer.Publish(t.Context(), batch)...) })
		}
		require.NoError(t, calls.Wait())
	}
}

// placesOf counts the keys that are in several partitions, and the partitions in use.
func placesOf(topic *kafkatest.Topic) (split, used int) {
	places, all := map[string]map[int32]bool{}, map[int32]bool{}
	for _, r := range topic.Records() {
		if key := string(r.Key); key != "w" {
			if places[key] == nil {
				places[key] = map[int32]bool{}
			}
			places[key][r.Partition], all[r.Partition] = true, true
		}
	}
	for _, partitions := range places {
		split += min(len(partitions)-1, 1)
	}
	return split, len(all)
}

// pause outlasts the rest after which a route looks at its topics again.
func pause() { time.Sleep(300 * time.Millisecond) }

func TestGrownTopicSplitsNoKey(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 2)
	producer := newProducer(t, topic.Brokers)
	require.NoError(t, publish(t, producer, messages(topic.Name, "warm"))[0])
	topic.Grow(6)
	pause()

	spread(t, producer, topic.Name, 8)
	split, used := placesOf(topic)
	assert.Zero(t, split)
	assert.Equal(t, 6, used)
}

func TestTopicThatGrowsUnderLoadHasOneCountAtATime(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 2)
	producer := newProducer(t, topic.Brokers)
	require.NoError(t, publish(t, producer, messages(topic.Name, "warm"))[0])
	grown := make(chan struct{})
	go func() { defer close(grown); topic.Grow(6) }()
	for growing := true; growing; {
		select {
		case <-grown:
			growing = false
		default:
			require.NoError(t, publish(t, producer, messages(topic.Name, "warm"))[0])
		}
	}
	for round := range 8 {
		if round == 4 {
			pause()
		}
		spread(t, producer, topic.Name, 1)
	}

	// A key that has left its first partition never returns to it.
	spans := map[string]map[int32][2]time.Time{}
	for _, r := range topic.Records() {
		key := string(r.Key)
		if spans[key] == nil {
			spans[key] = map[int32][2]time.Time{}
		}
		span, seen := spans[key][r.Partition]
		if !seen {
			span[0] = r.Timestamp
		}
		spans[key][r.Partition] = [2]time.Time{span[0], r.Timestamp}
	}
	for key, places := range spans {
		for p, a := range places {
			for q, b := range places {
				require.False(t, p != q && a[0].Before(b[1]) && b[0].Before(a[1]), "key %s alternates between partitions", key)
			}
		}
	}
}

func TestTopicMadeAgainMayHaveFewerPartitions(t *testing.T) {
	t.Parallel()
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 6)
	producer := newProducer(t, topic.Brokers)
	spread(t, producer, topic.Name, 1)
	topic.Recreate(2)
	pause()

	spread(t, producer, topic.Name, 4)
	split, used := placesOf(topic)
	assert.Zero(t, split)
	assert.Equal(t, 2, used)
}
