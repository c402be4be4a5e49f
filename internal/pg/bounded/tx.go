package bounded

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Args are the values of a statement's @name parameters.
type Args = pgx.NamedArgs

// Tx runs statements that name the schema as @schema@, under its transaction's deadline.
type Tx struct {
	Raw    pgx.Tx
	Schema pg.Schema

	ctx context.Context
}

// Context ends at the transaction's deadline.
func (tx *Tx) Context() context.Context { return tx.ctx }

// Exec runs a statement and returns the number of rows that it changed.
func (tx *Tx) Exec(sql string, args Args) (int64, error) {
	tag, err := tx.Raw.Exec(tx.ctx, tx.Schema.SQL(sql), args)
	return tag.RowsAffected(), err
}

// ExecAll runs statements that share their arguments, and stops at an error.
func (tx *Tx) ExecAll(args Args, statements ...string) error {
	for _, statement := range statements {
		if _, err := tx.Exec(statement, args); err != nil {
			return err
		}
	}
	return nil
}

// Now returns the database's time, which moves on during the transaction.
func (tx *Tx) Now() (time.Time, error) { return Value[time.Time](tx, `SELECT clock_timestamp()`, nil) }

// Row runs a query for one row.
func (tx *Tx) Row(sql string, args Args) pgx.Row {
	return tx.Raw.QueryRow(tx.ctx, tx.Schema.SQL(sql), args)
}

// Structs runs a query and puts each column in the field of its name.
func Structs[T any](tx *Tx, sql string, args Args) ([]T, error) {
	return collect(tx, sql, args, pgx.RowToStructByNameLax[T])
}

// Value runs a query for one row of one column.
func Value[T any](tx *Tx, sql string, args Args) (value T, err error) {
	err = tx.Row(sql, args).Scan(&value)
	return value, err
}

// Values runs a query for one column.
func Values[T any](tx *Tx, sql string, args Args) ([]T, error) {
	return collect(tx, sql, args, pgx.RowTo[T])
}

func collect[T any](tx *Tx, sql string, args Args, scan pgx.RowToFunc[T]) ([]T, error) {
	rows, err := tx.Raw.Query(tx.ctx, tx.Schema.SQL(sql), args)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}
