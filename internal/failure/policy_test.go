package failure_test

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/failure"
)

func TestDecide(t *testing.T) {
	t.Parallel()
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	policy := failure.Policy{Backoff: []time.Duration{time.Second, time.Minute}, MaxAttempts: 4}
	for name, tt := range map[string]struct {
		kind     failure.Kind
		until    time.Time
		attempts int
		want     failure.Decision
	}{
		"a first failure":        {kind: failure.Plain, want: failure.Decision{Status: failure.Failed, Counted: true, Wait: time.Second}},
		"the last wait repeats":  {kind: failure.Retryable, attempts: 2, want: failure.Decision{Status: failure.Failed, Counted: true, Wait: time.Minute}},
		"the last attempt":       {kind: failure.Retryable, attempts: 3, want: failure.Decision{Status: failure.Dead, Counted: true}},
		"permanent":              {kind: failure.Permanent, want: failure.Decision{Status: failure.Dead, Counted: true}},
		"an outage never kills":  {kind: failure.Unavailable, attempts: 9, want: failure.Decision{Status: failure.Failed, Wait: 5 * time.Second}},
		"deferred":               {kind: failure.Deferred, until: now.Add(time.Hour), attempts: 9, want: failure.Decision{Status: failure.Scheduled, Until: now.Add(time.Hour)}},
		"deferred with no time":  {kind: failure.Deferred, want: failure.Decision{Status: failure.Scheduled, Wait: 5 * time.Second}},
		"deferred past all time": {kind: failure.Deferred, until: now.AddDate(9000, 0, 0), want: failure.Decision{Status: failure.Scheduled, Wait: 5 * time.Second}},
		"deferred to the past":   {kind: failure.Deferred, until: now.Add(-time.Hour), want: failure.Decision{Status: failure.Scheduled, Wait: 100 * time.Millisecond}},
	} {
		tt.want.Code, tt.want.Reason = "code", "why"
		f := failure.Failure{Kind: tt.kind, Code: "code", Until: tt.until, Err: errors.New("why")}
		assert.Equal(t, tt.want, policy.Decide(now, f, tt.attempts, func(n int64) int64 { return n / 2 }), name)
	}
}

func TestLongestBackoffDoesNotWrapAround(t *testing.T) {
	t.Parallel()
	wait, _ := failure.Policy{Backoff: []time.Duration{math.MaxInt64}}.Next(1, func(n int64) int64 { return n - 1 })
	assert.Greater(t, wait, 100*365*24*time.Hour)
}

func TestDestinationsWaitIsCapped(t *testing.T) {
	t.Parallel()
	now := time.Unix(1, 0)
	var outage failure.Outage
	for range 2 {
		outage.Fail(now, failure.Failure{Code: "busy", Until: now.AddDate(1, 0, 0), Err: errors.New("busy")})
		assert.Equal(t, time.Hour, outage.ProbeAt().Sub(now))
	}
}
