package txpool

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpipe"
)

// Pgx adapts a pgx pool.
func Pgx(pool *pgxpool.Pool) Pool[pgx.Tx] {
	if pool == nil {
		return Pool[pgx.Tx]{}
	}
	return Pool[pgx.Tx]{
		adapt:  core.Pgx,
		size:   func() int { return int(pool.Stat().MaxConns()) },
		beside: besidePgx(pool),
		begin: func(ctx context.Context, first *pg.Query) (pgx.Tx, Session, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, nil, err
			}
			s := &pgxSession{conn: conn, wire: conn.Conn().PgConn()}
			// The session ends it, past the pipe, so nothing may be left waiting there.
			tx, err := txpipe.Begin(ctx, conn.Conn(), pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, nil)
			if err == nil && first == nil {
				err = tx.Flush(ctx)
			}
			if err != nil {
				s.Release(ctx, true)
				return nil, nil, err
			}
			if first != nil {
				err = tx.ScanOwn(ctx, first)
			}
			return &lentTx{inner: tx, session: s}, s, err
		},
	}
}

type pgxSession struct {
	conn *pgxpool.Conn
	// wire stays when conn is abandoned.
	wire *pgconn.PgConn
	// closed is set once the lent transaction takes no more statements.
	closed bool
	uses   int
	// beforeRisk is nil once it has been called.
	beforeRisk func() error
}

func (s *pgxSession) idle() bool { return s.wire.TxStatus() == 'I' }

func (s *pgxSession) Check() error {
	switch {
	case s.closed:
		return txguard.ErrEnded
	case s.idle():
		return txguard.ErrEscaped
	}
	return nil
}

func (s *pgxSession) Uses() (n int, known bool) { return s.uses, true }

func (s *pgxSession) BeforeRisk(prepare func() error) { s.beforeRisk = prepare }

func (s *pgxSession) Commit(ctx context.Context, last string) error {
	if err := s.Check(); err != nil {
		return err
	}
	if last != "" {
		last += "; "
	}
	tag, err := s.conn.Exec(ctx, last+"commit")
	if err == nil && tag.String() == "ROLLBACK" {
		return pgx.ErrTxCommitRollback
	}
	return err
}

func (s *pgxSession) Rollback(ctx context.Context) error {
	if s.idle() {
		return nil
	}
	_, err := s.conn.Exec(ctx, "rollback")
	return err
}

func (s *pgxSession) Release(ctx context.Context, discard bool) {
	s.closed, s.beforeRisk = true, nil
	if discard {
		_ = s.conn.Conn().Close(ctx)
	}
	s.conn.Release()
}

func (s *pgxSession) Abandon(cancel func()) {
	sever(s.wire)
	cancel()
	s.conn.Hijack()
}

// sever stops a connection's statement and closes its socket, which unlike Close is safe
// while it is in use. A server that is running a statement would not notice the second alone.
func sever(conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.CancelRequest(ctx)
	_ = conn.Conn().Close()
}
