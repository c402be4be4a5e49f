package inbox

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/core"
)

// Database is your application's pool, whose transactions have the type Tx.
// Get one from [SQL], [SQLX] or [Pgx].
type Database[Tx any] struct {
	begin func(context.Context) (Tx, session, error)
	adapt func(Tx) core.Tx
}

// CoreTx returns tx in the form that [core.Writer.Enqueue] takes, for code that
// serves any kind of Database.
func (d Database[Tx]) CoreTx(tx Tx) core.Tx { return d.adapt(tx) }

// session is a connection with an open transaction. The transaction is READ
// COMMITTED whatever the server's default, so that a check made after a lock
// sees what the lock's last holder wrote.
type session interface {
	commit(context.Context) error
	rollback(context.Context) error
	// release gives the connection back to the pool, or closes it.
	release(ctx context.Context, discard bool)
}

var readCommitted = &sql.TxOptions{Isolation: sql.LevelReadCommitted}

// SQL gives handlers a *sql.Tx, from the pgx or lib/pq driver.
func SQL(db *sql.DB) Database[*sql.Tx] {
	if db == nil {
		return Database[*sql.Tx]{}
	}
	return Database[*sql.Tx]{
		adapt: func(tx *sql.Tx) core.Tx { return tx },
		begin: func(ctx context.Context) (*sql.Tx, session, error) {
			conn, err := db.Conn(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := conn.BeginTx(ctx, readCommitted)
			return tx, sqlSession{conn, tx}, err
		},
	}
}

// SQLX gives handlers a *sqlx.Tx.
func SQLX(db *sqlx.DB) Database[*sqlx.Tx] {
	if db == nil {
		return Database[*sqlx.Tx]{}
	}
	return Database[*sqlx.Tx]{
		adapt: func(tx *sqlx.Tx) core.Tx { return tx },
		begin: func(ctx context.Context) (*sqlx.Tx, session, error) {
			conn, err := db.Connx(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := conn.BeginTxx(ctx, readCommitted)
			if err != nil {
				return nil, sqlSession{conn: conn.Conn}, err
			}
			return tx, sqlSession{conn.Conn, tx.Tx}, nil
		},
	}
}

// Pgx gives handlers a pgx.Tx.
func Pgx(pool *pgxpool.Pool) Database[pgx.Tx] {
	if pool == nil {
		return Database[pgx.Tx]{}
	}
	return Database[pgx.Tx]{
		adapt: core.Pgx,
		begin: func(ctx context.Context) (pgx.Tx, session, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, nil, err
			}
			tx, err := conn.BeginTx(ctx, pgx.TxOptions{BeginQuery: "begin isolation level read committed"})
			return tx, pgxSession{conn, tx}, err
		},
	}
}

type sqlSession struct {
	conn *sql.Conn
	tx   *sql.Tx
}

func (s sqlSession) commit(context.Context) error   { return s.tx.Commit() }
func (s sqlSession) rollback(context.Context) error { return s.tx.Rollback() }

func (s sqlSession) release(_ context.Context, discard bool) {
	if discard {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = s.conn.Close()
}

type pgxSession struct {
	conn *pgxpool.Conn
	tx   pgx.Tx
}

func (s pgxSession) commit(ctx context.Context) error   { return s.tx.Commit(ctx) }
func (s pgxSession) rollback(ctx context.Context) error { return s.tx.Rollback(ctx) }

func (s pgxSession) release(ctx context.Context, discard bool) {
	if discard {
		_ = s.conn.Conn().Close(ctx)
	}
	s.conn.Release()
}
