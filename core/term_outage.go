package core

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/postern/postern/internal/keyed"
)

const (
	// Plain errors on this many keys, with no success between, are an outage.
	outageKeys = 3
	firstProbe = 50 * time.Millisecond
	// slowestProbe is overridden only by a destination that asks for longer.
	slowestProbe  = 2 * time.Second
	longestOutage = time.Hour
	// An outage that only plain errors speak for may be a window full of bad events,
	// with good ones beyond it. After spillAfter, it parks them to make room.
	spillAfter = 10 * time.Second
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
	// doubtful holds the streak's failures while other flights may yet excuse them.
	// Their keys stay taken.
	doubtful []setback
	// guessedAt is since when only plain errors have spoken for the outage.
	guessedAt time.Time
	probes    int
}

func (o *outage) on() bool { return o.reason != "" }

// takeProbe takes the message that is most likely to succeed, or returns nil. Among
// equals it takes the newest and any other by turns, since bad events come in runs.
func (t *term) takeProbe(now time.Time) *keyed.Item[*entry] {
	o := &t.outage
	it := t.queue.TakeLeast(func(it *keyed.Item[*entry]) int {
		const shuffle = 1 << 14
		score := int(it.Value.misses) * 2 * shuffle
		if it.Value.parked {
			score += shuffle
		}
		return score + o.probes%2*rand.IntN(shuffle)
	})
	if it != nil {
		o.probes++
		o.pause = min(2*o.pause, slowestProbe)
		o.probeAt = now.Add(o.pause)
	}
	return it
}

// spills reports whether to send whole batches in spite of the outage, and park
// those that fail with no attempt counted.
func (t *term) spills(now time.Time) bool {
	o := &t.outage
	if o.guessedAt.IsZero() || o.probeAt.Sub(now) > slowestProbe {
		return false // The destination has spoken for itself.
	}
	return now.Sub(o.guessedAt) > spillAfter && t.crowded()
}

// judge updates the outage from a flight's results. It puts back the messages
// that are not to blame, and returns the setbacks to park.
func (t *term) judge(f *flight, acknowledged bool, setbacks []setback) []setback {
	o := &t.outage
	stale := f.epoch != o.epoch
	if acknowledged {
		o.streak = o.streak[:0]
	}
	streak := len(o.streak)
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
	setbacks, o.doubtful = append(setbacks, o.doubtful...), nil

	switch {
	case cause != nil && (!stale || !until.IsZero()):
		t.beginOutage(cause, until)
	case o.on() && f.probe && !stale && (acknowledged || slices.ContainsFunc(setbacks, o.answered)):
		t.log.Info("postern: the destination is available again")
		*o = outage{epoch: o.epoch + 1}
	}
	if o.pause == slowestProbe && t.ahead > 0 {
		t.shed(0) // It may last, and other routes can use the memory.
	}

	toPark := setbacks[:0]
	for _, s := range setbacks {
		plain := s.Kind == KindPlain
		if plain && o.on() && o.guessedAt.IsZero() && (cause == nil || cause.Kind == KindPlain) {
			o.guessedAt = time.Now()
		}
		switch {
		case plain && f.spill && !o.guessedAt.IsZero():
			s.excused = true
			toPark = append(toPark, s)
		case s.Kind == KindUnavailable || plain && (o.on() || stale):
			s.entry.misses = min(s.entry.misses+1, math.MaxInt16)
			t.queue.Return(&s.entry.item)
		case plain && len(o.streak) > streak:
			o.doubtful = append(o.doubtful, s)
		default:
			toPark = append(toPark, s)
		}
	}
	if len(o.doubtful) > 0 {
		if t.dispatch(); len(t.flights) == 0 {
			toPark, o.doubtful = append(toPark, o.doubtful...), nil
		}
	}
	return toPark
}

// answered reports whether a failure shows that the destination is there.
func (o *outage) answered(s setback) bool {
	// A transport that declares its outages would have declared this one.
	return s.Kind == KindPermanent || s.Kind == KindDeferred || s.Kind == KindRetryable && o.guessedAt.IsZero()
}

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
	if cause.Kind == KindUnavailable {
		o.guessedAt = time.Time{}
	}
}
