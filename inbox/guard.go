package inbox

import (
	"errors"
	"strings"

	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txpool"
)

const riskyFor = 64

var (
	errReadOnly = errors.New("the handler made its transaction read-only, so its skip cannot be recorded")
	// errRerun undoes a transaction that began on a wrong guess: a message is known by
	// its alias, or a handler may have run under another's role.
	errRerun = errors.New("the batch must run again")
)

// guardsLate reports whether the guard can wait. Opening one costs the server a fifth
// of a lone message's transaction, and most handlers send only plain queries. So
// where the driver shows each statement, it is opened before the first that is not,
// and with the next riskyFor admissions, which spares those a round trip.
func (c *Consumer) guardsLate() bool { return c.firstGuard.Load() != nil && c.risky.Load() <= 0 }

// guard sees to it that a handler cannot commit.
func (c *Consumer) guard(tx *transaction) (err error) {
	watcher, watched := tx.session.(txpool.Watcher)
	switch {
	case tx.guard != nil:
	case c.guardsLate():
		tx.guard = c.firstGuard.Load().Unopened()
		watcher.BeforeRisk(func() error {
			c.risky.Store(riskyFor)
			defer tx.noteGuard()
			return tx.guard.Reopen(tx.ctx, tx.db, c.guards)
		})
	default:
		tx.allow(statementTimeout)
		tx.guard, err = c.guards.Open(tx.ctx, tx.db)
	}
	if err == nil && watched && c.firstGuard.Load() == nil {
		c.firstGuard.Store(tx.guard.Unopened())
	}
	return err
}

// noteGuard lets another goroutine know of the guard, once it is open.
func (tx *transaction) noteGuard() {
	if tx.guard.XID != "" {
		tx.openGuard.Store(tx.guard)
	}
}

// xid returns the id of a transaction whose guard was opened, or else the empty string.
func (tx *transaction) xid() string {
	if g := tx.openGuard.Load(); g != nil {
		return g.XID
	}
	return ""
}

// closing returns the statements that go before COMMIT.
func (tx *transaction) closing() string {
	switch {
	case tx.guard == nil:
		return ""
	case tx.batched:
		return strings.TrimPrefix(tx.guard.CloseSQL()+"; CLOSE "+inboxdb.BatchGuard, "; ")
	}
	return tx.guard.CloseSQL()
}

// untouched reports that the last handler is known to have sent no statement.
func (tx *transaction) untouched() bool {
	uses, known := tx.session.Uses()
	return known && uses == tx.usesBefore && tx.session.Check() == nil
}

// Aside runs statements of Postern's after a handler, outside its role and search path.
func (tx *transaction) Aside(statements func() error) error {
	if tx.untouched() {
		return statements()
	}
	tx.allow(statementTimeout)
	return tx.guard.Aside(tx.ctx, tx.db, statements)
}

// skip records a handler's ErrSkip.
func (c *Consumer) skip(tx *transaction, t *task) error {
	var aggregate string // A parked message's arrival holds only its name.
	if c.cfg.judges(&t.event) {
		aggregate = aggregateName(&t.event)
	}
	return tx.Aside(func() error {
		err := c.store.Skip(tx, t.arrival.Name, aggregate)
		if pg.SQLState(err) == readOnly { // This transaction has written, so it is no outage.
			return errReadOnly
		}
		return err
	})
}

// separate follows each message of a batch. It keeps the next from running outside
// the transaction, or under this one's role or search path.
//
// That takes a round trip. So where the driver knows that the transaction is open,
// only the first and last are checked, until a handler is seen to change a setting.
func (r *run) separate(tx *transaction, batch []*task, i int, outcome Outcome) error {
	first, last := i == 0, i == len(batch)-1
	if !first && !last && (!outcome.handled() || !tx.resetsEach && tx.session.Check() == nil) {
		return nil
	}
	tx.allow(statementTimeout)
	handlers, err := tx.guard.Reset(tx.ctx, tx.db)
	if err == nil && handlers != "" {
		r.changesSettings.Store(true)
		if !first && !tx.resetsEach && tx.session.Check() == nil {
			return errRerun
		}
		if tx.resetsEach = true; last {
			err = tx.guard.Resume(tx.ctx, tx.db, handlers)
		}
	}
	if err != nil {
		return &handlerError{task: batch[i], err: err}
	}
	return nil
}
