package coretest_test

import (
	"context"
	"fmt"
	"log"
	"testing"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

func newOutbox() *core.Writer {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: []core.Route{{Name: "quotes"}}})
	if err != nil {
		log.Fatal(err)
	}
	return outbox
}

func acceptQuote(ctx context.Context, tx core.Tx, id string) error {
	return newOutbox().Enqueue(ctx, tx, core.Event{Type: "QuoteAccepted", Tenant: "acme", AggregateID: id})
}

func ExampleTx() {
	var tx coretest.Tx
	if err := acceptQuote(context.Background(), &tx, "q-17"); err != nil {
		log.Fatal(err)
	}
	for _, m := range tx.Messages() {
		fmt.Println(m.Route, m.Type, m.Key)
	}
	// Output: quotes QuoteAccepted acme:q-17
}

func TestAcceptQuote(t *testing.T) {
	var tx coretest.Tx
	if err := acceptQuote(t.Context(), &tx, "q-17"); err != nil {
		t.Fatal(err)
	}
	tx.RequireEnqueued(t, core.Event{Type: "QuoteAccepted", AggregateID: "q-17"})
	tx.RequireNotEnqueued(t, core.Event{Type: "QuoteRejected"})
}
