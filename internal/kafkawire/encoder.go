// Package kafkawire is the form that a message takes as a Kafka record:
// CloudEvents binary mode, plus the headers that Watermill and OpenTelemetry
// read.
package kafkawire

import (
	"slices"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/wire"
)

// maxKeptHeaders stops one batch with very many headers from pinning its buffer.
const maxKeptHeaders = 1 << 16

// Encoder turns messages into records. It reuses its buffers from one batch to
// the next. The zero value is ready to use, by one goroutine at a time.
type Encoder struct {
	records []kgo.Record
	headers []kgo.RecordHeader
}

// Encode returns a record for each message. The records share the messages'
// memory, so nothing may write into their keys, values or header values. They are
// valid until the next Encode or Reset.
func (e *Encoder) Encode(batch []*core.Message) []kgo.Record {
	e.Reset()
	e.records = slices.Grow(e.records, len(batch))
	// Not OccurredAt: brokers delete by this time, and may refuse an old one.
	now := time.Now()
	for _, m := range batch {
		r := kgo.Record{Topic: m.Topic, Value: wire.KafkaValue((*wire.Event)(&m.Event)), Headers: e.encodeHeaders(m), Timestamp: now}
		if m.Key != "" { // An empty key would be hashed, to one partition.
			r.Key = view(m.Key)
		}
		e.records = append(e.records, r)
	}
	return e.records
}

// Reset lets go of the last batch.
func (e *Encoder) Reset() {
	clear(e.records)
	clear(e.headers)
	e.records, e.headers = e.records[:0], e.headers[:0]
	if cap(e.headers) > maxKeptHeaders {
		e.headers = nil
	}
}

func (e *Encoder) encodeHeaders(m *core.Message) []kgo.RecordHeader {
	headers, start := e.headers, len(e.headers)
	wire.KafkaHeaders((*wire.Event)(&m.Event), m.CreatedAt, func(name, value string) {
		headers = append(headers, kgo.RecordHeader{Key: name, Value: view(value)})
	})
	e.headers = headers
	return slices.Clip(headers[start:])
}

// view returns the bytes of s without copying them. It is never nil.
func view(s string) []byte {
	if s == "" {
		return []byte{}
	}
	return unsafe.Slice(unsafe.StringData(s), len(s)) //nolint:gosec // franz-go only reads records.
}
