package core

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"
)

const (
	// Plain errors on this many keys, with no success between, are an outage.
	outageKeys = 3
	firstProbe = 50 * time.Millisecond
	// slowestProbe is overridden only by a destination that asks for longer.
	slowestProbe  = 2 * time.Second
	longestOutage = time.Hour
)

// outage tells a destination's trouble from a message's.
type outage struct {
	reason  string // empty while there is none
	probeAt time.Time
	pause   time.Duration
	// epoch counts the outages that have ended. A flight from an earlier epoch
	// met one, so its failures say nothing new.
	epoch int
	// streak holds the keys with a plain error since the last success.
	streak []string
}

func (o *outage) on() bool { return o.reason != "" }

func (o *outage) probing(now time.Time) {
	o.pause = min(2*o.pause, slowestProbe)
	o.probeAt = now.Add(o.pause)
}

// judge updates the outage from a flight's results. It puts back the messages
// that are not to blame, and returns the other setbacks.
func (t *term) judge(f *flight, acknowledged bool, setbacks []setback) []setback {
	o := &t.outage
	stale := f.epoch != o.epoch
	if acknowledged {
		o.streak = o.streak[:0]
	}
	var cause *setback
	var until time.Time
	for i := range setbacks {
		s := &setbacks[i]
		switch e := s.entry; {
		case s.Kind == KindUnavailable:
			if s.Until.After(until) {
				until = s.Until
			}
			cause = s
		// A message that has failed before, in an outage that has ended or by
		// itself, is more likely at fault than the destination.
		case s.Kind == KindPlain && !acknowledged && !stale && e.misses == 0 && e.attempts == 0:
			key := cmp.Or(e.key, "\x00"+strconv.FormatInt(e.position, 10))
			if len(o.streak) < outageKeys && !slices.Contains(o.streak, key) {
				o.streak = append(o.streak, key)
			}
			if len(o.streak) == outageKeys && cause == nil {
				cause = s
			}
		}
	}

	switch {
	case cause != nil && (!stale || !until.IsZero()):
		t.beginOutage(cause, until)
	case o.on() && f.probe && !stale && (acknowledged || slices.ContainsFunc(setbacks, answered)):
		t.log.Info("postern: the destination is available again")
		*o = outage{epoch: o.epoch + 1}
	}

	return slices.DeleteFunc(setbacks, func(s setback) bool {
		if s.Kind != KindUnavailable && (s.Kind != KindPlain || !o.on() && !stale) {
			return false
		}
		s.entry.misses = min(s.entry.misses+1, math.MaxInt16)
		t.queue.Return(&s.entry.item)
		return true
	})
}

// answered reports whether a failure shows that the destination is there.
func answered(s setback) bool { return s.Kind == KindPermanent || s.Kind == KindDeferred }

func (t *term) beginOutage(cause *setback, until time.Time) {
	o, now := &t.outage, time.Now()
	first := !o.on()
	o.reason = cmp.Or(reason(cause.Err), cause.Code)
	if first {
		o.pause, o.probeAt = firstProbe, now.Add(firstProbe)
		t.log.Warn("postern: the destination is unavailable; probing", "code", cause.Code, "reason", o.reason)
	}
	if until.After(o.probeAt) {
		o.probeAt = now.Add(min(until.Sub(now), longestOutage))
	}
	if !first && o.pause == slowestProbe && t.ahead > 0 {
		t.shed(0) // It may last, and other routes can use the memory.
	}
}
