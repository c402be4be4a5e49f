// Package txguard keeps application code from ending a transaction that holds
// the record of its work, and keeps its settings from Postern's statements.
//
// The guard is a cursor WITH HOLD whose query fails. The server runs that query
// at a commit, however the commit is spelled, and drops the cursor at a rollback.
// So only whoever closes the cursor can commit, and closing it proves that the
// transaction is still the same one.
package txguard

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

const (
	// Refused is the SQLSTATE of a commit that the guard stopped.
	Refused  = "2D000"
	noCursor = "34000"
)

var (
	// ErrEnded means that the handler tried to end its transaction, and could
	// write nothing afterwards.
	ErrEnded = errors.New("the handler must not commit or roll back its transaction")
	// ErrEscaped means that the guard is gone, and statements may have run outside it.
	ErrEscaped = errors.New("the handler ended its transaction with SQL, or ran CLOSE ALL; some of its writes may have committed")
)

// Guard is an open guard.
type Guard struct {
	// Name is the cursor's, or empty for a guard that [Guard.Unopened] returned.
	Name string
	// XID is the transaction's id.
	XID string
	// settings are the role and search path from before the handler.
	settings string
}

// Opener opens guards of one name.
type Opener struct{ name, expression string }

// NewOpener takes a name that is a lower-case identifier.
func NewOpener(schema pg.Schema, name string) Opener {
	return Opener{name, schema.SQL(`@schema@.guard_transaction('` + name + `')`)}
}

// SQL is an expression that opens a guard as part of another statement.
func (o Opener) SQL() string { return o.expression }

// Opened returns the guard for which [Opener.SQL] gave a value, or nil for no value.
func (o Opener) Opened(value string) *Guard { return Opened(o.name, value) }

// Open opens a guard in a statement of its own.
func (o Opener) Open(ctx context.Context, tx pg.Tx) (*Guard, error) {
	var value string
	err := pg.QueryRow(ctx, tx, "SELECT "+o.expression).Scan(&value)
	return o.Opened(value), err
}

// Opened returns the guard for which the SQL function guard_transaction gave a value, or nil for no value.
func Opened(name, value string) *Guard {
	xid, settings, ok := strings.Cut(value, " ")
	if !ok {
		return nil
	}
	return &Guard{name, xid, settings}
}

// Unopened returns a guard with g's settings and no cursor, for another transaction
// of the same pool. It serves as long as only plain queries are sent.
func (g *Guard) Unopened() *Guard { return &Guard{settings: g.settings} }

// Reopen gives an unopened guard its cursor.
func (g *Guard) Reopen(ctx context.Context, tx pg.Tx, o Opener) error {
	opened, err := o.Open(ctx, tx)
	if err == nil {
		g.Name, g.XID = opened.Name, opened.XID
	}
	return err
}

// CloseSQL is the statement that allows a commit, if one is needed. Pass its error
// to [Explain].
func (g *Guard) CloseSQL() string {
	if g.Name == "" {
		return ""
	}
	return "CLOSE " + g.Name
}

// Explain returns [ErrEnded] or [ErrEscaped] if that is why a statement of
// Postern's failed, and otherwise err.
func Explain(err error) error {
	switch {
	case errors.Is(err, sql.ErrTxDone), errors.Is(err, pgx.ErrTxClosed):
		return ErrEnded
	case pg.SQLState(err) == noCursor:
		return ErrEscaped
	}
	return err
}

// Committed reports whether the transaction with a guard's XID committed, and fails
// while that is open. One too old to tell counts as committed, and one whose id a
// failover has lost does not.
func Committed(ctx context.Context, tx pg.Tx, xid string) (bool, error) {
	var status string
	err := pg.QueryRow(ctx, tx, `SELECT CASE WHEN $1::text::xid8 >= pg_current_xact_id() THEN 'aborted'
		ELSE coalesce(pg_xact_status($1::text::xid8), 'committed') END`, xid).Scan(&status)
	if status == "in progress" {
		err = errors.New("the handler's transaction has not ended")
	}
	return status == "committed", err
}

// These name nothing of Postern's, which the handler's role may not be allowed to see.
const (
	settingsSQL = `ARRAY[current_setting('session_authorization'), current_setting('role'), current_setting('search_path')]`
	swapSQL     = `SELECT EXISTS (SELECT FROM pg_catalog.pg_cursors WHERE name = $1::text), current::text,
		CASE WHEN current <> wanted THEN concat(set_config('session_authorization', wanted[1], true),
			set_config('role', wanted[2], true), set_config('search_path', wanted[3], true)) END IS NOT NULL
	FROM (SELECT ` + settingsSQL + `, $2::text::text[] OFFSET 0) settings (current, wanted)`
)

// Undisturbed reports whether the role and search path are those from before the handler.
func (g *Guard) Undisturbed(ctx context.Context, tx pg.Tx) (bool, error) {
	var settings string
	err := pg.QueryRow(ctx, tx, `SELECT `+settingsSQL+`::text`).Scan(&settings)
	return settings == g.settings, Explain(err)
}

// swap puts settings in force, and returns those that it replaced, or "" if none.
func (g *Guard) swap(ctx context.Context, tx pg.Tx, settings string) (open bool, replaced string, err error) {
	var changed bool
	if err = pg.QueryRow(ctx, tx, swapSQL, g.Name, settings).Scan(&open, &replaced, &changed); !changed {
		replaced = ""
	}
	return open, replaced, Explain(err)
}

// Reset checks that the guard stands, and goes back to the role and search path
// from before the handler. It returns the handler's, or "" if they were the same.
func (g *Guard) Reset(ctx context.Context, tx pg.Tx) (handlers string, err error) {
	open, handlers, err := g.swap(ctx, tx, g.settings)
	if err == nil && !open && g.Name != "" {
		err = ErrEscaped
	}
	return handlers, err
}

// Resume brings back what [Guard.Reset] replaced, so that deferred triggers run
// as the handler meant them to.
func (g *Guard) Resume(ctx context.Context, tx pg.Tx, handlers string) (err error) {
	if handlers != "" {
		_, _, err = g.swap(ctx, tx, handlers)
	}
	return err
}

// Aside runs statements of Postern's after a handler, outside its role and search path.
func (g *Guard) Aside(ctx context.Context, tx pg.Tx, statements func() error) error {
	handlers, err := g.Reset(ctx, tx)
	if err == nil {
		err = statements()
	}
	if err == nil {
		err = g.Resume(ctx, tx, handlers)
	}
	return err
}
