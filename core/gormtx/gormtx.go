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
	if err := checkUsable(db); err != nil {
		return pg.InvalidTx{Err: err}
	}
	// PrepareStmt's wrapper answers a failed query with a row that panics.
	if tx, ok := unprepared(db.Statement.ConnPool).(core.Tx); ok {
		return tx
	}
	return pg.InvalidTx{Err: errNoTransaction}
}

func checkUsable(db *gorm.DB) error {
	switch {
	case db.Error != nil:
		return fmt.Errorf("the *gorm.DB has already failed: %w", db.Error)
	case db.DryRun:
		return errors.New("the *gorm.DB is in DryRun mode, and so would not store the business change")
	}
	return nil
}

// unprepared returns the pool or transaction within PrepareStmt's wrappers.
func unprepared(conn gorm.ConnPool) gorm.ConnPool {
	switch prepared := conn.(type) {
	case *gorm.PreparedStmtDB:
		return unprepared(prepared.ConnPool)
	case *gorm.PreparedStmtTX:
		return unprepared(prepared.Tx)
	}
	return conn
}
