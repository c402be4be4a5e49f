package ops

import (
	"encoding/json"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

func findInbox(tx *bounded.Tx, f Filter, step walk) ([]Event, error) {
	if f.AggregateType != "" {
		return nil, errorf(ErrInvalid, "the inbox does not store the aggregate's type; select by its id")
	}
	if f.Consumer != "" {
		if _, err := consumerNames(tx, f.Consumer); err != nil {
			return nil, err
		}
	}
	page := inboxdb.Walk{Ascending: step.ascending, Limit: step.limit, ByParking: !step.parkedBy.IsZero()}
	if a := step.after; a != nil {
		page.After = &inboxdb.Place{At: a.At, Ref: inboxdb.Ref{Consumer: a.Consumer, Source: a.Source, ID: a.ID}}
	}
	messages, err := inboxdb.Find(tx, f.forInbox(step), page)
	events := make([]Event, len(messages))
	for i, m := range messages {
		events[i] = Event{
			Kind: Inbox, ID: m.ID, Consumer: m.Consumer, Status: m.Status, Type: m.Type, Source: m.Source, Topic: m.Topic, Key: m.Key,
			Tenant: m.Tenant, AggregateID: m.AggregateID, AggregateVersion: m.AggregateVersion, CorrelationID: m.CorrelationID,
			CreatedAt: m.ReceivedAt, SettledAt: m.FinishedAt, UpdatedAt: m.ParkedAt, NextAttemptAt: m.NextAttemptAt,
			Attempts: m.Attempts, ErrorCode: m.ErrorCode, ErrorMessage: m.ErrorMessage, BlockedBy: m.BlockedBy, Erased: m.Erased,
			Duplicates: m.Duplicates, Conflicts: m.Conflicts, Receipt: m.Receipt,
		}
	}
	return events, err
}

// findForgotten returns the messages of some outbox events of which only a history is left.
func findForgotten(tx *bounded.Tx, sent []Event) ([]Event, error) {
	originals := map[inboxdb.Ref]Event{}
	for _, e := range sent {
		originals[e.inboxRef()] = e
	}
	messages, err := inboxdb.FindForgotten(tx, inboxRefs(sent))
	events := make([]Event, len(messages))
	for i, m := range messages {
		e := originals[inboxdb.Ref{Source: m.Source, ID: m.ID}]
		events[i] = Event{
			Kind: Inbox, ID: m.ID, Consumer: m.Consumer, Status: StatusForgotten, Type: e.Type, Source: m.Source,
			Tenant: e.Tenant, AggregateID: e.AggregateID, CreatedAt: m.ReceivedAt,
		}
	}
	return events, err
}

func (f Filter) forInbox(step walk) inboxdb.Filter {
	return inboxdb.Filter{
		IDs: f.IDs, Statuses: f.Statuses, Consumer: f.Consumer, Type: f.Type, Source: f.Source, Topic: f.Topic, Tenant: f.Tenant,
		AggregateID: f.AggregateID, CorrelationID: f.CorrelationID, ErrorCode: f.ErrorCode, Cause: f.Cause,
		Since: f.Since, Until: f.Until, Horizon: step.horizon,
	}
}

func (e Event) inboxRef() inboxdb.Ref {
	return inboxdb.Ref{Consumer: e.Consumer, Source: e.Source, ID: e.ID}
}

func inboxRefs(batch []Event) []inboxdb.Ref {
	refs := make([]inboxdb.Ref, len(batch))
	for i, e := range batch {
		refs[i] = e.inboxRef()
	}
	return refs
}

// retryInbox makes the batch's parked messages due, and parks its discarded ones again.
func retryInbox(tx *bounded.Tx, batch []Event, due []string) (int64, error) {
	retried, err := inboxdb.Retry(tx, inboxRefs(batch), due)
	if err != nil {
		return 0, err
	}
	for i, e := range batch {
		if e.Status != StatusDiscarded {
			continue
		}
		restored, err := inboxdb.Restore(tx, e.inboxRef(), due[i])
		if err != nil {
			return 0, err
		}
		if restored {
			retried++
		}
	}
	return retried, nil
}

func whyNotRestorable(e Event) string {
	if e.Kind == Inbox && e.Status == StatusDiscarded && e.Erased {
		return "its payload is gone; have the consumer forget the event, then replay it from its outbox"
	}
	return ""
}

func (d *Detail) readInboxContent(tx *bounded.Tx, content bool) (err error) {
	if content {
		if d.Conflicting, err = inboxdb.ConflictingBodies(tx, d.inboxRef()); err != nil {
			return err
		}
	}
	stored, err := inboxdb.ReadStored(tx, d.inboxRef())
	if stored == nil {
		return err
	}
	var sealed wire.Stored
	err = json.Unmarshal([]byte(stored.Envelope), &sealed)
	d.PayloadBytes, d.Payload = len(stored.Body), stored.Body
	d.describe(sealed, content)
	return err
}
