package gormtx_test

import (
	"context"
	"log"
	"net/http"

	"gorm.io/gorm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
)

func ExampleOf() {
	var (
		ctx    context.Context
		db     *gorm.DB
		outbox *core.Writer
	)
	err := db.Transaction(func(tx *gorm.DB) error {
		if err := tx.Table("quote").Where("id = ?", "q-17").Update("status", "ACCEPTED").Error; err != nil {
			return err
		}
		return outbox.Enqueue(ctx, gormtx.Of(tx), core.Event{Type: "QuoteAccepted", AggregateID: "q-17"})
	})
	if err != nil {
		log.Fatal(err)
	}
}

type Invoice struct {
	ID      uint
	OrderID string
}

func ExampleInbox() {
	var (
		db     *gorm.DB
		outbox *core.Writer
	)
	consumer, err := inbox.New(gormtx.Inbox(db), inbox.Config{Name: "billing"}, func(ctx context.Context, tx *gorm.DB, e core.Event) error {
		if err := tx.Create(&Invoice{OrderID: e.AggregateID}).Error; err != nil {
			return err
		}
		return outbox.Enqueue(ctx, gormtx.Of(tx), core.Event{Type: "OrderInvoiced", AggregateID: e.AggregateID})
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(consumer.Run(context.Background()))
}

func ExampleBeginner() {
	var (
		db     *gorm.DB
		store  *idempotency.Store
		userOf func(*http.Request) string
	)
	begin, err := gormtx.Beginner(db)
	if err != nil {
		log.Fatal(err)
	}
	once, err := idempotency.Middleware(store, begin, idempotency.HTTPConfig{Scope: userOf})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("POST /orders/{id}/invoice", once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom[*gorm.DB](r.Context())
		if tx.Create(&Invoice{OrderID: r.PathValue("id")}).Error != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
		}
	})))
}
