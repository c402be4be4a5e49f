package core_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func refuseBad(m *core.Message) error {
	if strings.HasPrefix(m.ID, "bad") {
		return errRefused
	}
	return nil
}

func TestOutageMetOneEventAtATimeKillsNothing(t *testing.T) {
	t.Parallel()
	for _, concurrency := range []int{1, 4} {
		t.Run(fmt.Sprint(concurrency, " at once"), func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.traits, r.route.Retry.MaxAttempts = core.Traits{BatchSize: 1, Concurrency: concurrency}, 1
			r.failWith(func(*core.Message) error { return errRefused })
			r.add("a1", "b1", "c1", "d1", "e1")
			r.start()
			r.awaitCount(1, "outbox_route WHERE outage IS NOT NULL")
			require.Zero(t, r.count("outbox_parked"))
			r.failWith(nil)
			r.awaitCount(5, "outbox_event WHERE status = 'PUBLISHED' AND attempt_count = 1")
		})
	}
}

func TestPlainErrorsOnTwoKeysCountOnlyOnceSomethingSucceeds(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.traits = core.Traits{BatchSize: 1, Concurrency: 1}
	r.route.Retry = core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: 2}
	r.refuse(errRefused, "a1", "b1")
	r.add("a1", "a2", "b1")
	r.start()
	testenv.Eventually(t, "more tries than attempts", func() bool { return min(r.tried("a1"), r.tried("b1")) > 3 })
	r.awaitCount(2, "outbox_parked WHERE status = 'FAILED' AND attempt_count = 0 AND last_error_message = 'refused'")
	r.WaitStatus("a2", "HELD")

	r.add("c1")
	r.awaitCount(2, "outbox_event WHERE status = 'DEAD' AND attempt_count = 2")
}

func TestBadEventsThatFillTheWindowHoldNoOtherKey(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"three keys": "i % 3", "a key each": "i"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.failWith(refuseBad)
			r.bulk("bad", 4500, key, 1)
			r.add("g1")
			cfg := r.config()
			cfg.MaxBufferBytes = 1 << 20
			r.StartRelay(cfg)
			require.Equal(t, []string{"g1"}, r.await(t, 1))
		})
	}
}

func TestOutageThatOverflowsTheWindowKillsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.route.Retry.MaxAttempts = 1
	r.failWith(func(*core.Message) error { return errRefused })
	r.bulk("n", 4500, "i % 50", 1)
	cfg := r.config()
	cfg.MaxBufferBytes = 1 << 20
	r.StartRelay(cfg)
	testenv.Eventually(t, "events to be parked", func() bool { return r.count("outbox_parked") > 0 })
	require.Zero(t, r.count("outbox_parked WHERE attempt_count > 0 OR status = 'DEAD'"))
	r.failWith(nil)
	r.await(t, 4500)
	r.requireOrder(t)
}

func TestProbesFindGoodEventsBetweenBadOnes(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.traits = core.Traits{BatchSize: 3, Concurrency: 1}
	r.failWith(refuseBad)
	r.bulk("bad-old", 3, "'old' || i", 1)
	r.bulk("good", 1000, "i", 1)
	r.bulk("bad-new", 100, "'new' || i", 1)
	r.start()
	r.await(t, 1000)
}

func TestSlowRouteLeavesOthersRoomToFetch(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	slow := core.Route{Name: "slow", Timeout: time.Hour, Transport: core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		<-ctx.Done()
		return make([]error, len(batch))
	})}
	var largest atomic.Int64
	quick := core.Route{Name: "quick", Transport: core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		if len(batch) > 1 {
			largest.Store(int64(len(batch)))
		}
		return r.Publish(ctx, batch)
	})}
	r.StartRelay(core.RelayConfig{Routes: []core.Route{slow, quick}, MaxBufferBytes: 1 << 20, StopTimeout: 1})
	r.add("a1")
	r.awaitCount(2, "outbox_route WHERE holder IS NOT NULL AND high_water > 0")
	r.route = slow
	r.bulk("slow", 100, "i", 8<<10)
	r.WaitStatus("slow1", "PUBLISHING")
	r.route = quick
	r.bulk("quick", 20, "i", 8<<10)
	r.await(t, 20)
	require.Greater(t, largest.Load(), int64(1))
}

func TestErrorThatPanicsWhenUnwrappedFailsOnlyItsCall(t *testing.T) {
	t.Parallel()
	for _, err := range []error{(*core.Failure)(nil), (*url.Error)(nil)} {
		r := newRig(t)
		r.refuse(err, "a1")
		r.add("a1")
		r.start()
		r.WaitStatus("a1", "FAILED")
		require.Equal(t, "panic", r.column("a1", "last_error_code"))
	}
}

func TestOutageUsesNoAttemptOfAnEventThatWasAtFaultBefore(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.route.Retry = core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}, MaxAttempts: 2}
	r.failWith(func(m *core.Message) error {
		if m.Attempt == 1 {
			return core.Retryable(errRefused)
		}
		return errors.New("connection refused")
	})
	r.add("a1")
	r.start()
	testenv.Eventually(t, "more tries than attempts", func() bool { return r.tried("a1") > 4 })
	require.Equal(t, "1", r.column("a1", "attempt_count"))
	r.failWith(nil)
	r.await(t, 1)
}

func TestEventThatSpoilsItsBatchUsesNoAttemptOfTheOthers(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(n int) []error{
		"error": func(n int) []error { return slices.Repeat([]error{errors.New("the request was refused")}, n) },
		"panic": func(int) []error { panic("a bug") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.route.Retry = core.RetryPolicy{MaxAttempts: 1, Backoff: []time.Duration{10 * time.Millisecond}}
			r.route.Transport = core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
				if slices.ContainsFunc(batch, func(m *core.Message) bool { return m.ID == "e7" }) {
					return spoil(len(batch))
				}
				return r.Publish(ctx, batch)
			})
			r.bulk("e", 300, "i", 1)
			r.start()
			r.await(t, 299)
			r.awaitCount(1, "outbox_parked WHERE last_error_message IS NOT NULL")
			require.Contains(t, []string{"FAILED", "DEAD"}, r.column("e7", "status"))
		})
	}
}
