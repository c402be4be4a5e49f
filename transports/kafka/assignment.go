package kafka

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// progress is where a run of finished records ends.
type progress struct {
	kgo.EpochOffset
	// sentAt is the time of the last of them, if it is known.
	sentAt time.Time
}

// assignment is one partition, for as long as a member has it. Records finish in any
// order, and it marks for commit only the finished prefix.
type assignment struct {
	ctx    context.Context
	cancel context.CancelFunc
	partition
	// topicID is empty if the topic was missing.
	topicID string
	// next is the offset that the client fetches next. Only the poll loop uses it.
	next int64

	mu sync.Mutex
	// mark is nil once the assignment has ended.
	mark     func(next kgo.EpochOffset)
	finished progress
	// unfinished has a *progress for each record without an ack: where the
	// finished records that directly follow it end. So its length stays that of
	// the consumer's buffer, however long one record takes.
	unfinished list.List
	// drained, if not nil, is closed when unfinished becomes empty.
	drained chan struct{}
}

func newAssignment(ctx context.Context, mark func(next kgo.EpochOffset)) *assignment {
	ctx, cancel := context.WithCancel(ctx)
	return &assignment{ctx: ctx, cancel: cancel, mark: mark}
}

// seek sets the position of an assignment that has no unfinished record.
func (a *assignment) seek(offset int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if offset < a.next {
		a.finished.sentAt = time.Time{}
	}
	a.next, a.finished.Offset = offset, offset
}

// track takes the partition's next record, and returns its ack.
func (a *assignment) track(r *kgo.Record) (ack func()) {
	a.next = r.Offset + 1
	next := &progress{kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: a.next}, r.Timestamp}
	a.mu.Lock()
	defer a.mu.Unlock()
	element := a.unfinished.PushBack(next)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if earlier := element.Prev(); earlier != nil {
			*earlier.Value.(*progress) = *next
		} else if a.mark != nil {
			a.finished = *next
			a.mark(next.EpochOffset)
		}
		a.unfinished.Remove(element)
		if a.drained != nil && a.unfinished.Len() == 0 {
			close(a.drained)
			a.drained = nil
		}
	}
}

func (a *assignment) progress() progress {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.finished
}

// drain waits until every record has its ack, or the assignment has ended.
func (a *assignment) drain() error {
	drained := make(chan struct{})
	a.mu.Lock()
	if a.unfinished.Len() == 0 {
		close(drained)
	} else {
		a.drained = drained
	}
	a.mu.Unlock()
	select {
	case <-drained:
	case <-a.ctx.Done():
	}
	return a.ctx.Err()
}

// end stops deliveries, and keeps a late ack from moving a later owner's offset.
func (a *assignment) end() {
	a.cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mark = nil
}
