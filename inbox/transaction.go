package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpool"
)

// statementTimeout bounds each step that is ours. It is twice the longest wait
// for a lock.
const statementTimeout = 10 * time.Second

var errSilent = fmt.Errorf("no answer from the database, or no free connection in the pool, within %s", statementTimeout)

// transaction hides the application's transaction type.
type transaction struct {
	ctx      context.Context
	db       core.Tx
	session  txpool.Session
	handle   func(context.Context, []*task) error
	watchdog *time.Timer
	cancel   context.CancelCauseFunc
	// abandoned says that its handler has kept it, and that its connection is closed.
	abandoned atomic.Bool

	// guard is open from before the first handler until the commit.
	guard     *txguard.Guard
	openGuard atomic.Pointer[txguard.Guard]
	// usesBefore is the session's count when the last handler began.
	usesBefore int
	batched    bool
	// resetsEach says that the role and search path are reset after each message.
	resetsEach bool
	seeded     bool // its tasks have their seeds
	// gathers says that the messages to be handled are gathered, for one call at the end.
	gathers    bool
	gathered   []*task
	savepoints *savepoints
}

// beginner opens a transaction, and runs a first query if there is one. If that
// fails, the transaction comes with the error.
type beginner func(ctx context.Context, first *pg.Query) (*transaction, error)

// taskHandler calls the application's handler, of either kind.
type taskHandler[Tx any] func(ctx context.Context, tx Tx, tasks []*task) error

func newBeginner[Tx any](pool txpool.Pool[Tx], handler taskHandler[Tx]) beginner {
	return func(ctx context.Context, first *pg.Query) (*transaction, error) {
		tx, session, err := pool.Begin(ctx, first)
		if session == nil {
			return nil, err
		}
		handle := func(ctx context.Context, tasks []*task) error { return handler(ctx, pool.Lend(ctx, tx), tasks) }
		return &transaction{ctx: ctx, db: pool.CoreTx(tx), session: session, handle: handle}, err
	}
}

// allow gives the next step a deadline, after which the connection is dropped.
func (tx *transaction) allow(d time.Duration) { tx.watchdog.Reset(d) }

func (tx *transaction) QueryRow(query string, args ...any) pg.Row {
	tx.allow(statementTimeout)
	return pg.QueryRow(tx.ctx, tx.db, query, args...)
}

func (tx *transaction) Exec(query string, args ...any) error {
	tx.allow(statementTimeout)
	_, err := tx.db.ExecContext(tx.ctx, query, args...)
	return err
}

// handlerError is a failure that the handler may be the cause of: its own error,
// or that of the step after it.
type handlerError struct {
	// task is nil if any of a batch's handlers may be the cause.
	task     *task
	err      error
	atCommit bool
	// abandoned says that the handler has not returned, and interrupted that it is not to blame.
	abandoned, interrupted bool
	// lost says that the transaction could not even be rolled back.
	lost bool
	// ending is one of txguard's errors if the handler ended the transaction xid.
	ending error
	xid    string
}

func (e *handlerError) Error() string { return e.err.Error() }
func (e *handlerError) Unwrap() error { return e.err }

// inTx is inTxAfter for a transaction without a handler.
func (c *Consumer) inTx(ctx context.Context, fn func(*transaction) error) error {
	return c.inTxAfter(ctx, c.store.LimitIdle(), fn)
}

// inTxAfter runs fn in a transaction, and commits unless it fails. pgx sends the
// first query, if there is one, together with BEGIN. It is the only way to a
// connection, so nothing holds one while it waits for another.
func (c *Consumer) inTxAfter(ctx context.Context, first *pg.Query, fn func(*transaction) error) error {
	return c.inTxFrom(ctx, c.begin, first, fn)
}

func (c *Consumer) inTxFrom(ctx context.Context, begin beginner, first *pg.Query, fn func(*transaction) error) (err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(statementTimeout, func() { cancel(errSilent) })
	defer watchdog.Stop()
	defer func() {
		if _, handled := errors.AsType[*handlerError](err); err == nil || handled {
			return
		}
		if err = c.schema.Explain(err); errors.Is(context.Cause(ctx), errSilent) {
			err = errSilent
		}
	}()

	tx, err := begin(ctx, first)
	if tx == nil {
		return err
	}
	tx.watchdog, tx.cancel = watchdog, cancel
	committed := false
	// Deferred, since a handler may call runtime.Goexit.
	defer func() {
		if tx.abandoned.Load() {
			return
		}
		if !committed {
			tx.abort(err)
		}
		tx.session.Release(ctx, pg.SQLState(err) == readOnly)
	}()
	if err != nil {
		return err
	}
	if err := fn(tx); err != nil {
		return err
	}
	err = tx.commit()
	committed = err == nil
	return err
}

// commit counts a failure against the handlers, which may have broken a deferred
// constraint or hidden a statement's error. Its outcome may be unknown: a retry
// then finds a duplicate or does not.
func (tx *transaction) commit() error {
	tx.allow(statementTimeout)
	err := tx.session.Commit(tx.ctx, tx.closing())
	if tx.ctx.Err() != nil {
		// A commit whose wait for the standbys was cancelled reports success.
		return cmp.Or(err, tx.ctx.Err())
	}
	if err == nil || tx.guard == nil {
		return err
	}
	err = txguard.Explain(err)
	lost := pg.SQLState(err) == "" && !errors.Is(err, pgx.ErrTxCommitRollback)
	if lost && !isEnding(err) {
		err = fmt.Errorf("the connection was lost, or the handler left rows open: %w", err)
	}
	return &handlerError{err: err, atCommit: true, lost: lost}
}

// abandon ends the transaction of a handler that may still be using it.
func (tx *transaction) abandon() {
	tx.watchdog.Stop()
	tx.session.Abandon(func() { tx.cancel(nil) })
}

func (tx *transaction) abort(cause error) {
	tx.allow(statementTimeout)
	failed, blamed := errors.AsType[*handlerError](cause)
	if blamed && (!failed.atCommit || isEnding(failed.err)) {
		tx.inspect(failed)
	}
	if err := tx.session.Rollback(tx.ctx); blamed && !failed.atCommit {
		failed.lost = err != nil
	}
}
