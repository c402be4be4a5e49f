package kafka

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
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
	// causeRecreated is for a topic that was deleted and made again.
	causeRecreated = "recreated"
)

func isLoss(err error) bool {
	_, truncated := errors.AsType[*kgo.ErrDataLoss](err)
	return truncated || errors.Is(err, kerr.OffsetOutOfRange)
}

// passLoss reports the loss that a fetch's error stands for, and only then lets the
// partition go on. It gives up if the assignment ends: nothing beyond the loss has
// been committed, so the next owner meets it too.
func (m *member) passLoss(a *assignment, cause error) {
	// Seeking commits, and must not pass a record that is still being handled.
	if a.drain() != nil {
		return
	}
	loss, resume, err := m.measureLoss(a, cause)
	if err != nil || loss != nil && m.report(a.ctx, *loss) != nil {
		return
	}
	back := resume < a.next
	m.mu.Lock() // Keeps the partition from being handed over meanwhile.
	if a.ctx.Err() == nil {
		a.seek(resume)
		m.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{a.topic: {a.number: {Epoch: -1, Offset: resume}}})
	}
	m.mu.Unlock()
	if back && m.custody != nil {
		// Offsets are used again, so the old bookmark would pass unread records.
		_ = m.custody.Rewind(a.ctx, m.subscription(), a.bookmark()) // Only the assignment's end fails it.
	}
}

// measureLoss returns what is lost, if anything, and the offset at which to go on.
func (m *member) measureLoss(a *assignment, cause error) (loss *inbox.Loss, resume int64, err error) {
	read, err := m.furthest(a)
	if err != nil {
		return nil, 0, err
	}
	loss = &inbox.Loss{Topic: a.topic, Partition: a.number, Cause: causeTruncated, LastOffset: inbox.Unknown, Since: read.SentAt}
	if cut, ok := errors.AsType[*kgo.ErrDataLoss](cause); ok {
		loss.FirstOffset = cut.ResetTo
		return loss, cut.ResetTo, nil
	}
	oldest, end, err := m.bounds(a)
	switch {
	case err != nil:
		return nil, 0, err
	case a.next >= oldest:
		// Where the logs diverge is not known, so all that remains is read again.
		loss.FirstOffset = min(end, a.next)
	case read.Offset >= oldest: // The group was moved back, to records that it has had.
		return nil, oldest, nil
	default:
		loss.Cause, loss.FirstOffset, loss.LastOffset, loss.Until = causeExpired, read.Offset, oldest-1, m.oldestSentAt(a, oldest)
	}
	return loss, oldest, nil
}

// furthest returns how far the partition has been read, also in earlier assignments.
func (m *member) furthest(a *assignment) (inbox.Bookmark, error) {
	read := a.bookmark()
	if m.custody == nil {
		return read, nil
	}
	marks, err := m.custody.Bookmarks(a.ctx, m.subscription(), a.topic)
	for _, b := range marks {
		if b.Partition == a.number && b.TopicID == a.topicID && (b.Offset > read.Offset || read.SentAt.IsZero()) {
			read.Offset, read.SentAt = max(b.Offset, read.Offset), b.SentAt
		}
	}
	return read, err
}

// bounds returns the offset of the partition's oldest record, and that of its next.
func (m *member) bounds(a *assignment) (oldest, end int64, err error) {
	err = m.retry(a.ctx, "list offsets", func() error {
		starts, startErr := m.admin.ListStartOffsets(a.ctx, a.topic)
		ends, endErr := m.admin.ListEndOffsets(a.ctx, a.topic)
		first, hasFirst := starts.Lookup(a.topic, a.number)
		last, hasLast := ends.Lookup(a.topic, a.number)
		if oldest, end = first.Offset, last.Offset; !hasFirst || !hasLast {
			return cmp.Or(startErr, endErr, error(kerr.UnknownTopicOrPartition))
		}
		return cmp.Or(first.Err, last.Err)
	})
	return oldest, end, err
}

// reportIfRecreated reports a topic whose bookmarks are all from an earlier one of
// its name. Whatever followed them went with it.
func (m *member) reportIfRecreated(ctx context.Context, topic kadm.TopicDetail, marks []inbox.Bookmark) error {
	if len(marks) == 0 || slices.ContainsFunc(marks, func(b inbox.Bookmark) bool { return b.TopicID == topic.ID.String() }) {
		return nil
	}
	return m.report(ctx, inbox.Loss{
		Topic: topic.Topic, Cause: causeRecreated, Partition: inbox.Unknown, FirstOffset: inbox.Unknown, LastOffset: inbox.Unknown,
		Since: slices.MinFunc(marks, func(a, b inbox.Bookmark) int { return a.SentAt.Compare(b.SentAt) }).SentAt,
	})
}

func (m *member) report(ctx context.Context, loss inbox.Loss) error {
	m.logger.ErrorContext(ctx, "kafka: the broker has dropped records", "cause", loss.Cause,
		"topic", loss.Topic, "partition", loss.Partition, "first_offset", loss.FirstOffset, "last_offset", loss.LastOffset)
	if m.custody == nil {
		return nil
	}
	loss.System = "kafka"
	return m.custody.ReportLoss(ctx, loss)
}

// oldestSentAt returns the time of the partition's oldest record, or zero.
func (m *member) oldestSentAt(a *assignment, oldest int64) time.Time {
	list, _ := m.admin.ListOffsetsAfterMilli(a.ctx, 0, a.topic) // Without it, the span ends now.
	if first, ok := list.Lookup(a.topic, a.number); ok && first.Err == nil && first.Offset >= oldest && first.Timestamp > 0 {
		return time.UnixMilli(first.Timestamp)
	}
	return time.Time{}
}
