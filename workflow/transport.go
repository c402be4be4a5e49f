package workflow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/postern/postern/core"
)

// pollPause is the wait before a command looks again at what it is waiting for.
// It grows to maxPollPause as a call stays unanswered.
const (
	pollPause    = time.Second
	maxPollPause = 5 * time.Second
)

var errNotCommand = &core.Failure{
	Kind: core.KindPermanent, Code: "not_a_command",
	Err: errors.New("the message is not a command that a workflow.Writer submitted to this database, or it was erased"),
}

// transport is a Worker as the relay sees it.
type transport struct{ *Worker }

// Traits keeps commands apart, so that a slow one delays no other.
func (t transport) Traits() core.Traits {
	return core.Traits{BatchSize: 1, Concurrency: t.cfg.Concurrency}
}

func (t transport) Publish(ctx context.Context, batch []*core.Message) []error {
	outcomes := make([]error, len(batch))
	for i, m := range batch {
		err := t.deliver(ctx, m)
		// A process may go on without a message, so a DEAD one holds back no other.
		if err != nil && m.Type == string(CorrelateMessage) {
			failure := core.Classify(err)
			failure.HoldsNothing = true
			err = &failure
		}
		outcomes[i] = err
	}
	return outcomes
}

func (t transport) deliver(ctx context.Context, m *core.Message) error {
	var p payload
	readable := json.Unmarshal(m.Payload, &p) == nil && p.Name != ""
	past, err := t.store.progress(ctx, m.ID, t.cfg.Grace)
	switch {
	case err != nil || past.completed:
		return err
	case past.replacedBy != "":
		return superseded("replaced", fmt.Errorf("it was discarded, and command %s has taken its place; discard it again", past.replacedBy))
	case past.remembered != "":
		return t.complete(ctx, m.ID, []string{past.remembered})
	case !readable:
		return errNotCommand
	case past.failedOver:
		past.running = t.longestCall()
		if err := t.store.presume(ctx, m.ID, past.running); err != nil {
			return err
		}
	}
	c := Command{
		ID: past.firstID, Type: CommandType(m.Type), Tenant: m.Tenant, Name: p.Name, BusinessKey: m.AggregateID,
		Variables: p.Variables, Unmarked: past.unmarked, Fresh: past.attempts == 0 && !past.unmarked,
	}
	// Even a new command may repeat one that a restore has lost, and only the engine knows.
	found, err := t.find(ctx, m.ID, c)
	if err != nil {
		return err
	}
	if len(found) > 0 {
		return t.adopt(ctx, m, past, found)
	}
	// Finding nothing counts only if the last call was over before the look.
	if past.running > 0 {
		pause := min(max((t.longestCall()-past.running)/50, pollPause), maxPollPause, past.running)
		return putOff("in_doubt", pause, errors.New("the last call was not answered, and may still be running in the engine"))
	}
	if past.behind != "" {
		return putOff("behind_command", pollPause, fmt.Errorf("waiting for command %s", past.behind))
	}
	return t.call(ctx, m.ID, c, p, past)
}

// adopt takes the effect of an earlier call as a command's result, unless that
// call was a discarded command's and carried other variables.
func (t transport) adopt(ctx context.Context, m *core.Message, past progress, instances []string) error {
	if past.attempts == 0 {
		t.cfg.Logger.WarnContext(ctx, "postern: workflow: the engine has carried out this command before, though no call is on record, as after a restore",
			slog.String("command", m.ID), slog.String("instance", instances[0]))
	}
	if past.firstID == m.ID {
		return t.complete(ctx, m.ID, instances)
	}
	caller, err := t.store.otherCaller(ctx, m.ID, m.Payload)
	if err != nil {
		return err
	}
	if err := t.complete(ctx, cmp.Or(caller, m.ID), instances); err != nil || caller == "" {
		return err
	}
	return superseded("already_applied", fmt.Errorf(
		"the discarded command %s had taken effect on instance %s, with its own variables; correct them in the engine, and discard this one",
		caller, instances[0]))
}

// superseded fails a command whose work is another's, so nothing need wait for it.
func superseded(code string, reason error) error {
	return &core.Failure{Kind: core.KindPermanent, Code: code, HoldsNothing: true, Err: reason}
}

// call records an attempt and makes it, unless the record is no longer as past
// describes it.
func (t transport) call(ctx context.Context, id string, c Command, p payload, past progress) error {
	// This deadline starts before the recorded one, so a worker that stalls
	// between the two steps sends nothing late.
	limited, cancel := context.WithTimeout(ctx, t.cfg.Timeout)
	defer cancel()
	if claimed, err := t.store.claim(limited, id, past.attempts, t.longestCall()); !claimed {
		return cmp.Or(err, putOff("in_doubt", pollPause, errors.New("another worker has called the engine")))
	}
	instance, err := t.cfg.Engine.Execute(limited, c)
	if err == nil {
		return t.complete(ctx, id, []string{instance})
	}

	waited := past.waited
	if errors.Is(err, ErrNotWaiting) {
		waited, err = notWaiting(waited, p.maxWait())
	} else if _, ended := errors.AsType[endedError](err); !ended {
		return err
	}
	return cmp.Or(t.store.end(ctx, id, past.attempts+1, waited), err)
}

func (t transport) complete(ctx context.Context, id string, instances []string) error {
	// Recording a success is worth a moment of a relay that is stopping.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	return t.record(ctx, id, instances)
}

// notWaiting adds up a message's pauses rather than read the clock, so that an
// outage or a paused route cannot run out its time.
func notWaiting(waited, maxWait time.Duration) (time.Duration, error) {
	if waited >= maxWait {
		// From zero, an operator's retry gets the whole time again.
		return 0, &core.Failure{
			Kind: core.KindPermanent, Code: "never_awaited",
			Err: fmt.Errorf("%w, after %s", ErrNotWaiting, maxWait),
		}
	}
	pause := min(max(waited/2, 250*time.Millisecond), time.Minute, maxWait-waited)
	return waited + pause, putOff("not_waiting", pause, ErrNotWaiting)
}

func putOff(code string, pause time.Duration, reason error) error {
	return &core.Failure{Kind: core.KindDeferred, Code: code, Until: time.Now().Add(pause), Err: reason}
}
