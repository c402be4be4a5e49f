package inbox

import (
	"log/slog"
	"strings"

	"github.com/postern/postern/internal/text"
)

// logger names a message, and nothing of its payload.
func (r *run) logger(t *task) *slog.Logger {
	e := &t.event
	_, trace, _ := strings.Cut(e.TraceParent, "-")
	trace, _, _ = strings.Cut(trace, "-")
	var attrs []any
	for _, a := range [...][2]string{
		{"event_id", t.arrival.ID}, {"source", t.arrival.Source}, {"event_type", e.Type},
		{"aggregate_type", e.AggregateType}, {"aggregate_id", e.AggregateID},
		{"correlation_id", e.CorrelationID}, {"causation_id", e.CausationID}, {"trace_id", trace},
		{"topic", t.message.Receipt.Topic},
	} {
		if a[1] != "" {
			attrs = append(attrs, slog.String(a[0], text.Storable(a[1], maxNameBytes)))
		}
	}
	return r.cfg.Logger.With(attrs...)
}

// callLogger names the messages of one call of the handler.
func (r *run) callLogger(tasks []*task) *slog.Logger {
	if len(tasks) == 1 {
		return r.logger(tasks[0])
	}
	return r.cfg.Logger.With("events", len(tasks), "first_event_id", tasks[0].arrival.ID)
}

func (r *run) logOutcome(t *task, outcome Outcome, f *parking) {
	switch outcome {
	case GivenUp:
		r.logger(t).Warn("inbox effect has given up on a message", "code", t.call.GivenUp.Code, "reason", t.call.GivenUp.Message)
	case Failed:
		r.logger(t).Warn("inbox message failed and is parked", "attempt", t.attempts+1, "code", f.code, "reason", f.message, "next_attempt_at", f.due)
	case Dead:
		r.logger(t).Error("inbox message is dead until an operator retries or discards it", "attempt", t.attempts+1, "code", f.code, "reason", f.message)
	case Conflict:
		r.logger(t).Error("inbox message reuses an id for another payload, type or tenant; it is stored in inbox_conflict and not handled")
	default:
	}
}
