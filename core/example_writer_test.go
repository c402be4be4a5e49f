package core_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/coretest"
)

func ExampleNewWriter() {
	outbox, err := core.NewWriter(core.WriterConfig{
		Source: "quote-service",
		Routes: []core.Route{
			{Name: "quotes", Match: core.Aggregate("QUOTE"), Topic: "cpq.quote.events.v1"},
			{Name: "audit", Match: core.Type("QuoteAccepted", "QuoteRejected")},
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	var tx coretest.Tx
	err = outbox.Enqueue(context.Background(), &tx, core.Event{Type: "QuoteAccepted", AggregateType: "QUOTE", AggregateID: "q-17"})
	if err != nil {
		log.Fatal(err)
	}
	for _, m := range tx.Messages() {
		fmt.Println(m.Route, m.Topic, m.Key)
	}
	// Output:
	// quotes cpq.quote.events.v1 q-17
	// audit audit q-17
}

func ExampleWriter_Enqueue() {
	var (
		db     *sql.DB
		outbox *core.Writer
	)
	accept := func(ctx context.Context, id string, body []byte) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()

		var version int64
		err = tx.QueryRowContext(ctx,
			`UPDATE quote SET status = 'ACCEPTED', version = version + 1 WHERE id = $1 RETURNING version`, id).Scan(&version)
		if err != nil {
			return err
		}
		err = outbox.Enqueue(ctx, tx, core.Event{
			Type: "QuoteAccepted", Tenant: "acme",
			AggregateType: "QUOTE", AggregateID: id, AggregateVersion: version,
			Payload: body,
		})
		if err != nil {
			return err
		}
		return tx.Commit()
	}
	if err := accept(context.Background(), "q-17", []byte(`{"total":120}`)); err != nil {
		log.Fatal(err)
	}
}

func ExampleWriter_Enqueue_delayed() {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: []core.Route{{Name: "quotes"}}})
	if err != nil {
		log.Fatal(err)
	}
	ctx, tx := context.Background(), new(coretest.Tx)

	reminder := core.Event{ID: "remind-q-17", Type: "QuoteExpiring", AvailableAt: time.Now().Add(72 * time.Hour)}
	for range 2 {
		err := outbox.Enqueue(ctx, tx, reminder)
		fmt.Println(errors.Is(err, core.ErrDuplicate))
	}
	// Output:
	// false
	// true
}

func ExamplePgx() {
	var (
		ctx    context.Context
		pool   *pgxpool.Pool
		outbox *core.Writer
	)
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "QuoteAccepted", AggregateID: "q-17"})
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleBeginFunc() {
	var (
		ctx    context.Context
		pool   *pgxpool.Pool
		outbox *core.Writer
		id     string
	)
	err := core.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		e := core.Event{Type: "QuoteAccepted", AggregateType: "QUOTE", AggregateID: id}
		err := tx.QueryRow(ctx, `UPDATE quote SET version = version + 1 WHERE id = $1 RETURNING version`, id).Scan(&e.AggregateVersion)
		if err != nil {
			return err
		}
		return outbox.Enqueue(ctx, core.Pgx(tx), e)
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleWithCorrelation() {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: []core.Route{{Name: "quotes"}}})
	if err != nil {
		log.Fatal(err)
	}
	var tx coretest.Tx
	ctx := core.WithCorrelation(context.Background(), "request-42")
	if err := outbox.Enqueue(ctx, &tx, core.Event{Type: "QuoteAccepted"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(tx.Messages()[0].CorrelationID)
	// Output: request-42
}
