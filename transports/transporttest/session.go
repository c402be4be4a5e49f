package transporttest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"runtime/pprof"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/failure"
)

const (
	// patience bounds each wait for something that should happen.
	patience = 30 * time.Second
	// grace is how long after its context ends a call may still return.
	grace = 5 * time.Second
)

// session is one check's use of one destination.
type session struct {
	Destination
	ctx      context.Context
	traits   core.Traits
	patience time.Duration
	id       string
	position atomic.Int64
}

func newSession(ctx context.Context, patience time.Duration) *session {
	return &session{ctx: ctx, patience: patience, id: core.NewID()}
}

func (s *session) run(d Destination, check func(*session) error) error {
	if err := d.validate(); err != nil {
		return err
	}
	s.Destination, s.traits = d, core.TraitsOf(d.Transport)
	return check(s)
}

// message returns a new message with every attribute set.
func (s *session) message(key string, edits ...func(*core.Message)) *core.Message {
	n, now := s.position.Add(1), time.Now().Truncate(time.Microsecond)
	aggregate := key + "-" + s.id
	m := &core.Message{
		Event: core.Event{
			ID: core.NewID(), Source: "transporttest", Type: "Checked", Version: 2,
			Tenant: "acme", AggregateType: "CHECK", AggregateID: aggregate, AggregateVersion: n, Key: "acme:" + aggregate,
			Payload: fmt.Appendf(nil, `{"n": %d}`, n), ContentType: "application/json",
			CorrelationID: "correlation", CausationID: "cause", OccurredAt: now,
			TraceParent: "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01", TraceState: "check=1",
		},
		Route: "transporttest", Topic: cmp.Or(s.Topic, "transporttest"), Position: n, CreatedAt: now, Attempt: 1,
	}
	for _, edit := range edits {
		edit(m)
	}
	if s.Prepare != nil {
		s.Prepare(m)
	}
	return m
}

func (s *session) messages(keys ...string) []*core.Message {
	batch := make([]*core.Message, len(keys))
	for i, key := range keys {
		batch[i] = s.message(key)
	}
	return batch
}

// call makes one Publish call and checks what must hold for all of them.
func (s *session) call(ctx context.Context, batch []*core.Message) ([]error, error) {
	before := make([]core.Message, len(batch))
	for i, m := range batch {
		before[i] = *m
		before[i].Payload, before[i].Headers = bytes.Clone(m.Payload), maps.Clone(m.Headers)
	}

	done := make(chan []error, 1)
	// Goroutines inherit the label, which tells them from those of other tests.
	go pprof.Do(ctx, pprof.Labels("transporttest", s.id), func(ctx context.Context) {
		done <- s.Transport.Publish(ctx, slices.Clone(batch))
	})
	var outcomes []error
	select {
	case outcomes = <-done:
	case <-ctx.Done():
		limit := min(grace, s.patience)
		select {
		case outcomes = <-done:
		case <-time.After(limit):
			return nil, fmt.Errorf("Publish had not returned %s after its context ended", limit)
		}
	}

	if len(outcomes) != len(batch) {
		return nil, fmt.Errorf("Publish returned %d outcomes for %d messages", len(outcomes), len(batch))
	}
	for i, m := range batch {
		if !reflect.DeepEqual(*m, before[i]) {
			return nil, fmt.Errorf("Publish changed message %d", m.Position)
		}
		// A short payload could match an error's own words.
		if err := outcomes[i]; err != nil && len(m.Payload) >= 8 && strings.Contains(err.Error(), string(m.Payload)) {
			return nil, fmt.Errorf("the error for message %d holds its payload", m.Position)
		}
	}
	return outcomes, nil
}

// publish sends messages in batches of the transport's size, with a timeout for
// each.
func (s *session) publish(timeout time.Duration, messages []*core.Message) ([]error, error) {
	var all []error
	for batch := range slices.Chunk(messages, s.traits.BatchSize) {
		ctx, cancel := context.WithTimeout(s.ctx, timeout)
		outcomes, err := s.call(ctx, batch)
		cancel()
		if err != nil {
			return nil, err
		}
		all = append(all, outcomes...)
	}
	return all, nil
}

// deliver publishes messages that a healthy destination must acknowledge.
func (s *session) deliver(messages []*core.Message) error {
	if check := s.traits.Check; check != nil {
		for _, m := range messages {
			if err := check(m); err != nil {
				return fmt.Errorf("Traits.Check refuses message %d, which a healthy destination must take: %w", m.Position, err)
			}
		}
	}
	outcomes, err := s.publish(s.patience, messages)
	if err != nil {
		return err
	}
	for i, err := range outcomes {
		if err != nil {
			return fmt.Errorf("a healthy destination failed message %d: %w", messages[i].Position, err)
		}
	}
	return nil
}

// arrivals waits for the acknowledged messages, and returns the first delivery
// of each id with its place in the order of arrival.
func (s *session) arrivals(acknowledged []*core.Message) (map[string]arrival, error) {
	arrived := map[string]arrival{}
	err := s.eventually(func() error {
		for place, d := range slices.Backward(s.Received()) {
			arrived[d.ID] = arrival{d, place}
		}
		for _, m := range acknowledged {
			if _, ok := arrived[m.ID]; !ok {
				return fmt.Errorf("message %d was acknowledged but never arrived", m.Position)
			}
		}
		return nil
	})
	return arrived, err
}

type arrival struct {
	Delivery
	place int
}

// eventually calls try until it succeeds or patience runs out.
func (s *session) eventually(try func() error) error {
	deadline := time.Now().Add(s.patience)
	for pauses := 0; ; pauses++ {
		if err := try(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(failure.Backoff{First: time.Millisecond, Longest: 200 * time.Millisecond}.After(pauses))
	}
}

// leaks reports the goroutines that Publish started and that have not ended.
func (s *session) leaks() error {
	return s.eventually(func() error {
		var profile strings.Builder
		if err := pprof.Lookup("goroutine").WriteTo(&profile, 1); err != nil {
			return err
		}
		var leaked []error
		for stack := range strings.SplitSeq(profile.String(), "\n\n") {
			if strings.Contains(stack, s.id) {
				leaked = append(leaked, fmt.Errorf("a goroutine that Publish started outlived the cleanup:\n%s", stack))
			}
		}
		return errors.Join(leaked...)
	})
}
