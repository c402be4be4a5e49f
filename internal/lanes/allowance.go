package lanes

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"strconv"
	"time"
)

// Allowance keeps to limits that several instances share. They take turns: each makes one
// from what is in use, takes what it may, and stores [Allowance.Used] for the next.
type Allowance struct {
	total, lane Limit
	now         float64
	calls       map[ID]int
	allCalls    int
	used        Used
	wait        time.Duration
}

// Used says until when each rate is used up, in Unix seconds. It leaves out the rates that are not.
type Used map[string]float64

// slotWait is how often an instance asks for a slot that another has.
const slotWait = 20 * time.Millisecond

// NewAllowance takes over used, and calls, which are the ones in flight on all instances.
// now is in Unix seconds, on a clock that they share.
func NewAllowance(total, lane Limit, now float64, calls map[ID]int, used Used) *Allowance {
	a := &Allowance{total: total, lane: lane, now: now, calls: calls, used: used}
	if used == nil {
		a.used = Used{}
	}
	for _, n := range calls {
		a.allCalls += n
	}
	return a
}

// laneName is short and ASCII, so that any database can store it.
func (a *Allowance) laneName(id ID) string {
	if a.lane.Rate == 0 {
		return ""
	}
	sum := sha256.Sum256([]byte(strconv.Quote(id.Name) + id.Tenant))
	return hex.EncodeToString(sum[:8])
}

// ahead returns the seconds of a rate that are used. They may have been stored under a lower
// rate, or before the clock was set back, and are then cut down to a burst's.
func (a *Allowance) ahead(name string, rate float64) float64 {
	ahead := max(0, a.used[name]-a.now)
	if most := float64(burst(rate)) / rate; ahead > most {
		a.used[name], ahead = a.now+most, most
	}
	return ahead
}

func (a *Allowance) allows(l Limit, name string, calls int) bool {
	var wait time.Duration
	if l.Rate > 0 {
		// A microsecond allows for the rounding of a Unix time.
		if over := a.ahead(name, l.Rate) - float64(burst(l.Rate)-1)/l.Rate; over > 1e-6 {
			wait = time.Duration(min(over, time.Hour.Seconds()) * float64(time.Second))
		}
	}
	if l.Concurrency > 0 && calls >= l.Concurrency {
		wait = max(wait, slotWait)
	}
	if wait > 0 && (a.wait == 0 || wait < a.wait) {
		a.wait = wait
	}
	return wait == 0
}

// Open reports whether the total limit allows another call.
func (a *Allowance) Open() bool { return a.allows(a.total, "", a.allCalls) }

// Take counts a call of a lane, if the limits allow it.
func (a *Allowance) Take(id ID) bool {
	if !a.Open() || !a.allows(a.lane, a.laneName(id), a.calls[id]) {
		return false
	}
	a.count(id, 1)
	return true
}

// Return gives back a call that is not made after all.
func (a *Allowance) Return(id ID) { a.count(id, -1) }

func (a *Allowance) count(id ID, n int) {
	a.calls[id] += n
	a.allCalls += n
	spend := func(name string, rate float64) {
		if rate > 0 {
			a.used[name] = max(a.now, a.used[name]) + float64(n)/rate
		}
	}
	spend("", a.total.Rate)
	spend(a.laneName(id), a.lane.Rate)
}

// Wait returns how soon something that was refused may be allowed, or zero if nothing was.
func (a *Allowance) Wait() time.Duration { return a.wait }

// Used returns what the next instance needs to know of the rates.
func (a *Allowance) Used() Used {
	maps.DeleteFunc(a.used, func(_ string, until float64) bool { return until <= a.now })
	return a.used
}
