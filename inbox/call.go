package inbox

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/lanes"
)

const (
	// maxLostClaims is how many claims in a row may run out before their message is taken to be the cause.
	maxLostClaims = 5
	// crashSpread scatters the next calls of messages that were in several crashes, so that
	// the one at fault does not take the others with it each time.
	crashSpread = 20 * time.Second
	// gatherResults is how long a result waits for others to share its transaction.
	gatherResults = 2 * time.Millisecond
)

// errSkippedInDoubt gives up in place of a skip, which would leave a charge neither recorded nor undone.
var errSkippedInDoubt = &core.Failure{Kind: core.KindPermanent, Code: "skipped", Err: errors.New("it was skipped after a call that may have had its effect")}

// call is a claim on an effect's message, and what has come of it.
type call struct {
	caller    *caller
	candidate *candidate
	lane      lanes.ID
	// token is zero for a success that came after its claim had ended.
	token   int64
	verdict inboxdb.Verdict
	stored  *inboxdb.ParkedMessage
	inboxdb.Calls
	seed, key string

	step    Step
	result  any
	skipped bool
	// refused says that this call failed permanently.
	refused bool
}

func (k *call) load(stored *inboxdb.ParkedMessage) {
	k.stored, k.Calls, k.key, k.step = stored, stored.Calls, cause.Key(k.seed, stored.Source, stored.ID), StepCall
	if k.GivenUp != nil && !k.Succeeded {
		k.step = StepGiveUp
	}
	// A handler that had this name before may have called too.
	k.Unanswered = k.Unanswered || k.step == StepCall && stored.Attempts > 0
	if k.verdict != inboxdb.Lost {
		k.Lost = 0
	} else if k.Lost++; k.step == StepCall {
		k.Unanswered, k.LostAt = true, time.Now()
	}
}

// needed reports whether the outside is to be called.
func (k *call) needed() bool { return k.verdict == inboxdb.Run && k.step == StepCall }

func (k *call) newTask() *task {
	d := &k.candidate.DueMessage
	// Nothing else of its key is under way, so it needs no line but its own.
	line := fmt.Sprint("\x00\x00\x00\x00", d.Parked)
	return &task{place: place{polled: d.Parked, line: line}, claim: context.Background(), parked: d.Parked, size: d.Size, arrival: dueArrival(d), seed: k.seed, call: k}
}

// after returns what is to be stored with a failure.
func (k *call) after(f *parking) inboxdb.Calls {
	calls := k.Calls
	if f.givesUp {
		calls.GivenUp = &inboxdb.Cause{Refused: k.refused, Code: f.code, Message: f.message}
	}
	return calls
}

// cause is GiveUp's.
func (k *call) cause() error {
	f := &core.Failure{Kind: core.KindRetryable, Code: k.GivenUp.Code, Err: errors.New(k.GivenUp.Message)}
	if k.GivenUp.Refused {
		f.Kind = core.KindPermanent
	}
	if !k.GivenUp.Refused || k.Unanswered {
		f.Err = unknownOutcome{f.Err}
	}
	return f
}

type unknownOutcome struct{ error }

func (unknownOutcome) Is(target error) bool { return target == ErrOutcomeUnknown }

// perform does what a claim calls for, and leaves its outcome to the workers.
func (c *caller) perform(ctx context.Context, t *task, claimedAt time.Time) {
	r, k := c.run, t.call
	r.readStored(t, k.stored)
	switch {
	case k.verdict == inboxdb.Lost:
		t.failure = crashed(k.Lost)
	case isUnavailable(t.undecodable):
		t.failure = decide(r.cfg.Retry, core.Classify(t.undecodable), t.attempts)
	case t.undecodable != nil:
		t.failure = undecodable(t.undecodable)
	case k.step == StepGiveUp && !r.effect.givesUp:
		t.failure = &parking{outcome: Dead, code: "no_give_up", message: "the message was given up, and this instance's effect has no GiveUp"}
	case isPlaceholder(t.arrival.ID) || k.stored.Undated:
		if c.readmit(ctx, t) {
			c.ended(k.candidate, false, nil)
			c.forget(t)
			return
		}
	}
	if t.failure == nil && time.Since(claimedAt) > lease/2 {
		t.failure = interrupted("the instance stood still for so long that its claim may have run out")
	}
	made := t.failure == nil && k.needed()
	var f *failure.Failure
	if made {
		if err := c.makeCall(ctx, t); err != nil {
			f = new(failure.Failure(core.Classify(err)))
			t.failure = c.afterFailure(ctx, t, core.Failure(*f))
		}
	}
	c.ended(k.candidate, made, f)
	c.hand(t)
}

// hand gives the workers a message whose call is over. While other calls are in flight it
// waits a moment for them: each idle worker would otherwise make a transaction of one result.
func (c *caller) hand(t *task) {
	if t.maxBatch = c.run.cfg.BatchSize; t.failure != nil {
		t.maxBatch, t.failure.ofCall = 1, true
	} else if c.run.unbatched.Load() || t.call.token == 0 { // A late success may meet a later claim on its message.
		t.maxBatch = 1
	}
	c.mu.Lock()
	c.gathered = append(c.gathered, t)
	first, last := len(c.gathered) == 1, c.allCalling == 0
	c.mu.Unlock()
	if last {
		c.flush()
	} else if first {
		time.AfterFunc(gatherResults, c.flush)
	}
}

func (c *caller) flush() {
	q, now := c.run.queue, time.Now()
	q.mu.Lock()
	defer q.mu.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.gathered {
		t.since, t.item.Lane = now, q.scheduler.Lane(t.call.lane)
		q.addDue(t)
	}
	c.gathered = nil
	q.work.Signal()
}

// readmit deals with a message that was parked without an id, or by format 1 without a look
// at the cutoff. It reports whether that has ended the claim.
func (c *caller) readmit(ctx context.Context, t *task) (ended bool) {
	r := c.run
	if isPlaceholder(t.arrival.ID) {
		named := r.newTask(ctx, t.message)
		if named.replaces = t.parked; r.hold(ctx, []*task{named}) == nil {
			return true
		}
	} else {
		var v inboxdb.Verdict
		err := r.inTx(ctx, func(tx *transaction) (err error) {
			v, err = r.store.Review(tx, t.parked, newDating(&t.message, &t.event))
			return err
		})
		switch {
		case err == nil && v == inboxdb.Run:
			return false
		case err == nil && v == inboxdb.Forgotten:
			t.forgotten = true
			r.settle(ctx, t, Dead, nil)
			return true
		}
	}
	t.failure = interrupted("the database could not admit it")
	t.failure.due = time.Now().Add(pollInterval)
	return false
}

// answer is how a call ended.
type answer struct {
	result any
	err    error
}

// makeCall waits for the call, but not long after its context has ended. A success counts
// however late it is, and whatever a hook makes of it.
func (c *caller) makeCall(ctx context.Context, t *task) error {
	r, k := c.run, t.call
	ctx, cancel := context.WithTimeout(ctx, r.cfg.Timeout)
	defer cancel()
	// A call that is abandoned must share nothing with the task.
	own, answers, abandoned := *t, make(chan answer), make(chan struct{})
	own.call = new(*k)
	go func() {
		a, succeeded := answer{err: errGoexit}, false
		defer func() {
			if succeeded {
				a.err = nil
			}
			select {
			case answers <- a:
			case <-abandoned:
				if succeeded {
					own.call.token = 0
					own.call.succeed(a.result)
					c.hand(&own)
				}
			}
		}()
		ctx := context.WithValue(context.WithValue(core.CausedBy(ctx, own.event), messageKey{}, &own.message), effectKey{}, own.call.key)
		a.err = r.throughHook(ctx, []*task{&own}, func(ctx context.Context, _ []*task) (err error) {
			a.result, err = r.effect.call(ctx, own.call.key, own.lend())
			succeeded = err == nil
			return err
		})
	}()

	var a answer
	select {
	case a = <-answers:
	case <-ctx.Done():
		select {
		case a = <-answers:
		case <-time.After(abandonAfter):
			close(abandoned)
			r.logger(t).Error("inbox effect's call ignores its context, and is abandoned")
			a.err = errAbandoned
		}
	}
	switch {
	case a.err == nil:
		k.succeed(a.result)
	case core.IsSkip(a.err) && !k.Succeeded:
		if k.Unanswered && r.effect.givesUp {
			return errSkippedInDoubt
		}
		k.skipped = true
	default:
		k.Unanswered = k.Unanswered || !isRefusal(ctx, a.err)
		return markTimeout(ctx, a.err)
	}
	return nil
}

func (k *call) succeed(result any) { k.step, k.result, k.Succeeded = StepRecord, result, true }

// isRefusal reports whether a call is known to have had no effect. No other class of error
// says so: a reset connection or a proxy's 502 can follow the work.
func isRefusal(ctx context.Context, err error) bool {
	network, ok := errors.AsType[net.Error](err)
	return core.Classify(err).Kind == core.KindPermanent && ctx.Err() == nil && (!ok || !network.Timeout())
}

// afterFailure returns how a failed call parks its message. The decision to give up is
// stored before GiveUp runs, so that no crash or retry leads to another call.
func (c *caller) afterFailure(ctx context.Context, t *task, cause core.Failure) *parking {
	r, k := c.run, t.call
	if ctx.Err() != nil {
		return stopped()
	}
	f := decide(r.cfg.Retry, cause, t.attempts)
	if f.outcome == Dead && r.effect.givesUp && !k.Succeeded {
		k.refused, f.givesUp, f.outcome, f.due = cause.Kind == core.KindPermanent, true, Failed, time.Now()
		// An instance that has lost its claim may still be calling, and its success comes first.
		if quiet := k.LostAt.Add(r.cfg.Timeout); quiet.After(f.due) {
			f.due = quiet
		}
	}
	return f
}

// interrupted has a message tried again at once, with no attempt counted.
func interrupted(reason string) *parking {
	return &parking{outcome: Failed, due: time.Now(), code: "interrupted", message: reason}
}

func stopped() *parking { return interrupted("the instance stopped before the outcome was stored") }

// crashed parks a message whose last claims have run out. That uses no attempt, and never
// gives up: the call may have succeeded, and Record have ended the process.
func crashed(lost int) *parking {
	if lost >= maxLostClaims {
		return &parking{outcome: Dead, code: codeCrash, message: fmt.Sprintf("%d instances in a row died or lost the database while they had it", lost)}
	}
	wait := rand.N(time.Duration(lost-1)*crashSpread + 1)
	return &parking{outcome: Failed, due: time.Now().Add(wait), code: codeCrash, message: "the instance that had it died, or lost the database"}
}
