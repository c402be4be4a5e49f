package lanes

import (
	"fmt"
	"math"
	"time"

	"golang.org/x/time/rate"
)

// Limit bounds a scheduler or each of its lanes. Zero is no bound.
type Limit struct {
	// Rate is the most items tried in a second.
	Rate float64
	// Concurrency is the most batches at once.
	Concurrency int
}

// Validate returns an error that names the first bad part of a field.
func (l Limit) Validate(field string) error {
	if l.Rate < 0 || math.IsNaN(l.Rate) || math.IsInf(l.Rate, 0) {
		return fmt.Errorf("%s.Rate is %v; it must be a positive number, or zero for no limit", field, l.Rate)
	}
	if l.Concurrency < 0 {
		return fmt.Errorf("%s.Concurrency is %d; it must not be negative", field, l.Concurrency)
	}
	return nil
}

// burst is how many may go at once under a rate.
func burst(perSecond float64) int { return int(min(max(1, perSecond/10), math.MaxInt32)) }

// bucket keeps to a rate, in bursts of a tenth of a second's worth.
type bucket struct{ limiter *rate.Limiter }

func newBucket(perSecond float64) bucket {
	if perSecond == 0 {
		return bucket{}
	}
	return bucket{rate.NewLimiter(rate.Limit(perSecond), burst(perSecond))}
}

// allows returns how many may go now, and if that is none, when one may.
func (b bucket) allows(now time.Time) (int, time.Time) {
	if b.limiter == nil {
		return math.MaxInt, time.Time{}
	}
	tokens := b.limiter.TokensAt(now)
	if tokens >= 1 {
		return int(tokens), time.Time{}
	}
	seconds := min((1-tokens)/float64(b.limiter.Limit()), time.Hour.Seconds())
	return 0, now.Add(time.Duration(seconds*float64(time.Second)) + time.Microsecond)
}

func (b bucket) spend(now time.Time, n int) {
	if b.limiter != nil {
		b.limiter.ReserveN(now, n)
	}
}

// meter holds a figure for the present period and one for the last.
type meter struct {
	period        int64
	present, last int
}

func (m *meter) turn(now time.Time, length time.Duration) {
	switch period := now.UnixNano() / int64(length); period {
	case m.period:
	case m.period + 1:
		m.period, m.present, m.last = period, 0, m.present
	default:
		*m = meter{period: period}
	}
}

func (m *meter) sum(now time.Time, length time.Duration) int {
	m.turn(now, length)
	return m.present + m.last
}
