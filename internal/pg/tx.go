package pg

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Tx is what core.Tx offers for running statements.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// Row is the one row of a query. A missing row matches sql.ErrNoRows.
type Row interface {
	Scan(dest ...any) error
}

// PgxTx gives a pgx transaction the methods of a database/sql one.
type PgxTx struct{ Tx pgx.Tx }

// ExecContext runs a statement.
func (p PgxTx) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := p.Tx.Exec(ctx, query, args...)
	return affected(tag.RowsAffected()), err
}

// Rollback ends the transaction.
func (p PgxTx) Rollback() error { return p.Tx.Rollback(context.Background()) }

// Affects reports whether a statement returned or changed a row. That is all that a
// transaction with only the methods of core.Tx can answer.
func Affects(ctx context.Context, tx Tx, query string, args ...any) (bool, error) {
	result, err := tx.ExecContext(ctx, query, args...)
	if err != nil {
		return false, err
	}
	rows, err := result.RowsAffected()
	return err == nil && rows > 0, err
}

// QueryRow runs a query that returns one row.
func QueryRow(ctx context.Context, tx Tx, query string, args ...any) Row {
	switch tx := tx.(type) {
	case PgxTx:
		return tx.Tx.QueryRow(ctx, query, args...)
	case interface {
		QueryRowContext(ctx context.Context, query string, args ...any) *sql.Row
	}:
		return tx.QueryRowContext(ctx, query, args...)
	case InvalidTx:
		return tx
	}
	return InvalidTx{fmt.Errorf("a %T cannot run queries; pass a database transaction", tx)}
}

// InvalidTx stands for something that is not a transaction, where only a check at
// run time can tell. Every use returns Err.
type InvalidTx struct{ Err error }

// ExecContext returns Err.
func (i InvalidTx) ExecContext(context.Context, string, ...any) (sql.Result, error) {
	return nil, i.Err
}

// Rollback returns Err.
func (i InvalidTx) Rollback() error { return i.Err }

// Scan returns Err.
func (i InvalidTx) Scan(...any) error { return i.Err }

// SQLState returns the server's error code in err, from pgx or lib/pq, or "".
func SQLState(err error) string {
	if coded, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return coded.SQLState()
	}
	return ""
}

// Null makes the zero value a NULL argument.
func Null[T comparable](v T) any {
	var zero T
	if v == zero {
		return nil
	}
	return v
}

type affected int64

func (a affected) RowsAffected() (int64, error) { return int64(a), nil }
func (affected) LastInsertId() (int64, error)   { return 0, errors.ErrUnsupported }
