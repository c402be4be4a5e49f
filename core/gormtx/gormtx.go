package gormtx

import (
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

var errNoTransaction = errors.New("the *gorm.DB is not in a transaction; pass the one that Transaction or Begin gives you")

// Of returns the transaction that db is in.
//
// GORM has one type for a pool and a transaction, so the compiler cannot tell
// them apart. Given a pool, on which the event would commit without the business
// change, Of returns a Tx on which every call fails.
func Of(db *gorm.DB) core.Tx {
	if db == nil || db.Statement == nil {
		return pg.InvalidTx{Err: errNoTransaction}
	}
	if db.Error != nil {
		return pg.InvalidTx{Err: fmt.Errorf("the *gorm.DB has already failed: %w", db.Error)}
	}
	if db.DryRun {
		return pg.InvalidTx{Err: errors.New("the *gorm.DB is in DryRun mode, and so would not store the business change")}
	}
	conn := db.Statement.ConnPool
	// PrepareStmt's wrapper answers a failed query with a row that panics.
	for prepared, ok := conn.(*gorm.PreparedStmtTX); ok; prepared, ok = conn.(*gorm.PreparedStmtTX) {
		conn = prepared.Tx
	}
	if tx, ok := conn.(core.Tx); ok {
		return tx
	}
	return pg.InvalidTx{Err: errNoTransaction}
}
