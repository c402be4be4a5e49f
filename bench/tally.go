package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// tally checks off a backlog's events as they arrive, and times them.
type tally struct {
	backlog backlog
	ordered bool
	done    chan struct{}

	mu           sync.Mutex
	seen         []bool
	latest       []int // by key
	count        int
	began, ended time.Time
	err          error
}

// newTally expects all of b, and if ordered, each key's events in order.
func newTally(b backlog, ordered bool) *tally {
	return &tally{backlog: b, ordered: ordered, done: make(chan struct{}), seen: make([]bool, b.events), latest: make([]int, b.keyCount())}
}

// start starts the clock, unless it is running.
func (t *tally) start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.began.IsZero() {
		t.began = time.Now()
	}
}

// arrived checks off one event.
func (t *tally) arrived(id string, payload []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.check(id, payload)
}

func (t *tally) check(id string, payload []byte) {
	i := eventNumber(id)
	switch {
	case i < 0 || i >= len(t.seen):
		t.end(fmt.Errorf("event %q arrived, but was never enqueued", id))
	case t.backlog.edit == nil && len(payload) != t.backlog.payloadSize():
		t.end(fmt.Errorf("event %d arrived with a payload of %d bytes", i, len(payload)))
	case !t.seen[i]:
		key := t.backlog.key(i)
		if t.ordered && i < t.latest[key] {
			t.end(fmt.Errorf("event %d arrived after event %d of the same key", i, t.latest[key]))
		}
		t.seen[i], t.latest[key] = true, i
		if t.count++; t.count == len(t.seen) {
			t.end(nil)
		}
	}
}

func (t *tally) end(err error) {
	if t.ended.IsZero() {
		t.ended, t.err = time.Now(), err
		close(t.done)
	}
}

// wait returns how long the events took. It fails the run if one is wrong or
// they stop coming.
func (t *tally) wait(r *run) time.Duration {
	for before := 0; ; {
		select {
		case <-t.done:
			r.must(t.err)
			return t.ended.Sub(t.began)
		case <-r.ctx.Done():
			r.must(r.ctx.Err())
		case <-time.After(testenv.Patience):
		}
		count := t.progress(r)
		if count == before {
			r.Fatalf("only %d of %d events arrived", count, len(t.seen))
		}
		before = count
	}
}

// progress returns how many events have arrived. It fails the run if one was wrong.
func (t *tally) progress(r *run) int {
	t.mu.Lock()
	count, err := t.count, t.err
	t.mu.Unlock()
	r.must(err)
	return count
}

// watch returns a transport that checks off what next acknowledges.
func (t *tally) watch(next core.Transport) core.Transport {
	return withTraits{core.TraitsOf(next), func(ctx context.Context, batch []*core.Message) []error {
		t.start()
		outcomes := next.Publish(ctx, batch)
		t.mu.Lock()
		defer t.mu.Unlock()
		for i, err := range outcomes {
			if err == nil {
				t.check(batch[i].ID, batch[i].Payload)
			}
		}
		return outcomes
	}}
}

// withTraits is a transport function that declares traits.
type withTraits struct {
	traits core.Traits
	core.TransportFunc
}

func (w withTraits) Traits() core.Traits { return w.traits }

// drain measures a system from its start until the tally is full.
func (r *run) drain(t *tally, start func() (stop func())) {
	m := r.startMeter()
	t.start()
	stop := start()
	m.finish(t.backlog.events, t.wait(r))
	stop()
}

// discard is a transport that acknowledges everything and declares nothing.
var discard = core.TransportFunc(func(_ context.Context, batch []*core.Message) []error {
	return make([]error, len(batch))
})
