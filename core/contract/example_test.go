package contract_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/contract"
	"github.com/postern/postern/inbox"
)

type Accepted struct {
	QuoteID string `json:"quoteId"`
	Cents   int64  `json:"cents"`
}

var QuoteAccepted = contract.Define[Accepted]("QuoteAccepted", 2).WithSchema(`{
	"type": "object",
	"required": ["quoteId", "cents"],
	"properties": {"cents": {"type": "integer", "minimum": 0}}
}`)

type AcceptedV1 struct {
	QuoteID string `json:"quoteId"`
	Euros   int64  `json:"euros"`
}

var QuoteAcceptedV1 = contract.Define[AcceptedV1]("QuoteAccepted", 1)

func ExampleType_Enqueue() {
	var (
		ctx    context.Context
		tx     *sql.Tx
		routes []core.Route
	)
	outbox, err := core.NewWriter(core.WriterConfig{
		Source: "quote-service",
		Routes: routes,
		Check:  contract.Check(QuoteAccepted),
	})
	if err != nil {
		log.Fatal(err)
	}
	err = QuoteAccepted.Enqueue(ctx, outbox, tx, Accepted{QuoteID: "q-42", Cents: 1999},
		core.Event{AggregateType: "QUOTE", AggregateID: "q-42"})
	fmt.Println(err)
}

func ExampleType_WithSchema() {
	_, err := QuoteAccepted.Event(Accepted{QuoteID: "q-42", Cents: -1}, core.Event{})
	fmt.Println(err)
	// Output: postern: event "QuoteAccepted" version 2: invalid event: the payload breaks its schema at #/properties/cents/minimum
}

func ExampleMux() {
	var db *sql.DB

	var mux contract.Mux[*sql.Tx]
	contract.Handle(&mux, QuoteAccepted, func(ctx context.Context, tx *sql.Tx, e core.Event, a Accepted) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO invoice VALUES ($1, $2, $3)`, e.Tenant, a.QuoteID, a.Cents)
		return err
	})
	contract.Upgrade(&mux, QuoteAcceptedV1, QuoteAccepted, func(old AcceptedV1) (Accepted, error) {
		return Accepted{QuoteID: old.QuoteID, Cents: old.Euros * 100}, nil
	})
	consumer, err := inbox.New(inbox.SQL(db), inbox.Config{Name: "billing"}, mux.Dispatch)
	if err != nil {
		log.Fatal(err)
	}
	log.Print(consumer.Run(context.Background()))
}
