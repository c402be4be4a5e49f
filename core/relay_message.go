package core

import (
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

var errBadHeaders = &Failure{Kind: KindPermanent, Code: "bad_headers", Err: outboxdb.ErrBadHeaders}

func fillMessage(m *Message, row *outboxdb.Row, payload []byte, d relay.Delivery) error {
	m.Route, m.Topic, m.Position, m.CreatedAt, m.Attempt, m.Requeued = d.Route, row.Topic, row.Position, row.CreatedAt, d.Attempt, d.Requeued
	if row.Fill((*wire.Event)(&m.Event), payload) != nil {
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
