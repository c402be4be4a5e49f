package telemetry_test

import (
	"context"
	"testing"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
)

func TestLossIsCountedOnce(t *testing.T) {
	t.Parallel()
	w, o := watch(t), outboxtest.New(t)
	w.observe(o.URL)
	w.consume(o, inboxtest.Apply, inbox.SourceFunc(func(ctx context.Context, _ inbox.Deliver) error {
		for _, partition := range []int32{0, 0, 1} {
			loss := inbox.Loss{System: "test", Topic: "quotes", Partition: partition, FirstOffset: 10, LastOffset: 14 + int64(partition), Cause: "expired"}
			if err := inbox.CustodyOf(ctx).ReportLoss(ctx, loss); err != nil {
				return err
			}
		}
		<-ctx.Done()
		return nil
	}))
	w.expect(`postern_consumer_lost_messages{consumer="orders",database="shop"} 11`)
}
