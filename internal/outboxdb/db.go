package outboxdb

import (
	"bufio"
	"context"
	"io"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/postern/postern/internal/pg"
)

const (
	callTimeout = 5 * time.Second
	// rowTimeout is added for each row that a call is known to touch.
	rowTimeout = 200 * time.Microsecond
)

// DB is one relay's connections. Leases have a pool of their own, so that they wait for
// a payload only if the server allows too few. Each call is one autocommit statement
// with a deadline.
type DB struct {
	schema                pg.Schema
	control, pages, loads *pg.Pool
	// Chores is for background work, which may hold its connection for a transaction.
	Chores *pg.Pool
	// statements maps each statement to its text with the schema's name.
	statements sync.Map
	small      grouping
}

// Open returns a DB, which connects when first used.
func Open(config *pg.Config, schema pg.Schema) *DB {
	config = config.Copy()
	if config.RuntimeParams["application_name"] == "" {
		config.RuntimeParams["application_name"] = "postern relay"
	}
	// The server writes 8 kB at a time, and pgx would make a system call for each.
	frontend := config.BuildFrontend
	config.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		return frontend(bufio.NewReaderSize(r, 256<<10), w)
	}
	config.OnNotice = watchNotices(config.OnNotice)
	control := pg.NewPool(config, 2)
	return &DB{
		schema: schema, small: grouping{turn: make(chan struct{}, 1)},
		control: control, pages: control.Sibling(2), loads: control.Sibling(2), Chores: control.Sibling(1),
	}
}

// Close closes the connections.
func (db *DB) Close() {
	db.control.Close()
	db.pages.Close()
	db.loads.Close()
	db.Chores.Close()
}

// RequireSchema returns [pg.ErrOutdated] if the relay's tables are missing.
func (db *DB) RequireSchema(ctx context.Context) error {
	return db.control.Do(ctx, callTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		return db.schema.Require(conn.QueryRow(ctx, db.schema.VersionSQL()))
	})
}

// Anchor is the newest row of the log that a holder has seen. Calls that take
// one fail if the database no longer has it.
type Anchor struct {
	Position  int64
	CreatedAt time.Time
}

// Stale reports whether err means that what the caller knows of the log is wrong,
// so that it must load its routes again.
func Stale(err error) bool {
	state := pg.SQLState(err)
	return state == "PO001" || state == "PO002"
}

// Outbid reports whether err means that another relay has the lease.
func Outbid(err error) bool { return pg.SQLState(err) == "PO004" }
