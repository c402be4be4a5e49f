package pg

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/text"
)

// ParseURL reads a connection URL or keyword string, as [Adopt] leaves it. Unless it
// names a default_query_exec_mode, statements are not prepared, so that any pooler works.
func ParseURL(url string) (*pgx.ConnConfig, error) {
	url = text.Trim(url)
	if url == "" {
		return nil, errors.New("the database URL is empty")
	}
	config, err := parse(url)
	if err != nil {
		return nil, err
	}
	// With an address and no host, pgx has chosen its default socket.
	if addresses := config.RuntimeParams["hostaddr"]; addresses != "" && isSocket(config.Host) {
		if config, err = parse(withHost(url, addresses)); err != nil {
			return nil, err
		}
	}
	if !strings.Contains(url, "default_query_exec_mode") {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	if config.ValidateConnect == nil && (len(servers(&config.Config)) > 1 || strings.Contains(config.RuntimeParams["hostaddr"], ",")) {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	return Adopt(config)
}

func parse(url string) (*pgx.ConnConfig, error) {
	// The pool's parser also removes an application's pool_* settings.
	pool, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx cannot always find the password to mask in a malformed URL.
		return nil, errors.New("the database URL or a PG* environment variable cannot be read, or names a file that cannot; " +
			"the form is postgres://user:password@host:5432/database, with special characters percent-encoded")
	}
	readEnvironment(&pool.ConnConfig.Config)
	return pool.ConnConfig, nil
}

func withHost(connection, host string) string {
	switch {
	case !strings.HasPrefix(connection, "postgres://") && !strings.HasPrefix(connection, "postgresql://"):
		return connection + " host='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(host) + "'"
	case strings.Contains(connection, "?"):
		return strings.TrimSuffix(connection, "&") + "&host=" + url.QueryEscape(host)
	}
	return connection + "?host=" + url.QueryEscape(host)
}

// formats are the settings that pgx's text formats depend on. PgBouncer carries each.
var formats = map[string]string{"client_encoding": "UTF8", "datestyle": "ISO", "standard_conforming_strings": "on"}

// Adopt returns a copy of config for Postern's own connections. They speak UTF-8,
// and obey or refuse those of libpq's options that pgx does not know.
func Adopt(config *pgx.ConnConfig) (*pgx.ConnConfig, error) {
	config = config.Copy()
	if config.RuntimeParams == nil {
		config.RuntimeParams = map[string]string{}
	}
	if err := applyOptions(&config.Config); err != nil {
		return nil, err
	}
	// A startup parameter outranks "options" and the role's and database's settings.
	maps.DeleteFunc(config.RuntimeParams, func(name, _ string) bool { return formats[strings.ToLower(name)] != "" })
	maps.Copy(config.RuntimeParams, formats)
	// pgx quotes values itself in the simple protocol, and then insists on UTF8.
	if next := config.AfterConnect; config.DefaultQueryExecMode != pgx.QueryExecModeSimpleProtocol {
		config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
			if err := passBytes(ctx, conn); err != nil || next == nil {
				return err
			}
			return next(ctx, conn)
		}
	}
	return config, nil
}

// passBytes turns off the check of a database that converts nothing, where one
// stored byte that is not UTF-8 would fail every statement that reads it. PgBouncer
// carries this setting from one server connection to the next.
func passBytes(ctx context.Context, conn *pgconn.PgConn) error {
	if conn.ParameterStatus("server_encoding") != "SQL_ASCII" || conn.ParameterStatus("client_encoding") == "SQL_ASCII" {
		return nil
	}
	return conn.Exec(ctx, "SET client_encoding = 'SQL_ASCII'").Close()
}
