// Package kafkawire is the form that a message takes as a Kafka record:
// CloudEvents binary mode, plus the headers that Watermill and OpenTelemetry
// read.
package kafkawire

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
)

// AttributePrefix precedes the name of each CloudEvents attribute.
const AttributePrefix = "ce_"

// maxKeptBytes stops one batch with huge headers from pinning its buffer.
const maxKeptBytes = 4 << 20

// Encoder turns messages into records. It reuses its buffers from one batch to
// the next. The zero value is ready to use, by one goroutine at a time.
type Encoder struct {
	records []kgo.Record
	headers []kgo.RecordHeader
	text    []byte
	// prefixed[i] is the header for attributes[i], so that each is built once.
	attributes, prefixed []string
}

// Encode returns a record for each message. The records share the messages'
// payloads, and are valid until the next Encode or Reset.
func (e *Encoder) Encode(batch []*core.Message) []kgo.Record {
	e.Reset()
	e.records = slices.Grow(e.records, len(batch))
	// Not OccurredAt: brokers delete by this time, and may refuse an old one.
	now := time.Now()
	for _, m := range batch {
		r := kgo.Record{Topic: m.Topic, Value: m.Payload, Headers: e.encodeHeaders(m), Timestamp: now}
		if m.Key != "" { // An empty key would be hashed, to one partition.
			r.Key = e.bytes(m.Key)
		}
		if r.Value == nil { // A nil value is a tombstone.
			r.Value = []byte{}
		}
		e.records = append(e.records, r)
	}
	return e.records
}

// Reset lets go of the last batch's payloads.
func (e *Encoder) Reset() {
	clear(e.records)
	e.records, e.headers, e.text = e.records[:0], e.headers[:0], e.text[:0]
	if cap(e.text) > maxKeptBytes {
		e.headers, e.text = nil, nil
	}
}

func (e *Encoder) encodeHeaders(m *core.Message) []kgo.RecordHeader {
	start := len(e.headers)
	for name, value := range m.Attributes {
		e.add(e.prefix(name), value)
	}
	for _, h := range [...]struct{ name, value string }{
		{"content-type", m.ContentType},
		{"_watermill_message_uuid", m.ID},
		{"traceparent", m.TraceParent},
		{"tracestate", m.TraceState},
	} {
		if h.value != "" {
			e.add(h.name, h.value)
		}
	}
	for name, value := range m.Headers {
		e.add(name, value)
	}
	return slices.Clip(e.headers[start:])
}

func (e *Encoder) add(name, value string) {
	e.headers = append(e.headers, kgo.RecordHeader{Key: name, Value: e.bytes(value)})
}

func (e *Encoder) bytes(s string) []byte {
	start := len(e.text)
	e.text = append(e.text, s...)
	return slices.Clip(e.text[start:])
}

func (e *Encoder) prefix(attribute string) string {
	i := slices.Index(e.attributes, attribute)
	if i < 0 {
		i = len(e.attributes)
		e.attributes, e.prefixed = append(e.attributes, attribute), append(e.prefixed, AttributePrefix+attribute)
	}
	return e.prefixed[i]
}
