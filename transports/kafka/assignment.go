package kafka

import (
	"container/list"
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"
)

// assignment is a member's tenure of one partition. Records finish in any order,
// and it marks for commit only the finished prefix.
type assignment struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu sync.Mutex
	// mark is nil once the assignment has ended.
	mark func(next kgo.EpochOffset)
	// unfinished has a *kgo.EpochOffset for each record without an ack: where the
	// finished records that directly follow it end. So its length stays that of
	// the consumer's buffer, however long one record takes.
	unfinished list.List
}

func newAssignment(ctx context.Context, mark func(next kgo.EpochOffset)) *assignment {
	ctx, cancel := context.WithCancel(ctx)
	return &assignment{ctx: ctx, cancel: cancel, mark: mark}
}

// track takes the partition's next record, and returns its ack.
func (a *assignment) track(r *kgo.Record) (ack func()) {
	next := &kgo.EpochOffset{Epoch: r.LeaderEpoch, Offset: r.Offset + 1}
	a.mu.Lock()
	defer a.mu.Unlock()
	element := a.unfinished.PushBack(next)
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		if earlier := element.Prev(); earlier != nil {
			*earlier.Value.(*kgo.EpochOffset) = *next
		} else if a.mark != nil {
			a.mark(*next)
		}
		a.unfinished.Remove(element)
	}
}

// end stops deliveries, and keeps a late ack from moving a later owner's offset.
func (a *assignment) end() {
	a.cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.mark = nil
}
