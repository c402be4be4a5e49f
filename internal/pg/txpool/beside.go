package txpool

import (
	"context"
	"database/sql"
	"sync"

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

// turns has, for each pool that has a connection beyond its limit, a channel that is closed
// when that has gone. Consumers may share a pool, and get one such connection between them.
var turns sync.Map

// inTurn makes begin wait until the pool has no other connection beyond its limit.
func inTurn[T any, P *sql.DB | *pgxpool.Pool](pool P, begin beginFunc[T]) beginFunc[T] {
	return func(ctx context.Context, first *pg.Query) (tx T, s Session, err error) {
		mine := make(chan struct{})
		for {
			other, taken := turns.LoadOrStore(pool, mine)
			if !taken {
				break
			}
			select {
			case <-other.(chan struct{}):
			case <-ctx.Done():
				return tx, nil, ctx.Err()
			}
		}
		tx, s, err = begin(ctx, first)
		return tx, endWith(s, func() { turns.Delete(pool); close(mine) }), err
	}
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

func besidePgx(pool *pgxpool.Pool) beginFunc[pgx.Tx] {
	return inTurn(pool, func(ctx context.Context, first *pg.Query) (pgx.Tx, Session, error) {
		config := pool.Config()
		config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
		other, err := pgxpool.NewWithConfig(ctx, config)
		if err != nil {
			return nil, nil, err
		}
		tx, s, err := Pgx(other).Begin(ctx, first)
		return tx, endWith(s, other.Close), err
	})
}

// besideSQL raises the limit while it connects, since database/sql does not tell how it
// does that. Those that wait for a connection are not woken by it.
func besideSQL[T any](db *sql.DB, begin beginFunc[T]) beginFunc[T] {
	return inTurn(db, func(ctx context.Context, first *pg.Query) (T, Session, error) {
		stats := db.Stats()
		// Over the limit, the application has taken the place last time, and a raise would make none.
		if limit := stats.MaxOpenConnections; limit > 0 && stats.OpenConnections == limit && stats.Idle == 0 {
			db.SetMaxOpenConns(limit + 1)
			defer func() {
				if db.Stats().MaxOpenConnections == limit+1 { // Otherwise the application has set another.
					db.SetMaxOpenConns(limit)
				}
			}()
		}
		return begin(ctx, first)
	})
}
