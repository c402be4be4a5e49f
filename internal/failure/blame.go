package failure

import (
	"slices"
	"time"
)

const (
	// Plain errors on this many keys, with no success between, are an outage.
	outageKeys = 3
	// An outage that only plain errors speak for may be a window full of bad
	// messages, with good ones beyond it. After this long, whole batches are tried.
	batchProbesAfter = 10 * time.Second
)

// Try is what Blame knows of one call to the destination.
type Try struct {
	// Probe says that the call is made in an outage. It then carries one message,
	// unless it is a Batch.
	Probe, Batch bool
	// Shuffle asks for any of the likeliest messages, not the newest. The two take
	// turns, since bad messages come in runs.
	Shuffle bool

	epoch int
}

// Case is the failure of one message, of the caller's type T.
type Case[T any] struct {
	Failure
	Message T
	// Key is never empty, and differs between unordered messages.
	Key string
	// Repeat says that the message has failed before, by itself or in an outage,
	// and so is more likely at fault than the destination.
	Repeat bool
	// Excused is set on a message that is parked only to make room.
	Excused bool
}

// Verdict is what a call's results show.
type Verdict[T any] struct {
	// Park holds the messages that are at fault or excused, and Retry those that
	// met an outage. Either may hold some of earlier calls.
	Park, Retry []Case[T]
	// Began is the failure that began an outage. Ended says that one has ended.
	Began *Failure
	Ended bool
}

// Blame tells a destination's trouble from a message's. The zero value has seen
// no failure.
type Blame[T any] struct {
	Outage
	// epoch counts the outages that have ended. A call from an earlier epoch met
	// one, so its failures say nothing new.
	epoch int
	// streak holds the keys with a plain error since the last success.
	streak []string
	// undecided holds the streak's failures while other calls may yet excuse them.
	undecided []Case[T]
	// guessedAt is since when only plain errors have spoken for the outage.
	guessedAt time.Time
}

// Next returns the kind of call to make next, and the earliest time for it.
// crowded says that the caller has no room for more messages.
func (b *Blame[T]) Next(now time.Time, crowded bool) (Try, time.Time) {
	try := Try{Probe: b.On(), Shuffle: b.probes%2 == 1, epoch: b.epoch}
	// A destination that asks for a long wait has spoken for itself.
	guessed := !b.guessedAt.IsZero() && b.probeAt.Sub(now) <= probePause.Longest
	if guessed && crowded && now.Sub(b.guessedAt) > batchProbesAfter {
		try.Batch = true
		return try, time.Time{}
	}
	return try, b.probeAt
}

// Judge takes a call's failures, and whether any of its messages succeeded. Each
// case comes back once: in this verdict, in a later one, or from [Blame.Undecided].
func (b *Blame[T]) Judge(now time.Time, try Try, succeeded bool, cases []Case[T]) (v Verdict[T]) {
	stale := try.epoch != b.epoch
	if succeeded {
		b.streak = b.streak[:0]
	}
	streak := len(b.streak)
	sign := b.signOfOutage(cases, succeeded || stale)
	cases, b.undecided = append(cases, b.undecided...), nil

	switch {
	case sign != nil && (!stale || !sign.Until.IsZero()):
		if b.Fail(now, *sign) {
			v.Began = sign
		}
		if sign.Kind == Unavailable {
			b.guessedAt = time.Time{}
		}
	case b.On() && try.Probe && !stale && (succeeded || slices.ContainsFunc(cases, b.answered)):
		*b, v.Ended = Blame[T]{epoch: b.epoch + 1}, true
	}

	for _, c := range cases {
		plain := c.Kind == Plain
		if plain && b.On() && b.guessedAt.IsZero() && (sign == nil || sign.Kind == Plain) {
			b.guessedAt = now
		}
		switch {
		case plain && try.Batch && !b.guessedAt.IsZero():
			c.Excused = true
			v.Park = append(v.Park, c)
		case c.Kind == Unavailable || plain && (b.On() || stale):
			v.Retry = append(v.Retry, c)
		case plain && len(b.streak) > streak:
			b.undecided = append(b.undecided, c)
		default:
			v.Park = append(v.Park, c)
		}
	}
	return v
}

// Undecided gives up the cases that wait for other calls' results, to be parked.
// The caller asks once it has no call in flight and none to make.
func (b *Blame[T]) Undecided() (cases []Case[T]) {
	cases, b.undecided = b.undecided, nil
	return cases
}

// signOfOutage extends the streak, unless plain errors say nothing, and returns the
// failure that speaks for an outage, with the longest wait that any asked for.
func (b *Blame[T]) signOfOutage(cases []Case[T], ignorePlain bool) (sign *Failure) {
	var until time.Time
	for i := range cases {
		switch c := &cases[i]; {
		case c.Kind == Unavailable:
			if c.Until.After(until) {
				until = c.Until
			}
			sign = &c.Failure
		case c.Kind == Plain && !ignorePlain && !c.Repeat:
			if len(b.streak) < outageKeys && !slices.Contains(b.streak, c.Key) {
				b.streak = append(b.streak, c.Key)
			}
			if len(b.streak) == outageKeys && sign == nil {
				sign = &c.Failure
			}
		}
	}
	if sign == nil {
		return nil
	}
	return &Failure{Kind: sign.Kind, Code: sign.Code, Until: until, Err: sign.Err}
}

// answered reports whether a failure shows that the destination is there.
func (b *Blame[T]) answered(c Case[T]) bool {
	// A transport that declares its outages would have declared this one.
	return c.Kind == Permanent || c.Kind == Deferred || c.Kind == Retryable && b.guessedAt.IsZero()
}
