package core_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

func ExampleWriter_Cancel() {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "order-service", Routes: []core.Route{{Name: "orders"}}})
	if err != nil {
		log.Fatal(err)
	}
	ctx, tx, orderID := context.Background(), new(coretest.Tx), "17"

	// When the order is placed:
	err = outbox.Enqueue(ctx, tx, core.Event{
		ID: "payment-timeout/" + orderID, Type: "PaymentTimedOut", AggregateID: orderID,
		AvailableAt: time.Now().Add(30 * time.Minute),
	})
	if err != nil {
		log.Fatal(err)
	}

	// When it is paid, in that transaction:
	inTime, err := outbox.Cancel(ctx, tx, "payment-timeout/"+orderID)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(inTime, len(tx.Messages()), tx.Cancelled())
	// Output: true 0 [payment-timeout/17]
}
