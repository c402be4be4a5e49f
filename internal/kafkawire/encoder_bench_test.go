package kafkawire

import (
	"slices"
	"testing"
	"time"

	"github.com/postern/postern/core"
)

func BenchmarkEncode(b *testing.B) {
	now := time.Now()
	batch := slices.Repeat([]*core.Message{{Topic: "events", CreatedAt: now, Event: core.Event{
		ID: core.NewID(), Source: "quote-service", Type: "QuoteAccepted", Version: 1, OccurredAt: now,
		Tenant: "acme", AggregateType: "QUOTE", AggregateID: "17", AggregateVersion: 7, Key: "acme:17",
		ContentType: "application/json", Payload: make([]byte, 512),
	}}}, 100)
	var encoder Encoder
	b.ReportAllocs()
	for b.Loop() {
		encoder.Encode(batch)
	}
}
