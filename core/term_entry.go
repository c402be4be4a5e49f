package core

import (
	"bytes"
	"encoding/json"
	"errors"
	"strings"
	"time"

	"github.com/postern/postern/internal/keyed"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/wire"
)

// What an entry and a Message take in memory, without their text and body.
const (
	entryBytes   = 128
	messageBytes = 448
)

// entry is a message that a term has taken on and not yet recorded as done.
type entry struct {
	item     keyed.Item[*entry]
	position int64
	key      string
	// message is nil while only the position is kept.
	message *Message
	// line is its parked row's place in its key's line, if it has one.
	line     int64
	size     int32 // of payload and headers
	weight   int32 // its part of window.ahead
	attempts int32
	misses   uint16 // failures put down to an outage

	parked  bool // it came from the parked table, not the log
	flying  bool
	gone    bool // it will not be sent again from memory
	settled bool // the cursor may pass it
}

// arrival is a row of a page.
type arrival struct {
	*entry
	delayedUntil time.Time
	former       bool // it is stored under the route's former name
}

// newArrival keeps the row's message only if it may, and the page has it.
func newArrival(row *outboxdb.Row, route string, keep bool) arrival {
	e := &entry{position: row.Position, size: int32(row.Size), weight: messageBytes}
	a := arrival{entry: e, former: row.Route != route}
	if row.AvailableAt.After(row.CreatedAt) {
		a.delayedUntil = row.AvailableAt
	} else if keep && row.Payload != nil {
		e.message, _ = newMessage(row) // The fetch meets any error again, and reports it.
	}
	if e.message == nil {
		e.key = strings.Clone(row.Key)
		return a
	}
	e.key, e.message.Attempt, e.message.Route = row.Key, 1, route
	e.weight += int32(row.Size + row.TextSize)
	return a
}

func parkedEntry(row outboxdb.Parked) *entry {
	return &entry{
		position: row.Position, key: row.Key, line: row.Line,
		size: int32(row.Size), attempts: int32(row.Attempts), parked: true,
	}
}

var errBadHeaders = &Failure{Kind: KindPermanent, Code: "bad_headers", Err: errors.New("the stored headers are not a JSON object of strings")}

func newMessage(row *outboxdb.Row) (*Message, error) {
	m := &Message{
		Event: Event{
			ID: row.ID, Source: row.Source, Type: row.Type, Version: row.Version,
			Tenant: row.Tenant, AggregateType: row.AggregateType, AggregateID: row.AggregateID, AggregateVersion: row.AggregateVersion,
			Key: row.Key, Unordered: row.Key == "", Payload: bytes.Clone(row.Payload), ContentType: row.ContentType,
			CorrelationID: row.CorrelationID, CausationID: row.CausationID, TraceParent: row.TraceParent, TraceState: row.TraceState,
			OccurredAt: row.OccurredAt, AvailableAt: row.AvailableAt,
		},
		Route: row.Route, Topic: row.Topic, Position: row.Position, CreatedAt: row.CreatedAt,
	}
	if row.Headers != nil && json.Unmarshal(row.Headers, &m.Headers) != nil {
		return nil, errBadHeaders
	}
	wire.RestoreCopy(m.Topic, &m.ID, &m.AggregateVersion, m.Headers)
	return m, nil
}
