package txpool

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/pg"
)

// Beside returns a pool whose transactions each open a connection beyond p's limit, so
// that they can tell of p's being used up.
func (p Pool[T]) Beside() Pool[T] {
	p.begin = p.beside
	return p
}

// besideSession gives up what its connection took, once that is released.
type besideSession struct {
	Session
	end func()
}

func (s besideSession) Release(ctx context.Context, _ bool) {
	s.Session.Release(ctx, true)
	s.end()
}

func endWith(s Session, end func()) Session {
	if s == nil {
		end()
		return nil
	}
	return besideSession{s, end}
}

func besidePgx(ctx context.Context, pool *pgxpool.Pool, first *pg.Query) (pgx.Tx, Session, error) {
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
	other, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, nil, err
	}
	tx, s, err := Pgx(other).Begin(ctx, first)
	return tx, endWith(s, other.Close), err
}

// raising is held while a database/sql pool has a connection beyond its limit.
var raising = make(chan struct{}, 1)

// besideSQL raises the limit while it connects, since database/sql does not tell how it
// does that. Those that wait for a connection are not woken by it.
func besideSQL[T any](ctx context.Context, db *sql.DB, begin func() (T, Session, error)) (tx T, s Session, err error) {
	select {
	case raising <- struct{}{}:
	case <-ctx.Done():
		return tx, nil, ctx.Err()
	}
	limit := db.Stats().MaxOpenConnections
	if limit > 0 {
		db.SetMaxOpenConns(limit + 1)
	}
	tx, s, err = begin()
	if limit > 0 && db.Stats().MaxOpenConnections == limit+1 { // Otherwise the application has set another.
		db.SetMaxOpenConns(limit)
	}
	return tx, endWith(s, func() { <-raising }), err
}
