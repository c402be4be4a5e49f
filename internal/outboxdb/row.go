package outboxdb

import (
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
)

// columns is what decode reads. The payload of a body over $1 bytes is left out.
const columns = `position, created_at, occurred_at, available_at, expires_at, event_version, aggregate_version,
	octet_length(payload) + coalesce(octet_length(headers), 0),
	CASE WHEN octet_length(payload) + coalesce(octet_length(headers), 0) <= $1::integer THEN payload END,
	headers,
	id, route, source, topic, event_type, content_type, partition_key, tenant_id, aggregate_type, aggregate_id,
	correlation_id, causation_id, traceparent, tracestate`

const (
	colPosition = iota
	colCreatedAt
	colOccurredAt
	colAvailableAt
	colExpiresAt
	colVersion
	colAggregateVersion
	colSize
	colPayload
	colHeaders
	colID       // the first of the text columns
	columnCount = colID + 14
)

// pageFormats asks for text columns as text: the same bytes, for less of the server's time.
var pageFormats = slices.Concat(
	slices.Repeat([]int16{pgx.BinaryFormatCode}, colID),
	slices.Repeat([]int16{pgx.TextFormatCode}, columnCount-colID),
	[]int16{pgx.BinaryFormatCode})

// Row is a row of the log. Payload and Headers are valid only during the call
// that it is passed to.
type Row struct {
	Position, AggregateVersion         int64
	CreatedAt, OccurredAt, AvailableAt time.Time
	ExpiresAt                          time.Time
	Version                            int
	ID, Route, Source, Topic, Type     string
	ContentType, Key                   string
	Tenant, AggregateType, AggregateID string
	CorrelationID, CausationID         string
	TraceParent, TraceState            string
	// Size is the bytes of payload and headers, and TextSize those of the rest.
	Size, TextSize int
	// Payload is nil if the body was too large for a page.
	Payload, Headers []byte

	// text holds that of this row, and if shared, of many others.
	text   strings.Builder
	shared bool
}

// sharedText is how much text rows share.
const sharedText = 8 << 10

// decode reads binary values by hand, and keeps the text that is the last row's too: this
// is the relay's inner loop.
func (r *Row) decode(values [][]byte) {
	r.Position, r.AggregateVersion = bigint(values[colPosition]), bigint(values[colAggregateVersion])
	r.CreatedAt, r.OccurredAt = timestamp(values[colCreatedAt]), timestamp(values[colOccurredAt])
	r.AvailableAt, r.ExpiresAt = timestamp(values[colAvailableAt]), timestamp(values[colExpiresAt])
	r.Version = int(int32(binary.BigEndian.Uint32(values[colVersion])))
	r.Size = int(binary.BigEndian.Uint32(values[colSize]))
	r.Payload, r.Headers = values[colPayload], values[colHeaders]

	texts := values[colID:]
	r.TextSize = 0
	for _, v := range texts {
		r.TextSize += len(v)
	}
	if r.text.Cap()-r.text.Len() < r.TextSize {
		if r.text.Reset(); r.shared {
			r.text.Grow(sharedText)
		}
		r.text.Grow(r.TextSize)
	}
	for i, field := range [...]*string{
		&r.ID, &r.Route, &r.Source, &r.Topic, &r.Type, &r.ContentType, &r.Key, &r.Tenant, &r.AggregateType,
		&r.AggregateID, &r.CorrelationID, &r.CausationID, &r.TraceParent, &r.TraceState,
	} {
		switch v := texts[i]; {
		case *field == string(v):
		case field == &r.Key:
			r.Key = string(v) // It outlasts the rest, while the key has other events.
		default:
			start := r.text.Len()
			r.text.Write(v)
			*field = r.text.String()[start:]
		}
	}
}

func bigint(v []byte) int64 {
	if v == nil {
		return 0
	}
	return int64(binary.BigEndian.Uint64(v))
}

func timestamp(v []byte) time.Time {
	if v == nil {
		return time.Time{}
	}
	const postgresEpoch = 946_684_800_000_000 // 2000-01-01, in Unix microseconds
	return time.UnixMicro(bigint(v) + postgresEpoch).UTC()
}
