package inbox

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/wake"
)

// handOverAfter is how long an instance goes without its database before it stops its
// sources, so that their brokers give its share to another. One without messages stops
// in half the time: if all are cut off, it would get another's and give them back, and a
// broker may count that against them.
const handOverAfter = 20 * time.Second

// feed is one call of a source's Consume. Messages given to Handle have a nil one.
type feed struct {
	ctx    context.Context
	cancel context.CancelFunc
	stays  atomic.Bool
	// acking is held for reading during an ack, none of which may follow the end of ctx.
	acking sync.RWMutex
}

func (f *feed) ended() <-chan struct{} {
	if f == nil {
		return nil
	}
	return f.ctx.Done()
}

func (f *feed) acknowledge(ack func()) {
	f.acking.RLock()
	defer f.acking.RUnlock()
	if f.ctx.Err() == nil {
		ack()
	}
}

func (f *feed) end() {
	f.acking.Lock()
	defer f.acking.Unlock()
	f.cancel()
}

// feeds are those of a run.
type feeds struct {
	mu   sync.Mutex
	open []*feed
	// back is made when they are handed over, and closed when they are taken back.
	back chan struct{}
}

// begin waits while the sources are handed over. It returns nil once ctx has ended.
func (s *feeds) begin(ctx context.Context) *feed {
	s.mu.Lock()
	back := s.back
	f := &feed{}
	if back == nil {
		f.ctx, f.cancel = context.WithCancel(ctx)
		s.open = append(s.open, f)
	}
	s.mu.Unlock()
	if back == nil {
		return f
	}
	select {
	case <-back:
		return s.begin(ctx)
	case <-ctx.Done():
		return nil
	}
}

// handOver reports whether it has ended any.
func (s *feeds) handOver() (ended bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var staying []*feed
	for _, f := range s.open {
		if f.stays.Load() {
			staying = append(staying, f)
			continue
		}
		if !ended {
			ended, s.back = true, make(chan struct{})
		}
		f.end()
	}
	s.open = staying
	return ended
}

// takeBack reports whether any were handed over.
func (s *feeds) takeBack() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.back == nil {
		return false
	}
	close(s.back)
	s.back = nil
	return true
}

// consume runs a source until ctx ends, and again after each hand-over.
func (r *run) consume(ctx context.Context, source Source) error {
	for ctx.Err() == nil {
		f := r.feeds.begin(ctx)
		if f == nil {
			break
		}
		err := source.Consume(r.withCustody(f), func(claim context.Context, m Message, ack func()) error {
			t := r.newTask(claim, m)
			t.ack, t.feed = ack, f
			return r.queue.push(t)
		})
		if f.ctx.Err() == nil {
			f.stays.Store(true) // It has finished, and would not deliver its messages again.
			return err
		}
		if err != nil && err != f.ctx.Err() { //nolint:errorlint // Only the bare one says nothing.
			r.cfg.Logger.Warn("inbox source did not stop cleanly; some messages may come again", "reason", redact.Text(err))
		}
	}
	return nil
}

// withoutDatabase returns the time since the database answered a poll, and whether that calls
// for a hand-over. A poll may lose the race for a busy pool, so a finished message counts too.
func (q *queue) withoutDatabase(now time.Time) (without time.Duration, cutOff bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	limit := handOverAfter
	if q.tasks == 0 {
		limit /= 2
	}
	without = now.Sub(q.polledAt)
	return without, without >= limit && now.Sub(q.finishedAt) >= limit
}

// followDatabase hands the sources over while this instance cannot use its database.
func (r *run) followDatabase(now time.Time) {
	without, cutOff := r.queue.withoutDatabase(now)
	switch {
	case without < handOverAfter/2 && r.feeds.takeBack():
		r.cfg.Logger.Info("inbox starts its sources again")
	case cutOff && r.feeds.handOver():
		r.cfg.Logger.Warn("inbox stops its sources until it can use its database, so that another instance gets their messages")
	}
	if cutOff {
		r.cutOffAt.CompareAndSwap(nil, &now)
	} else {
		r.cutOffAt.Store(nil)
	}
}

// untilCutOff returns the claim of a call of Handle, which ends with [ErrNoDatabase] when a
// source would be handed over. A broker may send the message straight back here, so the next
// calls end sooner. Their wait grows again: if all instances are cut off, quick refusals
// would spin the caller, and use up a broker's limit on deliveries.
func (r *run) untilCutOff(ctx context.Context) (claim context.Context, end func()) {
	claim, cancel := context.WithCancelCause(ctx)
	wait := handOverAfter
	if at := r.cutOffAt.Load(); at != nil {
		wait = min(wait, time.Second+time.Since(*at)/2)
	}
	timer := time.AfterFunc(wait, func() {
		for r.cutOffAt.Load() == nil && wake.Sleep(claim, pollInterval) { //nolint:revive // The loop's header does the work.
		}
		cancel(ErrNoDatabase)
	})
	return claim, func() {
		timer.Stop()
		cancel(nil)
	}
}
