package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/postern/postern/core"
)

// A message from memory costs far less than a stored one, so those of a consumer that is merely
// busy wait for it. Those of a slow one are stored, where all its instances can work on them.
const (
	// slowPace is the messages a second, for each worker, below which a consumer is slow. With no
	// other instance to help, only stuckPace makes storing worth its cost: the route then moves on.
	slowPace, stuckPace = 25, 2
	// longestOffer bounds the wait for one that is not.
	longestOffer = 10 * time.Second
	// offerReview is the time between two looks at an offer, and offerRecheck that once it is withdrawn.
	offerReview, offerRecheck = patience / 2, 20 * time.Millisecond
)

var errStillHandling = errors.New("a handler is still at work on the event, or on an earlier one of its key")

// offer queues the messages of a batch, and waits for their outcomes. It returns those from the
// first that has none. Without an error, this instance will never begin them. shared says that
// the consumer has other instances.
func (r *run) offer(ctx context.Context, batch []*core.Message, messages []Message, shared bool) (rest []Message, err error) {
	claim, withdraw := context.WithCancel(ctx)
	defer withdraw()
	tasks, results := make([]*task, len(messages)), make([]chan Outcome, len(messages))
	for i, m := range messages {
		t := r.newTask(claim, m)
		if t.event.Source != batch[i].Source || t.event.Key != batch[i].Key {
			// Decode has put it in another line than a relay would, so it could pass a stored one.
			return messages, nil
		}
		results[i] = make(chan Outcome, 1)
		t.result, tasks[i] = results[i], t
	}
	defer r.limitOffer(claim, withdraw, shared).Stop()
	pushed := slices.IndexFunc(tasks, func(t *task) bool { return r.queue.push(t) != nil })
	if pushed >= 0 {
		tasks = tasks[:pushed]
		withdraw()
	}
	done := 0
	for done < len(tasks) && r.awaitOutcome(ctx, tasks[done:], results[done]) {
		done++
	}
	if done < len(tasks) && ctx.Err() != nil {
		err = errStillHandling
	}
	return messages[done:], err
}

// limitOffer withdraws an offer that is not worth more waiting, in time to store its messages.
// It returns the timer of its first look, which most offers do not last until.
func (r *run) limitOffer(claim context.Context, withdraw func(), shared bool) *time.Timer {
	began, before, longest := time.Now(), r.local.finished.Load(), longestOffer
	if deadline, ok := claim.Deadline(); ok {
		longest = min(longest, deadline.Sub(began)/2)
	}
	pace, grace := stuckPace, longPatience // A busy machine can stall for a second.
	if shared {
		pace, grace = slowPace, patience
	}
	var review func()
	review = func() {
		if claim.Err() != nil {
			return
		}
		waited := time.Since(began)
		slow := float64(r.local.finished.Load()-before) < float64(pace*len(r.workerLoops))*waited.Seconds()
		if waited >= longest || waited >= grace && slow || !r.local.open.Load() {
			withdraw()
			return
		}
		time.AfterFunc(min(offerReview, longest-waited), review)
	}
	return time.AfterFunc(min(offerReview, longest), review)
}

// awaitOutcome reports whether the first of some tasks has one. It gives up when ctx ends, or
// when their offer is withdrawn and nothing more can come of any.
func (r *run) awaitOutcome(ctx context.Context, tasks []*task, result <-chan Outcome) bool {
	select {
	case <-result:
		return true
	case <-tasks[0].claim.Done():
	}
	for ctx.Err() == nil && r.queue.busyWith(tasks) {
		select {
		case <-result:
			return true
		case <-ctx.Done():
		case <-time.After(offerRecheck):
		}
	}
	return len(result) > 0
}

// busyWith reports whether one of some unwanted tasks may yet be recorded, or a message before
// it. That may be its own copy from a call that timed out.
func (q *queue) busyWith(tasks []*task) bool {
	select {
	case <-q.closed:
		return false
	default:
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(tasks, func(t *task) bool {
		taken, _ := q.scheduler.Taken(t.line)
		b := q.backlogs.byLine[t.line]
		return t.worker != nil || taken > 0 && !q.due.resuming[t.line] || b != nil && b.writing > 0 || !t.settled && !t.dropped()
	})
}
