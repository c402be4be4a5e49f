package kafka

import (
	"cmp"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/inbox"
)

// The causes of a loss.
const (
	// causeExpired is for records that retention, or an operator, has deleted.
	causeExpired = "expired"
	// causeTruncated is for a log that has become shorter, as after an unclean
	// election. Nobody knows how far it once went.
	causeTruncated = "truncated"
)

func isLoss(err error) bool {
	_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
	return truncated || errors.Is(err, kerr.OffsetOutOfRange)
}

// recover reports the loss that a fetch's error stands for, and only then lets the
// partition go on. It gives up if the assignment ends: nothing beyond the loss has
// been committed, so the next owner meets it too.
func (m *member) recover(a *assignment, cause error) {
	// Seeking commits, and must not pass a record that is still being handled.
	if a.drain() != nil {
		return
	}
	loss := inbox.Loss{System: "kafka", Topic: a.topic, Partition: a.number, Cause: causeTruncated}
	if cut, ok := errors.AsType[*kgo.ErrDataLoss](cause); ok {
		// The client has gone back to where the logs diverge.
		loss.FirstOffset, loss.LastOffset = cut.ResetTo, max(cut.ResetTo, cut.ConsumedTo-1)
		if m.report(a, loss) == nil {
			a.seek(cut.ResetTo)
		}
		return
	}

	var oldest, end int64
	err := m.retry(a.ctx, "list offsets", func() error {
		starts, startErr := m.admin.ListStartOffsets(a.ctx, a.topic)
		ends, endErr := m.admin.ListEndOffsets(a.ctx, a.topic)
		first, hasFirst := starts.Lookup(a.topic, a.number)
		last, hasLast := ends.Lookup(a.topic, a.number)
		if oldest, end = first.Offset, last.Offset; !hasFirst || !hasLast {
			return cmp.Or(startErr, endErr, error(kerr.UnknownTopicOrPartition))
		}
		return cmp.Or(first.Err, last.Err)
	})
	if err != nil {
		return
	}
	if a.next < oldest {
		loss.Cause, loss.FirstOffset, loss.LastOffset = causeExpired, a.next, oldest-1
		loss.Since, loss.Until = m.lastSentAt(a), m.oldestSentAt(a, oldest)
	} else {
		// Where the logs diverge is not known, so all that remains is read again.
		loss.FirstOffset, loss.LastOffset = min(end, a.next), max(min(end, a.next), a.next-1)
	}
	if m.report(a, loss) != nil {
		return
	}
	m.mu.Lock() // Keeps the partition from being handed over meanwhile.
	defer m.mu.Unlock()
	if a.ctx.Err() == nil {
		a.seek(oldest)
		m.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{a.topic: {a.number: {Epoch: -1, Offset: oldest}}})
	}
}

func (m *member) report(a *assignment, loss inbox.Loss) error {
	m.logger.ErrorContext(a.ctx, "kafka: the broker has dropped records", "cause", loss.Cause,
		"topic", loss.Topic, "partition", loss.Partition, "first_offset", loss.FirstOffset, "last_offset", loss.LastOffset)
	if m.custody == nil {
		return nil
	}
	return m.custody.ReportLoss(a.ctx, loss)
}

// lastSentAt returns the time of a record before the assignment's position, or zero.
func (m *member) lastSentAt(a *assignment) time.Time {
	sentAt := a.progress().sentAt
	if !sentAt.IsZero() || m.custody == nil {
		return sentAt
	}
	marks, _ := m.custody.Bookmarks(a.ctx, m.subscription(), a.topic) // Only the assignment's end fails it.
	for _, b := range marks {
		if b.Partition == a.number && b.TopicID == a.topicID && b.Offset <= a.next {
			return b.SentAt
		}
	}
	return sentAt
}

// oldestSentAt returns the time of the partition's oldest record, or zero.
func (m *member) oldestSentAt(a *assignment, oldest int64) time.Time {
	list, _ := m.admin.ListOffsetsAfterMilli(a.ctx, 0, a.topic) // Without it, the span ends now.
	if first, ok := list.Lookup(a.topic, a.number); ok && first.Err == nil && first.Offset >= oldest && first.Timestamp > 0 {
		return time.UnixMilli(first.Timestamp)
	}
	return time.Time{}
}
