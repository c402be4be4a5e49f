package txpool

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
)

var readCommitted = &sql.TxOptions{Isolation: sql.LevelReadCommitted}

// SQL adapts a database/sql pool.
func SQL(db *sql.DB) Pool[*sql.Tx] {
	if db == nil {
		return Pool[*sql.Tx]{}
	}
	return sqlPool(db, func(ctx context.Context) (*sql.Conn, *sql.Tx, error) {
		conn, err := db.Conn(ctx)
		if err != nil {
			return nil, nil, err
		}
		tx, err := conn.BeginTx(ctx, readCommitted)
		return conn, tx, err
	})
}

// SQLX adapts a sqlx pool.
func SQLX(db *sqlx.DB) Pool[*sqlx.Tx] {
	if db == nil {
		return Pool[*sqlx.Tx]{}
	}
	return sqlPool(db.DB, func(ctx context.Context) (*sql.Conn, *sqlx.Tx, error) {
		conn, err := db.Connx(ctx)
		if err != nil {
			return nil, nil, err
		}
		tx, err := conn.BeginTxx(ctx, readCommitted)
		return conn.Conn, tx, err
	})
}

type sqlTx interface {
	core.Tx
	Commit() error
}

// sqlPool takes a function that returns the connection even if BEGIN fails on it.
func sqlPool[T sqlTx](db *sql.DB, begin func(context.Context) (*sql.Conn, T, error)) Pool[T] {
	p := Pool[T]{
		adapt: func(tx T) core.Tx { return tx },
		size:  func() int { return db.Stats().MaxOpenConnections },
		begin: func(ctx context.Context, first *pg.Query) (T, Session, error) {
			conn, tx, err := begin(ctx)
			if err != nil {
				if conn != nil {
					sqlSession{conn: conn}.Release(ctx, true)
				}
				return tx, nil, err
			}
			s := sqlSession{conn: conn, tx: tx}
			_ = conn.Raw(func(conn any) error {
				if c, ok := conn.(interface{ Conn() *pgx.Conn }); ok {
					s.wire = c.Conn().PgConn()
				}
				return nil
			})
			if first != nil {
				err = pg.QueryRow(ctx, tx, first.SQL, first.Args...).Scan(first.Dest...)
			}
			return tx, s, err
		},
	}
	p.beside = besideSQL(db, p.begin)
	return p
}

type sqlSession struct {
	conn *sql.Conn
	tx   sqlTx
	// wire is nil unless the driver is pgx.
	wire *pgconn.PgConn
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
	return s.conn.Raw(func(any) error {
		if s.wire != nil && s.wire.TxStatus() == 'T' {
			return nil
		}
		return errors.ErrUnsupported
	})
}

// Abandon leaves it to lib/pq to stop its statement, which it does when the context ends.
func (s sqlSession) Abandon(cancel func()) {
	if s.wire != nil {
		sever(s.wire)
	}
	cancel()
	go s.Release(context.Background(), true) // It waits for that statement.
}

func (s sqlSession) Release(_ context.Context, discard bool) {
	if discard {
		_ = s.conn.Raw(func(any) error { return driver.ErrBadConn })
	}
	_ = s.conn.Close()
}
