package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postern/postern/inbox"
)

// offsets holds an offset for each partition of each topic.
type offsets = map[string]map[int32]kgo.Offset

// onOffsets begins an assignment for each partition that the member has been
// given. One without a commit gets one first, so that whoever has it next starts
// at the same place, even if it delivers nothing meanwhile.
func (m *member) onOffsets(ctx context.Context, fetched offsets) (offsets, error) {
	<-m.connected
	if len(fetched) == 0 {
		return fetched, nil
	}
	var cluster kadm.Metadata
	err := m.retry(ctx, "find the starting offsets", func() (err error) {
		if cluster, err = m.admin.Metadata(ctx, slices.Collect(maps.Keys(fetched))...); err != nil {
			return err
		}
		m.cluster.Store(&cluster.Cluster)
		if !m.topics.adopt(cluster.Topics) {
			m.end(errRecreated)
			return errRecreated
		}
		commits, err := m.commits(ctx)
		if err != nil {
			return err
		}
		for topic, partitions := range fetched {
			if err := m.commitStart(ctx, cluster.Topics[topic], commits[topic], partitions); err != nil {
				return fmt.Errorf("topic %q: %w", topic, err)
			}
		}
		return nil
	})
	if err == nil && m.config.adjust != nil {
		fetched, err = m.config.adjust(ctx, fetched)
	}
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for topic, partitions := range fetched {
		var topicID string
		if detail := cluster.Topics[topic]; detail.Err == nil {
			topicID = detail.ID.String()
		}
		for number, offset := range partitions {
			m.assign(partition{topic, number}, topicID, max(offset.EpochOffset().Offset, 0))
		}
	}
	return fetched, nil
}

// commitStart commits a place for each of the partitions that has none, and
// writes it into partitions.
func (m *member) commitStart(ctx context.Context, topic kadm.TopicDetail, committed map[int32]kadm.OffsetResponse, partitions map[int32]kgo.Offset) error {
	var missing []int32
	for number, offset := range partitions {
		if _, valid := committed[number]; !valid && offset.EpochOffset().Offset >= 0 {
			partitions[number] = kgo.NewOffset().AtStart() // Its commit is for an earlier topic.
		}
		if partitions[number].EpochOffset().Offset < 0 {
			missing = append(missing, number)
		}
	}
	// A topic that has been deleted must not keep the member from its others.
	if len(missing) == 0 || m.config.needsCommit() || errors.Is(topic.Err, kerr.UnknownTopicOrPartition) {
		return nil
	}
	starts, err := m.starts(ctx, topic, committed)
	if err != nil {
		return err
	}
	commits := map[int32]kgo.EpochOffset{}
	for number, offset := range starts {
		// Without bookmarks, only its commit shows that a partition is not a later addition.
		if _, own := partitions[number]; slices.Contains(missing, number) || m.custody == nil && !own {
			commits[number] = kgo.EpochOffset{Epoch: -1, Offset: offset}
		}
	}
	if err := m.commit(ctx, topic.Topic, commits); err != nil {
		return err
	}
	for _, number := range missing {
		offset, ok := starts[number]
		if !ok {
			return fmt.Errorf("partition %d is not listed yet", number)
		}
		partitions[number] = kgo.NewOffset().At(offset)
	}
	return nil
}

// starts returns where the group starts in each of a topic's partitions.
func (m *member) starts(ctx context.Context, topic kadm.TopicDetail, committed map[int32]kadm.OffsetResponse) (map[int32]int64, error) {
	if topic.Err != nil {
		return nil, topic.Err
	}
	oldest, err := listed(m.admin.ListStartOffsets(ctx, topic.Topic))
	if err != nil {
		return nil, err
	}
	starts := maps.Clone(oldest)
	// The configured start is for a group that has never read the topic.
	if len(committed) == 0 {
		if starts, err = m.configuredStarts(ctx, topic.Topic, oldest); err != nil {
			return nil, err
		}
	}
	if m.custody != nil {
		if err := m.agreeOnStarts(ctx, topic, starts); err != nil {
			return nil, err
		}
	}
	for number := range starts {
		if commit, ok := committed[number]; ok {
			starts[number] = commit.At
		} else if m.config.start == kgo.NewOffset().AtStart() {
			// Deleting such a group is a way to read everything again.
			starts[number] = min(starts[number], oldest[number])
		}
	}
	return starts, nil
}

// agreeOnStarts replaces starts by the consumer's bookmarks, after storing them
// as the first. Once a topic has bookmarks, a partition without one has been added
// since, so all of its records are due.
func (m *member) agreeOnStarts(ctx context.Context, topic kadm.TopicDetail, starts map[int32]int64) error {
	known, err := m.custody.Bookmarks(ctx, m.subscription(), topic.Topic)
	if err == nil {
		err = m.reportIfRecreated(ctx, topic, known)
	}
	if err != nil {
		return err
	}
	var initial []inbox.Bookmark
	for number, offset := range starts {
		if len(known) > 0 {
			offset = 0
		}
		initial = append(initial, inbox.Bookmark{Topic: topic.Topic, Partition: number, TopicID: topic.ID.String(), Offset: offset})
	}
	agreed, err := m.custody.Bookmarks(ctx, m.subscription(), topic.Topic, initial...)
	for _, b := range agreed {
		if _, exists := starts[b.Partition]; exists {
			starts[b.Partition] = b.Offset
		}
	}
	return err
}

// listed returns the offsets of a listing of one topic, by partition.
func listed(list kadm.ListedOffsets, err error) (map[int32]int64, error) {
	byPartition := map[int32]int64{}
	list.Each(func(o kadm.ListedOffset) { byPartition[o.Partition] = o.Offset })
	return byPartition, cmp.Or(err, list.Error())
}

func (m *member) commit(ctx context.Context, topic string, partitions map[int32]kgo.EpochOffset) (failed error) {
	m.client.CommitOffsetsSync(ctx, map[string]map[int32]kgo.EpochOffset{topic: partitions},
		func(_ *kgo.Client, _ *kmsg.OffsetCommitRequest, reply *kmsg.OffsetCommitResponse, err error) {
			failed = commitError(reply, err)
		})
	return failed
}

// commitError also reads the reply's error codes, of which each partition has one.
func commitError(reply *kmsg.OffsetCommitResponse, err error) error {
	if err != nil {
		return err
	}
	for _, topic := range reply.Topics {
		for _, p := range topic.Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return err
			}
		}
	}
	return nil
}
