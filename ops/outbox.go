package ops

import (
	"slices"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg/bounded"
)

// findOutbox returns events in the order of the log. For a filter of the Workflow
// kind, it finds the rows that the commands travel as.
func findOutbox(tx *bounded.Tx, f Filter, step walk) ([]Event, error) {
	c, err := readCursors(tx, f.Route)
	if err != nil {
		return nil, err
	}
	rows, err := outboxdb.FindEvents(tx, c, f.forOutbox(step), step.forOutbox())
	return fromOutbox(Outbox, rows), err
}

func findCommands(tx *bounded.Tx, f Filter, step walk) ([]Event, error) {
	if f.Source != "" || f.AggregateType != "" {
		return nil, errorf(ErrInvalid, "commands have no source and no aggregate type")
	}
	if f.Route != "" {
		if _, err := readCursors(tx, f.Route); err != nil {
			return nil, err
		}
	}
	rows, err := outboxdb.FindCommands(tx, f.forOutbox(step), step.forOutbox())
	return fromOutbox(Workflow, rows), err
}

func (f Filter) forOutbox(step walk) outboxdb.Filter {
	statuses := make([]outboxdb.Status, len(f.Statuses))
	for i, status := range f.Statuses {
		statuses[i] = outboxdb.Status(status)
	}
	if step.asCounted && f.Kind != Workflow && slices.Contains(f.Statuses, StatusPending) {
		statuses = append(statuses, StatusPublishing)
	}
	return outboxdb.Filter{
		IDs: f.IDs, Statuses: statuses, Route: f.Route, Type: f.Type, Source: f.Source, Topic: f.Topic,
		Tenant: f.Tenant, AggregateType: f.AggregateType, AggregateID: f.AggregateID, CorrelationID: f.CorrelationID,
		ErrorCode: f.ErrorCode, Cause: f.Cause, NoTenant: f.NoTenant, NoAggregateType: f.NoAggregateType,
		Since: f.Since, Until: f.Until, ByDelivery: f.ByDelivery, Commands: f.Kind == Workflow,
		Positions: step.positions, Copies: step.copies, ParkedBy: step.parkedBy, AsCounted: step.asCounted, Floor: step.floor,
	}
}

func (w walk) forOutbox() outboxdb.Walk {
	step := outboxdb.Walk{Ascending: w.ascending, Limit: w.limit}
	if w.after != nil {
		step.After = &outboxdb.Event{Position: w.after.Position, CreatedAt: w.after.At, ID: w.after.ID}
	}
	return step
}

func fromOutbox(kind Kind, rows []outboxdb.Event) []Event {
	events := make([]Event, len(rows))
	for i, e := range rows {
		events[i] = Event{
			Kind: kind, ID: e.ID, Route: e.Route, Status: string(e.Status), Type: e.Type, Source: e.Source, Topic: e.Topic, Key: e.Key,
			Tenant: e.Tenant, AggregateType: e.AggregateType, AggregateID: e.AggregateID, AggregateVersion: e.AggregateVersion,
			CorrelationID: e.CorrelationID, CausationID: e.CausationID, TraceID: e.TraceID,
			CreatedAt: e.CreatedAt, SettledAt: e.SettledAt, UpdatedAt: e.UpdatedAt, NextAttemptAt: e.NextAttemptAt,
			MovedAt: e.MovedAt, ExpiresAt: e.ExpiresAt, Attempts: e.Attempts, ErrorCode: e.ErrorCode, ErrorMessage: e.ErrorMessage, BlockedBy: e.BlockedBy,
			Erased: e.Erased, Position: e.Position, ProcessInstanceID: e.ProcessInstanceID,
		}
	}
	return events
}
