package inbox_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

// These stand for what an application has set up.
var (
	ctx     = context.Background()
	db      *sqlx.DB
	pool    *pgxpool.Pool
	outbox  *core.Writer
	source  inbox.Source
	records []struct {
		ID, Key string
		Value   []byte
		Ack     func()
	}

	errTaxServiceDown = errors.New("the tax service is down")
)

func book(context.Context, pgx.Tx, core.Event) error { return nil }
func lookUpTax(context.Context) error                { return nil }

func Example() {
	handler := func(ctx context.Context, tx *sqlx.Tx, e core.Event) error {
		if _, err := tx.ExecContext(ctx, `INSERT INTO orders (quote_id) VALUES ($1)`, e.AggregateID); err != nil {
			return err
		}
		return outbox.Enqueue(ctx, tx, core.Event{Type: "OrderCreated", AggregateType: "ORDER", AggregateID: e.AggregateID})
	}
	consumer, err := inbox.New(inbox.SQLX(db), inbox.Config{Name: "order-service"}, handler)
	if err != nil {
		log.Fatal(err)
	}
	if err := consumer.Run(ctx, source); err != nil {
		log.Fatal(err)
	}
}

func ExampleConsumer_Handle() {
	consumer, err := inbox.New(inbox.Pgx(pool), inbox.Config{Name: "billing"}, book)
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := consumer.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}()
	for _, r := range records {
		if _, err := consumer.Handle(ctx, inbox.Message{ID: r.ID, Key: r.Key, Body: r.Value}); err != nil {
			break // Not acknowledged, so it comes again.
		}
		r.Ack()
	}
}

func ExampleHandler() {
	handler := func(ctx context.Context, _ *sql.Tx, e core.Event) error {
		if e.Type != "QuoteAccepted" {
			return inbox.ErrSkip
		}
		if !json.Valid(e.Payload) {
			return core.Permanent(errors.New("the payload is not JSON"))
		}
		err := lookUpTax(ctx)
		if errors.Is(err, errTaxServiceDown) {
			return core.Unavailable(err)
		}
		return err
	}
	fmt.Println(handler(ctx, nil, core.Event{Type: "QuoteAccepted", Payload: []byte("<quote/>")}))
	// Output: the payload is not JSON
}

func ExampleConfig_orderGuards() {
	cfg := inbox.Config{Name: "search-index", SkipStale: true, HoldEarly: true, GapTimeout: time.Minute}
	if _, err := inbox.New(inbox.Pgx(pool), cfg, book); err != nil {
		log.Fatal(err)
	}
}

func ExampleConfig_batches() {
	cfg := inbox.Config{Name: "ledger", BatchSize: 100}
	if _, err := inbox.New(inbox.Pgx(pool), cfg, book); err != nil {
		log.Fatal(err)
	}
}

func ExampleNewBatch() {
	handler := func(ctx context.Context, tx pgx.Tx, events []core.Event) error {
		var quotes []string
		var orders []core.Event
		for _, e := range events {
			if e.AggregateID == "" {
				return inbox.Blame(e, core.Permanent(errors.New("the event names no quote")))
			}
			quotes = append(quotes, e.AggregateID)
			orders = append(orders, core.Event{Type: "OrderCreated", AggregateType: "ORDER", AggregateID: e.AggregateID, CausationID: e.ID})
		}
		if _, err := tx.Exec(ctx, `INSERT INTO orders (quote_id) SELECT unnest($1::text[])`, quotes); err != nil {
			return err
		}
		return outbox.Enqueue(ctx, core.Pgx(tx), orders...)
	}
	consumer, err := inbox.NewBatch(inbox.Pgx(pool), inbox.Config{Name: "order-service"}, handler)
	if err != nil {
		log.Fatal(err)
	}
	if err := consumer.Run(ctx, source); err != nil {
		log.Fatal(err)
	}
}

func ExampleConfig_decode() {
	cfg := inbox.Config{Name: "payments", Decode: func(m inbox.Message) (core.Event, error) {
		var body struct{ PaymentID, Account string }
		if json.Unmarshal(m.Body, &body) != nil {
			return core.Event{}, errors.New("the body is not a payment")
		}
		m.ID, m.Key = body.PaymentID, body.Account
		return inbox.Decode(m)
	}}
	e, _ := cfg.Decode(inbox.Message{Body: []byte(`{"paymentId": "p-1", "account": "a-7"}`)})
	fmt.Println(e.ID, e.Key)
	// Output: p-1 a-7
}

func ExampleDecode() {
	e, err := inbox.Decode(inbox.Message{
		ContentType: "application/cloudevents+json",
		Body:        []byte(`{"specversion": "1.0", "id": "7", "source": "shop", "type": "Paid", "data": {"total": 5}}`),
	})
	fmt.Println(e.Source, e.ID, e.Type, string(e.Payload), err)
	// Output: shop 7 Paid {"total": 5} <nil>
}
