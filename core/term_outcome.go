package core

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/redact"
	"github.com/postern/postern/internal/text"
)

const (
	maxErrorBytes = 1 << 10
	// settledPerCheckpoint bounds what a fast route would send again after a crash.
	settledPerCheckpoint = 50_000
)

// setback is the first failure of a key in a flight.
type setback struct {
	Failure
	entry   *entry
	message *Message
	excused bool // it counts no attempt
}

// finish acts on a flight's outcomes, unless it has already been given up.
func (t *term) finish(f *flight, outcomes []error) {
	t.mu.Lock()
	if _, ok := t.flights[f]; !ok {
		t.mu.Unlock()
		return
	}
	t.land(f)
	var unsent []*entry
	var setbacks []setback
	var stopped map[string]bool
	acknowledged, cancelled := false, t.ctx.Err() != nil
	for i, e := range f.entries {
		if i >= len(f.batch) || stopped[e.key] {
			unsent = append(unsent, e)
			continue
		}
		switch err := outcomes[i]; {
		case err == nil:
			acknowledged = true
			t.queue.Done(&e.item)
			t.acknowledge(e)
			continue
		case cancelled || errors.Is(err, errUnsent):
			unsent = append(unsent, e)
		default:
			setbacks = append(setbacks, setback{Failure: Classify(err), entry: e, message: f.batch[i]})
		}
		if stopped == nil {
			stopped = map[string]bool{}
		}
		stopped[e.key] = e.key != ""
	}
	for _, e := range slices.Backward(unsent) {
		t.queue.Return(&e.item)
	}
	counted := t.judge(f, acknowledged, setbacks)
	parks := make([]outboxdb.Park, len(counted))
	for i, s := range counted {
		t.queue.Done(&s.entry.item)
		parks[i] = t.verdict(s)
		t.park(s.entry, parks[i])
	}
	t.note(t.settled >= settledPerCheckpoint)
	if cancelled || !t.stopBy.IsZero() {
		t.work.Send()
	}
	t.account()
	t.dispatch()
	t.mu.Unlock()

	for i, s := range counted {
		if !s.excused {
			t.logSetback(s, parks[i])
		}
	}
}

func (t *term) land(f *flight) {
	delete(t.flights, f)
	t.chargeFetch(-f.fetched)
	for _, e := range f.entries {
		e.flying = false
	}
}

// verdict says how to park a message that has failed.
func (t *term) verdict(s setback) outboxdb.Park {
	p := outboxdb.Park{
		Status: outboxdb.Dead, Attempts: int(s.entry.attempts) + 1,
		Code: text.Storable(s.Code, maxNameBytes), Message: reason(s.Err),
	}
	switch {
	case s.excused:
		p.Status, p.Attempts, p.Wait = outboxdb.Failed, p.Attempts-1, failure.DefaultWait
	case s.Kind == KindPermanent:
		p.Aside = s.HoldsNothing
	case s.Kind == KindDeferred:
		p.Status, p.Attempts, p.Until = outboxdb.Scheduled, p.Attempts-1, s.Until.UTC()
		if checkTime("", s.Until) != nil || s.Until.IsZero() {
			p.Until, p.Wait = time.Time{}, failure.DefaultWait
		}
	default:
		if wait, again := t.route.Retry.Next(p.Attempts); again {
			p.Status, p.Wait = outboxdb.Failed, max(wait, time.Microsecond)
		}
	}
	return p
}

// reason is a transport's error as it is stored and logged.
func reason(err error) string { return text.Storable(redact.Text(err), maxErrorBytes) }

func (t *term) logSetback(s setback, p outboxdb.Park) {
	level := slog.LevelWarn
	switch p.Status {
	case outboxdb.Dead:
		level = slog.LevelError
	case outboxdb.Scheduled:
		level = slog.LevelDebug
	default:
	}
	attrs := []slog.Attr{
		slog.String("status", string(p.Status)), slog.Int("attempt", p.Attempts), slog.Int64("position", s.entry.position),
		slog.String("code", p.Code), slog.String("reason", p.Message),
	}
	if m := s.message; m != nil {
		_, trace, _ := strings.Cut(m.TraceParent, "-")
		trace, _, _ = strings.Cut(trace, "-")
		attrs = append(attrs,
			slog.String("event_id", m.ID), slog.String("event_type", m.Type), slog.String("topic", m.Topic),
			slog.String("aggregate_type", m.AggregateType), slog.String("aggregate_id", m.AggregateID),
			slog.String("correlation_id", m.CorrelationID), slog.String("causation_id", m.CausationID), slog.String("trace_id", trace))
	}
	t.log.LogAttrs(context.Background(), level, "postern: event not delivered", attrs...)
}
