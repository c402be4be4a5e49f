package gormtx

import (
	"gorm.io/gorm"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/pg/txpool"
)

// Inbox gives a consumer's handlers a *gorm.DB in the consumer's transaction.
//
// Each call of a handler gets a new session, with the handler's context and the
// settings, callbacks and conditions of db. It acts as the one in db.Transaction
// does: a nested Transaction is a savepoint, and Begin is an error. Commit and
// Rollback fail the message. Enqueue with [Of], and in a model's hook under
// tx.Statement.Context.
//
// The consumer is refused if db is not a pool, has failed, or is in DryRun mode.
func Inbox(db *gorm.DB) inbox.Database[*gorm.DB] {
	d, err := newDatabase(db)
	if err != nil {
		return inbox.Database[*gorm.DB](txpool.Invalid[*gorm.DB](err))
	}
	return inbox.Database[*gorm.DB](txpool.Wrap(txpool.SQL(d.pool), d))
}
