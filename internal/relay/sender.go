package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/dispatch"
	"github.com/postern/postern/internal/text"
)

var errRowMissing = errors.New("an undelivered row is no longer in the outbox")

// sender does the two halves of a call, which may take long and so hold no lock.
type sender[M any] struct {
	route    *Route[M]
	messages Messages[M]
	db       *outboxdb.DB
}

// fetch reads a call's missing messages.
func (s sender[M]) fetch(ctx context.Context, call *dispatch.Call[M], anchor outboxdb.Anchor) error {
	positions := make([]int64, len(call.Missing))
	missing := make(map[int64]*dispatch.Missing[M], len(call.Missing))
	for i := range call.Missing {
		m := &call.Missing[i]
		positions[i], missing[m.Position] = m.Position, m
	}
	err := s.db.Fetch(ctx, positions, int(call.FetchBytes), anchor, func(row *outboxdb.Row) {
		m := missing[row.Position]
		delete(missing, row.Position)
		var err error
		if m.Message, err = s.messages.Decode(row, Delivery{Route: s.route.Name, Attempt: m.Attempt, Requeued: m.Requeued}); err != nil {
			m.Unreadable = new(s.messages.Classify(err))
		}
	})
	if err == nil && len(missing) > 0 {
		return errRowMissing
	}
	return err
}

// publish calls the transport, and returns one outcome per message whatever it does.
func (s sender[M]) publish(ctx context.Context, batch []*M) (result dispatch.Result) {
	// This also covers Classify, which panics on an error that holds a nil pointer.
	defer func() {
		if v := recover(); v != nil {
			result = broken(len(batch), "panic", errors.New(text.Panic(v)))
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, s.route.Timeout)
	defer cancel()
	outcomes := s.route.Publish(ctx, slices.Clone(batch))
	if len(outcomes) != len(batch) {
		return broken(len(batch), "bad_outcomes", fmt.Errorf("the transport returned %d outcomes for %d messages", len(outcomes), len(batch)))
	}
	result.Tried = len(batch)
	for i, err := range outcomes {
		if err == nil {
			continue
		}
		if result.Failures == nil {
			result.Failures = make([]*failure.Failure, len(batch))
		}
		result.Failures[i] = new(s.messages.Classify(err))
	}
	return result
}

// overdue is the result of a call that the transport never returned from.
func (s sender[M]) overdue(batch []*M) dispatch.Result {
	return allFailed(len(batch), s.messages.Classify(fmt.Errorf("the transport ignored its deadline: %w", context.DeadlineExceeded)))
}

// broken is the result of a call that the transport could not see through. That counts
// against a message only if it was alone.
func broken(n int, code string, err error) dispatch.Result {
	f := failure.Failure{Kind: failure.Plain, Code: code, Err: err}
	if n == 1 {
		f.Kind = failure.Retryable
	}
	return allFailed(n, f)
}

func allFailed(n int, f failure.Failure) dispatch.Result {
	return dispatch.Result{Tried: n, Failures: slices.Repeat([]*failure.Failure{&f}, n)}
}
