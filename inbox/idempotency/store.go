package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpipe"
	"github.com/postern/postern/internal/text"
)

const (
	defaultRetention = 7 * 24 * time.Hour
	undoTimeout      = 10 * time.Second
)

// Config configures a [Store].
type Config struct {
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Retention is how long a key is remembered at least. Once its record has
	// been deleted, the key runs again. The default is 7 days.
	Retention time.Duration
}

// Store runs commands once. It holds no connection, and is safe for concurrent
// use.
type Store struct {
	schema pg.Schema
	// keyless guards a request that has no key.
	keyless txguard.Opener
	records *inboxdb.Records
}

// New returns a Store, or an error that names the bad field.
func New(cfg Config) (*Store, error) {
	schema, err := pg.ParseSchema(cfg.Schema)
	if cfg.Retention < 0 {
		err = fmt.Errorf("the Retention is %s; it must not be negative", cfg.Retention)
	}
	if err != nil {
		return nil, fmt.Errorf("postern: idempotency.Config: %w", err)
	}
	return &Store{schema, txguard.NewOpener(schema, "postern_request"), inboxdb.NewRecords(schema, cmp.Or(cfg.Retention, defaultRetention))}, nil
}

// Do calls run, unless the command's key has been used, and stores its response
// of up to 8 MiB in tx. run must make its changes in tx, and cannot commit it.
// The caller commits, and only then passes the response on. Do is fastest in
// [core.BeginFunc].
//
// A repeat returns the stored response, or [ErrConflict] if its type or request
// differs. A concurrent repeat waits for the first transaction to end. If that
// commits, a repeat under REPEATABLE READ or SERIALIZABLE fails with SQLSTATE
// 40001, and gets the response in a new transaction.
//
// After an error or a panic, tx holds neither the record nor what run wrote, so
// the command can be tried again. An error from run is returned as it is. tx
// stays usable, unless the undoing fails too, which rolls all of it back. So to
// remember a refusal, and keep the events that tell of it, return it as the response.
func (s *Store) Do(ctx context.Context, tx core.Tx, c Command, run func(context.Context) ([]byte, error)) (result Result, err error) {
	failed := func(err error) (Result, error) {
		return Result{}, fmt.Errorf("postern: command %q: %w", text.Storable(c.Type, 64), err)
	}
	if tx == nil {
		return failed(errors.New("the transaction is nil"))
	}
	if err := c.validate(); err != nil {
		return failed(err)
	}
	if err := mark(ctx, tx, `SAVEPOINT postern_command`); err != nil {
		return failed(err)
	}
	released := false
	defer func() {
		if !released {
			undo(ctx, tx)
		}
	}()

	stored, guard, err := s.claim(ctx, tx, c, waitForRival)
	if err != nil {
		return failed(err)
	}
	if stored != nil {
		result = Result{Response: stored.Body, Replayed: true}
	} else {
		if result.Response, err = run(ctx); err != nil {
			return Result{}, err
		}
		if err := s.complete(ctx, tx, guard, c, inboxdb.Response{Body: result.Response}); err != nil {
			return failed(err)
		}
	}
	if err := mark(ctx, tx, `RELEASE postern_command`); err != nil {
		return failed(err)
	}
	released = true
	return result, nil
}

// mark sets or releases a savepoint, together with the next statement where tx can.
func mark(ctx context.Context, tx core.Tx, statement string) error {
	piped, watched := txpipe.Watched(tx)
	if !watched || !piped.Defers(ctx) {
		_, err := tx.ExecContext(ctx, statement)
		return err
	}
	// An enclosing command's guard must not be opened within this one's savepoint.
	if err := piped.Risk(ctx); err != nil {
		return err
	}
	return piped.Defer(ctx, txpipe.Statement{SQL: statement})
}

// undo makes sure that half a command is never committed, even by a caller that
// carries on after the error.
func undo(ctx context.Context, tx core.Tx) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), undoTimeout)
	defer cancel()
	if piped, ok := txpipe.Of(tx); ok {
		piped.BeforeRisk(nil)
	}
	// The release lets an enclosing Do find its own savepoint of this name.
	for _, statement := range []string{`ROLLBACK TO postern_command`, `RELEASE postern_command`} {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			_ = tx.Rollback() // The caller has the first error, and its commit will fail.
			return
		}
	}
}
