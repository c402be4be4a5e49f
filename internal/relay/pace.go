package relay

import (
	"time"
)

const (
	// The pause between polls is a quarter of the time since the last sign of life.
	fastestPoll = time.Millisecond
	slowestPoll = 220 * time.Millisecond
	// Under a steady flow each row found adds rowPause, up to busyPoll: larger
	// reads take less from the writers.
	rowPause = 200 * time.Microsecond
	busyPoll = 4 * time.Millisecond
)

// pace says when to poll the end of the log.
type pace struct {
	active, polled time.Time
	found          int // rows in the last poll
}

func (p *pace) next() time.Time {
	busy := min(fastestPoll+time.Duration(p.found)*rowPause, busyPoll)
	return p.polled.Add(min(max(p.polled.Sub(p.active)/4, busy), slowestPoll))
}

// poll reports whether one is due, and if so counts it as made.
func (p *pace) poll(now time.Time) bool {
	if now.Before(p.next()) {
		return false
	}
	p.polled, p.found = now, 0
	return true
}

// saw notes a sign of life, with so many new rows.
func (p *pace) saw(now time.Time, rows int) { p.active, p.found = now, p.found+rows }
