package outboxdb

import (
	"encoding/json"
	"errors"

	"github.com/postern/postern/internal/wire"
)

// ErrBadHeaders means that a row was not written by Postern.
var ErrBadHeaders = errors.New("the stored headers are not a JSON object of strings")

// Fill sets e to the event that the row stores, or returns [ErrBadHeaders].
func (r *Row) Fill(e *wire.Event, payload []byte) error {
	*e = wire.Event{
		ID: r.ID, Source: r.Source, Type: r.Type, Version: r.Version,
		Tenant: r.Tenant, AggregateType: r.AggregateType, AggregateID: r.AggregateID, AggregateVersion: r.AggregateVersion,
		Key: r.Key, Unordered: r.Key == "", Payload: payload, ContentType: r.ContentType,
		CorrelationID: r.CorrelationID, CausationID: r.CausationID, TraceParent: r.TraceParent, TraceState: r.TraceState,
		OccurredAt: r.OccurredAt, AvailableAt: r.AvailableAt, ExpiresAt: r.ExpiresAt,
	}
	if r.Headers != nil && json.Unmarshal(r.Headers, &e.Headers) != nil {
		return ErrBadHeaders
	}
	return nil
}

// RowFor returns the row that stores an event on a route.
func RowFor(route, topic string, e *wire.Event) NewRow {
	var headers []byte
	if len(e.Headers) > 0 {
		headers, _ = json.Marshal(e.Headers) // A map of strings always encodes.
	}
	return NewRow{
		Route: route, ID: e.ID, Source: e.Source, Topic: topic, Type: e.Type, Version: e.Version, Key: e.Key,
		Tenant: e.Tenant, AggregateType: e.AggregateType, AggregateID: e.AggregateID, AggregateVersion: e.AggregateVersion,
		ContentType: e.ContentType, CorrelationID: e.CorrelationID, CausationID: e.CausationID,
		TraceParent: e.TraceParent, TraceState: e.TraceState, OccurredAt: e.OccurredAt, AvailableAt: e.AvailableAt,
		ExpiresAt: e.ExpiresAt, Headers: string(headers), Payload: e.Payload,
	}
}
