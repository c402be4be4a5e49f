package watermill_test

import (
	"context"
	"database/sql"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/transports/watermill"
)

func ExampleOutbox_Publisher() {
	var (
		ctx    context.Context
		tx     *sql.Tx
		routes []core.Route
		msg    *message.Message
	)
	outbox, err := watermill.NewOutbox(watermill.OutboxConfig{
		Writer: core.WriterConfig{Source: "order-service", Routes: routes},
		Describe: func(_ string, msg *message.Message, e *core.Event) error {
			e.Key = msg.Metadata.Get("order_id")
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	err = outbox.Publisher(ctx, tx).Publish("orders", msg)
	log.Print(err)
}

func ExampleOutbox_TakeOver() {
	var (
		ctx    context.Context
		db     *sql.DB
		outbox *watermill.Outbox
	)
	moved, err := outbox.TakeOver(ctx, db, watermill.Forwarder{Topic: "forwarder_topic"})
	log.Print(moved, err)
}

func ExampleNewSource() {
	var (
		ctx        context.Context
		subscriber message.Subscriber
		consumer   *inbox.Consumer
	)
	source, err := watermill.NewSource(subscriber, watermill.SourceConfig{Topics: []string{"orders"}})
	if err != nil {
		log.Fatal(err)
	}
	err = consumer.Run(ctx, source)
	log.Print(err)
}

func ExampleMiddleware() {
	var (
		ctx        context.Context
		db         *sql.DB
		outbox     *watermill.Outbox
		router     *message.Router
		subscriber message.Subscriber
		publisher  message.Publisher
	)
	once, err := watermill.NewMiddleware(inbox.SQL(db), watermill.MiddlewareConfig{
		Inbox:  inbox.Config{Name: "billing", DefaultSource: "order-service"},
		Outbox: outbox, PublishTopic: "invoices",
	})
	if err != nil {
		log.Fatal(err)
	}
	router.AddHandler("billing", "orders", once.Subscriber(subscriber), "invoices", publisher,
		func(msg *message.Message) ([]*message.Message, error) {
			tx, _ := watermill.TxFrom[*sql.Tx](msg.Context())
			_, err := tx.ExecContext(msg.Context(), `INSERT INTO invoice VALUES ($1)`, msg.Metadata.Get("order_id"))
			return []*message.Message{message.NewMessage(core.NewID(), msg.Payload)}, err
		},
	).AddMiddleware(once.Wrap)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return once.Run(ctx) })
	group.Go(func() error { return router.Run(ctx) })
	log.Print(group.Wait())
}
