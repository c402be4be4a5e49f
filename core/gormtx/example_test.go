package gormtx_test

import (
	"context"
	"log"

	"gorm.io/gorm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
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
