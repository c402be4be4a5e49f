package transporttest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/postern/postern/core"
)

// faultTimeout is the deadline of a call that cannot succeed.
const faultTimeout = 500 * time.Millisecond

// checkRefusal puts a message that the destination refuses among good ones.
func checkRefusal(kind core.FailureKind) func(*session) error {
	return func(s *session) error {
		refuse := s.Refuse[kind]
		if refuse == nil {
			return fmt.Errorf("Refuse[%q] is %w", kind, errUndeclared)
		}
		keys, bad, held := []string{"a", "b", "c"}, 1, -1
		// A deferred message holds nothing back.
		if s.traits.Ordered && s.traits.BatchSize >= 5 && kind != core.KindDeferred {
			keys, bad, held = []string{"b", "a", "b", "b", "c"}, 2, 3
		}
		sent := s.messages(keys...)
		refuse(sent[bad])
		outcomes, err := s.publish(s.patience, sent)
		if err != nil {
			return err
		}

		for i, outcome := range outcomes {
			switch {
			case i == bad:
				err = wantRefusal(outcome, kind)
			case i == held && outcome == nil:
				err = errors.New("acknowledged after an earlier message of its key failed, which Traits.Ordered rules out")
			case i == held:
				err = wantKind(outcome, core.KindUnavailable, core.KindPlain, core.KindRetryable)
			case outcome != nil && kind == core.KindUnavailable:
				err = wantKind(outcome, core.KindUnavailable, core.KindPlain)
			case outcome != nil:
				err = fmt.Errorf("failed for another message's fault: %w", outcome)
			}
			if err != nil {
				return fmt.Errorf("message %d: %w", sent[i].Position, err)
			}
		}

		after := s.messages("d")
		if err := s.resume(after); err != nil {
			return err
		}
		arrived, err := s.arrivals(append(acknowledged(sent, outcomes), after...))
		if err != nil || held < 0 {
			return err
		}
		if _, ok := arrived[sent[held].ID]; ok {
			return fmt.Errorf("message %d arrived after an earlier message of its key failed, which Traits.Ordered rules out", sent[held].Position)
		}
		return nil
	}
}

func wantRefusal(outcome error, kind core.FailureKind) error {
	if err := wantKind(outcome, kind); err != nil {
		return err
	}
	if kind == core.KindDeferred && core.Classify(outcome).Until.IsZero() {
		return errors.New("deferred without a time")
	}
	return nil
}

func wantKind(outcome error, kinds ...core.FailureKind) error {
	if outcome == nil {
		return errors.New("acknowledged early: the destination had not accepted it")
	}
	if kind := core.Classify(outcome).Kind; !slices.Contains(kinds, kind) {
		return fmt.Errorf("the outcome is %q, want one of %q: %w", kind, kinds, outcome)
	}
	return nil
}

func acknowledged(sent []*core.Message, outcomes []error) []*core.Message {
	var done []*core.Message
	for i, m := range sent {
		if outcomes[i] == nil {
			done = append(done, m)
		}
	}
	return done
}

// checkCancelled calls with a context that has ended, as a stopping relay may.
func checkCancelled(s *session) error {
	ctx, cancel := context.WithCancel(s.ctx)
	cancel()
	sent := s.messages("a", "b")[:min(2, s.traits.BatchSize)]
	outcomes, err := s.call(ctx, sent)
	if err != nil {
		return err
	}
	for _, outcome := range outcomes {
		if outcome == nil {
			continue
		}
		if kind := core.Classify(outcome).Kind; kind == core.KindPermanent || kind == core.KindRetryable {
			return fmt.Errorf("a cancelled call blamed a message: %w", outcome)
		}
	}
	after := s.messages("c")
	if err := s.resume(after); err != nil {
		return err
	}
	_, err = s.arrivals(append(acknowledged(sent, outcomes), after...))
	return err
}

func checkDeadline(s *session) error {
	if s.Stall == nil {
		return fmt.Errorf("Stall is %w", errUndeclared)
	}
	return s.survive(s.Stall)
}

func checkOutage(s *session) error {
	if s.Interrupt == nil {
		return fmt.Errorf("Interrupt is %w", errUndeclared)
	}
	return s.survive(s.Interrupt)
}

// survive publishes before, during and after a fault, for which no message may be blamed.
func (s *session) survive(fault func() (restore func())) error {
	before, during, after := s.messages("a", "b"), s.messages("a", "b"), s.messages("a", "b")
	if err := s.deliver(before); err != nil {
		return err
	}
	restore := fault()
	// The first call finds a broken connection, and the second finds none.
	err := s.fail(during)
	if err == nil {
		err = s.fail(during)
	}
	restore()
	if err != nil {
		return err
	}
	if err := s.resume(during); err != nil {
		return err
	}
	if err := s.resume(after); err != nil {
		return err
	}
	return s.arriveInOrder(slices.Concat(before, during, after))
}

func (s *session) fail(messages []*core.Message) error {
	outcomes, err := s.publish(faultTimeout, messages)
	if err != nil {
		return err
	}
	for i, outcome := range outcomes {
		if err := wantKind(outcome, core.KindUnavailable, core.KindPlain); err != nil {
			return fmt.Errorf("message %d, during the fault: %w", messages[i].Position, err)
		}
	}
	return nil
}

// resume repeats messages of distinct keys until all are acknowledged, as the
// relay's probes do.
func (s *session) resume(messages []*core.Message) error {
	if err := s.eventually(func() error { return s.deliver(messages) }); err != nil {
		return fmt.Errorf("delivery did not resume: %w", err)
	}
	return nil
}
