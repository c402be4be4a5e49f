package gormtx

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"gorm.io/gorm"

	"github.com/postern/postern/core"
)

// database makes GORM sessions of transactions that Postern begins on GORM's pool.
type database struct {
	// base has the application's settings, and is never handed out.
	base *gorm.DB
	pool *sql.DB
}

func newDatabase(db *gorm.DB) (database, error) {
	if db == nil || db.Statement == nil {
		return database{}, errors.New("the *gorm.DB is nil, or not from gorm.Open")
	}
	if err := checkUsable(db); err != nil {
		return database{}, err
	}
	switch pool := unprepared(db.Statement.ConnPool).(type) {
	case *sql.DB:
		// Scopes drops the conditions that a NewDB session only hides, and WithContext copies the rest.
		return database{db.Scopes().WithContext(context.Background()), pool}, nil
	case gorm.TxCommitter:
		return database{}, errors.New("the *gorm.DB is in a transaction; pass the one from gorm.Open")
	default:
		return database{}, fmt.Errorf("the *gorm.DB's ConnPool is a %T; open it on a *sql.DB", pool)
	}
}

// Wrap leaves out PrepareStmt's wrapper. In a transaction that prepares each statement
// anew, and its cache would hand one transaction's error to another that waits on it.
func (d database) Wrap(ctx context.Context, tx *sql.Tx) *gorm.DB {
	db := d.base.WithContext(ctx)
	db.Statement.ConnPool = tx
	return db
}

func (database) Unwrap(db *gorm.DB) *sql.Tx { return db.Statement.ConnPool.(*sql.Tx) }

func (database) CoreTx(db *gorm.DB) core.Tx { return Of(db) }
