package testenv

import (
	"context"
	"database/sql"
	"net/url"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg/throwaway"
)

// Database returns the URL of a new, empty database on the shared server. It is
// dropped when the test ends, whatever is still connected.
func Database(t TB) string {
	t.Helper()
	return createDatabase(t, "template0", "")
}

// EncodedDatabase is [Database] in an encoding such as "LATIN1".
func EncodedDatabase(t TB, encoding string) string {
	t.Helper()
	return createDatabase(t, "template0", " ENCODING '"+encoding+"' LOCALE 'C' LOCALE_PROVIDER libc")
}

func createDatabase(t TB, template, options string) string {
	t.Helper()
	database, drop, err := throwaway.Copy(PostgresURL(t), template, options)
	check(t, err, "create a database")
	t.Cleanup(func() { check(t, drop(), "drop a database") })
	return database
}

// Role returns a new role with no rights, and the URL that logs in to a database as it.
func Role(t TB, databaseURL, prefix string) (role, roleURL string) {
	t.Helper()
	role, password := Name(prefix), Name("pw")
	quoted := pgx.Identifier{role}.Sanitize()
	Exec(t, databaseURL, "CREATE ROLE "+quoted+" LOGIN PASSWORD '"+password+"'")
	t.Cleanup(func() { Exec(t, databaseURL, "DROP OWNED BY "+quoted+" CASCADE; DROP ROLE "+quoted) })
	u := parseURL(t, databaseURL)
	u.User = url.UserPassword(role, password)
	return role, u.String()
}

// ViaPgBouncer returns the URL that reaches a database of the shared server
// through the shared PgBouncer, which is in transaction mode.
func ViaPgBouncer(t TB, databaseURL string) string {
	t.Helper()
	return WithAddr(t, databaseURL, Addr(t, shared(t, "POSTERN_TEST_PGBOUNCER_URL", "pgbouncer")))
}

// Addr returns the host:port of a URL.
func Addr(t TB, rawURL string) string {
	t.Helper()
	return parseURL(t, rawURL).Host
}

// WithAddr returns the URL with its host:port replaced.
func WithAddr(t TB, rawURL, addr string) string {
	t.Helper()
	u := parseURL(t, rawURL)
	u.Host = addr
	return u.String()
}

// Exec runs SQL on a connection of its own.
func Exec(t TB, databaseURL, sql string, args ...any) {
	t.Helper()
	connected(t, databaseURL, sql, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, sql, args...)
		return err
	})
}

// Value runs a query for one value on a connection of its own.
func Value[T any](t TB, databaseURL, sql string, args ...any) T {
	t.Helper()
	var value T
	connected(t, databaseURL, sql, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, sql, args...).Scan(&value)
	})
	return value
}

// Open opens a database/sql pool for the rest of the test.
func Open(t TB, driver, databaseURL string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, databaseURL)
	check(t, err, "open a pool")
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func connected(t TB, databaseURL, doing string, fn func(context.Context, *pgx.Conn) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	config, err := pgx.ParseConfig(databaseURL)
	check(t, err, "parse database URL")
	config.DefaultQueryExecMode = pgx.QueryExecModeExec // works through PgBouncer
	conn, err := pgx.ConnectConfig(ctx, config)
	check(t, err, "connect")
	defer func() { _ = conn.Close(ctx) }()
	check(t, fn(ctx, conn), doing)
}

func parseURL(t TB, rawURL string) *url.URL {
	t.Helper()
	u, err := url.Parse(rawURL)
	check(t, err, "parse URL")
	return u
}
