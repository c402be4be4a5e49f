package stall

import (
	"slices"
	"time"
)

// RateWindow is the time over which rates are measured.
const RateWindow = 30 * time.Second

// Meter makes a rate of a count that only grows. Its zero value has seen nothing.
type Meter struct{ readings []reading }

type reading struct {
	at    time.Time
	total int64
}

// Observe takes the count, about once a second, and returns its recent growth per second.
// That is measured from the first growth in the window, so that a rest before does not lower it.
func (m *Meter) Observe(now time.Time, total int64) float64 {
	m.readings = append(slices.DeleteFunc(m.readings, func(r reading) bool {
		return now.Sub(r.at) > RateWindow || r.total > total
	}), reading{now, total})
	base := m.readings[0]
	i := slices.IndexFunc(m.readings, func(r reading) bool { return r.total > base.total })
	switch {
	case i < 0:
		return 0
	case m.readings[i].total < total:
		base = m.readings[i]
	case len(m.readings)-i <= 2:
		return 0 // It is too early to tell a burst from a flow.
	}
	return float64(total-base.total) / now.Sub(base.at).Seconds()
}
