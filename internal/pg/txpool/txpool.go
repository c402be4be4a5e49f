// Package txpool opens transactions on an application's pool, in the type that
// the application uses.
package txpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

// Pool opens transactions of type T. They are READ COMMITTED whatever the
// server's default, so that a check made after a lock sees what the lock's last
// holder wrote.
type Pool[T any] struct {
	begin func(context.Context) (T, Session, error)
	adapt func(T) core.Tx
	size  func() int
	// pipeline, where the driver has one, does BeginWith in one round trip.
	pipeline func(context.Context, Query) (T, Session, error)
}

// Session is a connection with an open transaction.
type Session interface {
	// Commit runs last, unless it is empty, and commits. pgx sends both together.
	// After an error, the caller rolls back.
	Commit(ctx context.Context, last string) error
	Rollback(context.Context) error
	// Check says, without a round trip, whether a transaction is open. It returns
	// nil, one of txguard's errors, or another if the driver cannot tell.
	Check() error
	// Uses counts the calls made on the transaction, where the driver allows it.
	Uses() (n int, known bool)
	// Release gives the connection back to the pool once the transaction has
	// ended, or closes it, as one to a demoted primary must be.
	Release(ctx context.Context, discard bool)
}

// Watcher is a Session that sees each statement of the transaction that it has lent.
type Watcher interface {
	// BeforeRisk has prepare called once, before the first statement that is not sure
	// to be a plain query. If that fails, the transaction takes no more statements.
	BeforeRisk(prepare func() error)
}

// IsZero reports whether p was made from a nil pool, or not made at all.
func (p Pool[T]) IsZero() bool { return p.begin == nil }

// Size returns the most connections that the pool opens, or 0 if it has no limit.
func (p Pool[T]) Size() int { return p.size() }

// Begin opens a transaction that lasts no longer than ctx. The caller ends it,
// and then releases the session.
func (p Pool[T]) Begin(ctx context.Context) (T, Session, error) { return p.begin(ctx) }

// Query is a statement that returns one value, or two if Second is set.
type Query struct {
	SQL            string
	Args           []any
	Result, Second *string
}

func (q Query) columns() []any {
	if q.Second == nil {
		return []any{q.Result}
	}
	return []any{q.Result, q.Second}
}

// BeginWith is Begin followed by a query. If the query is what fails, the session
// comes with the error, and the caller ends it as usual.
func (p Pool[T]) BeginWith(ctx context.Context, q Query) (T, Session, error) {
	if p.pipeline != nil {
		return p.pipeline(ctx, q)
	}
	tx, session, err := p.begin(ctx)
	if err == nil {
		err = pg.QueryRow(ctx, p.adapt(tx), q.SQL, q.Args...).Scan(q.columns()...)
	}
	return tx, session, err
}

// CoreTx returns tx in the form that core and pg take.
func (p Pool[T]) CoreTx(tx T) core.Tx { return p.adapt(tx) }

var readCommitted = &sql.TxOptions{Isolation: sql.LevelReadCommitted}

// SQL adapts a database/sql pool.
func SQL(db *sql.DB) Pool[*sql.Tx] {
	if db == nil {
		return Pool[*sql.Tx]{}
	}
	return Pool[*sql.Tx]{
		adapt: func(tx *sql.Tx) core.Tx { return tx },
		size:  func() int { return db.Stats().MaxOpenConnections },
		begin: func(ctx context.Context) (*sql.Tx, Session, error) {
			conn, err := db.Conn(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := conn.BeginTx(ctx, readCommitted)
			if err != nil {
				sqlSession{conn: conn}.Release(ctx, true)
				return nil, nil, err
			}
			return tx, sqlSession{conn, tx}, nil
		},
	}
}

// SQLX adapts a sqlx pool.
func SQLX(db *sqlx.DB) Pool[*sqlx.Tx] {
	if db == nil {
		return Pool[*sqlx.Tx]{}
	}
	return Pool[*sqlx.Tx]{
		adapt: func(tx *sqlx.Tx) core.Tx { return tx },
		size:  func() int { return db.Stats().MaxOpenConnections },
		begin: func(ctx context.Context) (*sqlx.Tx, Session, error) {
			conn, err := db.Connx(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := conn.BeginTxx(ctx, readCommitted)
			if err != nil {
				sqlSession{conn: conn.Conn}.Release(ctx, true)
				return nil, nil, err
			}
			return tx, sqlSession{conn.Conn, tx.Tx}, nil
		},
	}
}

type sqlSession struct {
	conn *sql.Conn
	tx   *sql.Tx
}

func (s sqlSession) Commit(ctx context.Context, last string) error {
	if last != "" {
		if _, err := s.tx.ExecContext(ctx, last); err != nil {
			return err
		}
	}
	return s.tx.Commit()
}

func (s sqlSession) Rollback(context.Context) error { return s.tx.Rollback() }
func (s sqlSession) Uses() (n int, known bool)      { return 0, false }

func (s sqlSession) Check() error {
	return s.conn.Raw(func(conn any) error {
		if c, ok := conn.(interface{ Conn() *pgx.Conn }); ok && c.Conn().PgConn().TxStatus() == 'T' {
			return nil
		}
		return errors.ErrUnsupported
	})
}

func (s sqlSession) Release(_ context.Context, discard bool) {
	if discard {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = s.conn.Close()
}
