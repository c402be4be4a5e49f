package failure

import (
	"hash/maphash"
	"slices"
	"strings"
	"time"
)

const (
	// Failures on this many keys, with no success between, close a lane.
	outageKeys = 3
	// LongWhile is how long one or two keys may fail, with nothing to compare them
	// with, before their attempts count all the same.
	LongWhile = time.Hour
	// A lane forgets whom it has found at fault once there are this many.
	maxAtFault = 100_000
)

var seed = maphash.MakeSeed()

// Case is the failure of one message, of the caller's type T.
type Case[T any] struct {
	Failure
	Message T
	// Key is never empty, and differs between unordered messages.
	Key string
	// Sent numbers the message's try. Later tries have higher numbers.
	Sent uint64
	// First says that the message has not failed before.
	First bool
	// SingledOut says that it has failed before, and that [Blame.SinglesOut] held when
	// this try began.
	SingledOut bool
	// Overtaken says that a later try succeeded while an earlier one of this message
	// failed. That is reason to park it, but not to count an attempt: the success may
	// have been the last before an outage.
	Overtaken bool
	// Shared says that the rest of its call failed too, as it would if one message of them
	// hung or spoiled the call. It must then fail alone to be at fault.
	Shared bool

	// Excused is set on a message that is parked with nothing to show that it is at
	// fault, and so uses no attempt.
	Excused bool
	// Known is set if it was found at fault before, with this very error.
	Known  bool
	digest uint64
}

// Blame tells one lane's trouble from a message's, by comparing them. A message is at
// fault if it fails again while others of its lane succeed, whatever its error's class.
// The zero value has seen nothing.
type Blame[T any] struct {
	// Outage paces the messages that have failed, and if the lane is closed, all.
	Outage
	// confirmed says that the outage has outlasted a probe, or was announced.
	confirmed bool
	// succeeded is the latest try that did, and asked the latest that asked for a wait.
	succeeded, asked uint64
	// failed holds, for each key that has failed, the try after which a success singles it out.
	failed     map[string]uint64
	lastFailed uint64
	// streak holds the keys that have failed since the last success, with nothing to
	// single them out.
	streak       []string
	failingSince time.Time
	// convicted counts the messages found at fault since the last success with no
	// later try to compare with. Many of those are more likely a new outage.
	convicted int
	// atFault holds a digest of the error of each message that was found at fault, by key.
	// The same error needs no new evidence, and any other may be an outage.
	atFault map[string]uint64
	// undecided holds failures for as long as other tries may yet explain them.
	undecided []Case[T]
}

// Closed reports whether even a message that has not failed must go as a probe.
func (b *Blame[T]) Closed() bool { return len(b.streak) >= outageKeys || b.asked > 0 }

// Out reports whether there is an outage that is worth telling of.
func (b *Blame[T]) Out() bool { return b.confirmed }

// Failing reports whether something has failed since the last success that the
// lane may be to blame for.
func (b *Blame[T]) Failing() bool { return len(b.streak) > 0 }

// FailingSince returns when the first of those failures was.
func (b *Blame[T]) FailingSince() time.Time { return b.failingSince }

// SinglesOut reports whether the lane has had a success since a key last failed.
func (b *Blame[T]) SinglesOut(key string) bool { return b.succeeded > b.failed[key] }

// Succeed takes a try that the destination accepted.
func (b *Blame[T]) Succeed(sent uint64) {
	b.succeeded = max(b.succeeded, sent)
	if b.failed == nil && b.convicted == 0 {
		return
	}
	if b.convicted = 0; sent > b.lastFailed {
		b.failed = nil
	}
	b.reopen(sent)
}

// reopen ends the outage, unless a later try has asked for a wait.
func (b *Blame[T]) reopen(sent uint64) {
	if sent > b.asked {
		b.Outage, b.confirmed, b.asked = Outage{}, false, 0
		b.streak, b.failingSince = nil, time.Time{}
	}
}

// Fail takes a try that failed. The case comes back once, from [Blame.Judge].
func (b *Blame[T]) Fail(now time.Time, c Case[T]) {
	defer func() { b.undecided = append(b.undecided, c) }()
	if c.First {
		delete(b.atFault, c.Key) // That was an earlier message of its key.
	}
	if !c.mayBeOutage() {
		// The destination is there, though it has vouched for no other message.
		b.reopen(c.Sent)
		return
	}
	c.digest = maphash.String(seed, c.Reason())
	c.Known = b.atFault[c.Key] == c.digest
	c.SingledOut, c.Shared = c.SingledOut || c.Known, c.Shared && !c.Known
	if b.failed == nil {
		b.failed = map[string]uint64{}
	}
	// A success that is known already may have come before whatever ended this try.
	// A shared failure shows nothing of this message, which stays singled out if it was.
	if !c.Shared || !c.SingledOut {
		b.lastFailed = max(b.lastFailed, c.Sent, b.succeeded)
		b.failed[c.Key] = max(c.Sent, b.succeeded)
	}
	if (c.SingledOut || c.Overtaken) && !b.On() || b.succeeded > c.Sent {
		return
	}
	if b.failingSince.IsZero() {
		b.failingSince = now
	}
	if len(b.streak) < outageKeys && !slices.Contains(b.streak, c.Key) {
		b.streak = append(b.streak, c.Key)
	}
	f := c.Failure
	if f.Kind == Unavailable && f.Until.After(now) {
		b.asked, b.confirmed = max(b.asked, c.Sent), true
	} else {
		f.Until = time.Time{}
	}
	if b.Closed() || b.On() {
		b.confirmed = b.confirmed || b.probes > 0
		b.Outage.Fail(now, f)
	}
}

func (f Failure) mayBeOutage() bool { return f.Kind == Plain || f.Kind == Unavailable }

// Judge returns the failures to park, and those to try again. While other messages of
// the lane are about to be tried, it keeps the ones that their results will explain.
func (b *Blame[T]) Judge(now time.Time, expecting bool) (park, retry []Case[T]) {
	kept := b.undecided[:0]
	for _, c := range b.undecided {
		overtaken := b.succeeded > c.Sent
		switch {
		case !c.mayBeOutage():
			park = append(park, c)
		case c.Shared:
			retry = append(retry, c)
		case overtaken && c.SingledOut:
			park = append(park, b.convict(c))
		case overtaken:
			c.Overtaken = true
			retry = append(retry, c)
		case expecting && !b.Closed():
			kept = append(kept, c)
		case c.Overtaken && !c.SingledOut, c.SingledOut && b.On():
			c.Excused = true
			park = append(park, c)
		case b.Closed():
			retry = append(retry, c)
		case c.SingledOut:
			if !c.Known {
				b.convicted++
			}
			if c.Excused = b.Failing() || !c.Known && b.convicted >= outageKeys; !c.Excused {
				b.convict(c)
			}
			park = append(park, c)
		case c.Kind == Unavailable:
			b.Outage.Fail(now, c.Failure)
			retry = append(retry, c)
		default:
			c.Excused = b.failingSince.IsZero() || now.Sub(b.failingSince) < LongWhile
			park = append(park, c)
		}
	}
	clear(b.undecided[len(kept):])
	b.undecided = kept
	return park, retry
}

func (b *Blame[T]) convict(c Case[T]) Case[T] {
	if b.atFault == nil || len(b.atFault) >= maxAtFault {
		b.atFault = map[string]uint64{}
	}
	b.atFault[strings.Clone(c.Key)] = c.digest
	return c
}

// Undecided reports whether Judge has kept any failure.
func (b *Blame[T]) Undecided() bool { return len(b.undecided) > 0 }
