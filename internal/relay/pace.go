package relay

import (
	"time"
)

const (
	// The pause between polls is a quarter of the time since the last sign of life.
	fastestPoll = time.Millisecond
	slowestPoll = 18 * time.Millisecond
	// Under a steady flow each row found adds rowPause, up to floodPoll: larger
	// reads take less from the writers. A pause passes busyPoll only at thousands of rows
	// a second, or when they have stopped.
	rowPause  = 200 * time.Microsecond
	busyPoll  = 4 * time.Millisecond
	floodPoll = 10 * time.Millisecond
	// An enqueue in this process may be into another database, so it is a sign of life
	// only until so many polls for its sake have found nothing.
	vainPolls = 20
)

// pace says when to poll the end of the log.
type pace struct {
	active, enqueued, polled time.Time
	found                    int // rows in the last poll
	vain                     int // early polls since one found a row
}

func (p *pace) next() time.Time {
	pause := p.pause(p.active)
	if p.vain < vainPolls {
		pause = min(pause, p.pause(p.enqueued))
	}
	return p.polled.Add(pause)
}

func (p *pace) pause(sign time.Time) time.Duration {
	busy := min(fastestPoll+time.Duration(p.found)*rowPause, floodPoll)
	return min(max(p.polled.Sub(sign)/4, busy), slowestPoll)
}

// quiet reports whether events have stopped flowing.
func (p *pace) quiet() bool {
	return min(p.polled.Sub(p.active), p.polled.Sub(p.enqueued))/4 > busyPoll
}

// poll reports whether one is due, and if so counts it as made.
func (p *pace) poll(now time.Time) bool {
	if now.Before(p.next()) {
		return false
	}
	if now.Sub(p.polled) < p.pause(p.active) {
		p.vain++
	}
	p.polled, p.found = now, 0
	return true
}

// saw notes a sign of life, with so many new rows.
func (p *pace) saw(now time.Time, rows int) {
	if p.active, p.found = now, p.found+rows; rows > 0 {
		p.vain = 0
	}
}

// listening reports whether an enqueue could bring the next poll forward.
func (p *pace) listening() bool { return p.vain < vainPolls && !p.enqueued.After(p.polled) }

// heard notes an enqueue in this process.
func (p *pace) heard(now time.Time) {
	if p.listening() {
		p.enqueued = now
	}
}
