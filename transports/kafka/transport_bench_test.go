package kafka_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postern/postern/core"
)

func typicalBatch(size int) []*core.Message {
	batch := make([]*core.Message, size)
	for i := range batch {
		aggregate := fmt.Sprint("quote-", i)
		batch[i] = &core.Message{Route: "route", Topic: "events", Event: core.Event{
			ID: core.NewID(), Source: "quote-service", Type: "QuoteAccepted", Version: 1, OccurredAt: time.Now(),
			Tenant: "acme", AggregateType: "QUOTE", AggregateID: aggregate, AggregateVersion: 7, Key: "acme:" + aggregate,
			ContentType: "application/json", Payload: fmt.Appendf(nil, `{"a":"%x","b":%q}`, noise(100), strings.Repeat("x", 297)),
		}}
	}
	return batch
}

func BenchmarkPublish(b *testing.B) {
	cluster := newFake(b, kfake.SeedTopics(8, "events"), kfake.BlackholeProduce())
	producer := newProducer(b, cluster.ListenAddrs())
	for _, size := range []int{1, 250, 500, 1000, 2000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			batch := typicalBatch(size)
			b.ReportAllocs()
			for b.Loop() {
				require.NoError(b, errors.Join(producer.Publish(b.Context(), batch)...))
			}
			b.ReportMetric(float64(b.N*size)/b.Elapsed().Seconds(), "events/s")
		})
	}
}
