package inbox

import (
	"bytes"
	"testing"
	"time"

	"github.com/postern/postern/core"
)

// BenchmarkReceive is all that a message costs before it is queued.
func BenchmarkReceive(b *testing.B) {
	e := core.Event{
		ID: core.NewID(), Source: "shop", Type: "Paid", Version: 1, OccurredAt: time.Now(),
		Tenant: "acme", AggregateType: "ORDER", AggregateID: "17", AggregateVersion: 7, Key: "acme:17",
	}
	var headers []Header
	for name, value := range e.Attributes {
		headers = append(headers, Header{"ce_" + name, value})
	}
	data := append(append([]byte("["), bytes.Repeat([]byte(`{"date":"2026-01-02","data":"paid"},`), 450)...), "0]"...)
	envelope := []byte(`{"specversion":"1.0","id":"` + e.ID + `","source":"shop","type":"Paid","data":` + string(data) + `}`)
	r := &run{Consumer: &Consumer{cfg: Config{Decode: Decode}}}
	for name, m := range map[string]Message{
		"binary":                    {Headers: headers, ContentType: "application/json", Body: data},
		"structured":                {ContentType: "application/cloudevents+json", Body: envelope},
		"structured beside headers": {Headers: headers, ContentType: "application/cloudevents+json", Body: envelope},
	} {
		b.Run(name+"/all", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				r.newTask(b.Context(), m)
			}
		})
		b.Run(name+"/alias", func(b *testing.B) {
			t := r.newTask(b.Context(), m)
			b.ReportAllocs()
			for b.Loop() {
				r.hasOtherName(t)
			}
		})
	}
}
