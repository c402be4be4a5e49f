package core

import (
	"encoding/json"
	"errors"
	"log/slog"
	"strings"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay"
	"github.com/postern/postern/internal/wire"
)

// relayMessages teaches the engine the types of this package.
var relayMessages = relay.Messages[Message]{
	Fill: fillMessage, Describe: describeMessage,
	Classify: func(err error) failure.Failure { return failure.Failure(Classify(err)) },
}

var errBadHeaders = &Failure{Kind: KindPermanent, Code: "bad_headers", Err: errors.New("the stored headers are not a JSON object of strings")}

func fillMessage(m *Message, row *outboxdb.Row, payload []byte, d relay.Delivery) error {
	*m = Message{
		Event: Event{
			ID: row.ID, Source: row.Source, Type: row.Type, Version: row.Version,
			Tenant: row.Tenant, AggregateType: row.AggregateType, AggregateID: row.AggregateID, AggregateVersion: row.AggregateVersion,
			Key: row.Key, Unordered: row.Key == "", Payload: payload, ContentType: row.ContentType,
			CorrelationID: row.CorrelationID, CausationID: row.CausationID, TraceParent: row.TraceParent, TraceState: row.TraceState,
			OccurredAt: row.OccurredAt, AvailableAt: row.AvailableAt, ExpiresAt: row.ExpiresAt,
		},
		Route: d.Route, Topic: row.Topic, Position: row.Position, CreatedAt: row.CreatedAt, Attempt: d.Attempt, Requeued: d.Requeued,
	}
	if row.Headers != nil && json.Unmarshal(row.Headers, &m.Headers) != nil {
		return errBadHeaders
	}
	wire.RestoreCopy(m.Topic, &m.ID, &m.AggregateVersion, m.Headers)
	return nil
}

func describeMessage(m *Message) []slog.Attr {
	_, trace, _ := strings.Cut(m.TraceParent, "-")
	trace, _, _ = strings.Cut(trace, "-")
	return []slog.Attr{
		slog.String("event_id", m.ID), slog.String("event_type", m.Type), slog.String("topic", m.Topic),
		slog.String("aggregate_type", m.AggregateType), slog.String("aggregate_id", m.AggregateID),
		slog.String("correlation_id", m.CorrelationID), slog.String("causation_id", m.CausationID), slog.String("trace_id", trace),
	}
}
