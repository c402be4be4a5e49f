package pg

import (
	"context"
	"errors"
	"net/url"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postern/postern/internal/text"
)

// errUnreadable replaces pgx's error, which cannot always mask the password in a malformed URL.
var errUnreadable = errors.New("the database URL or a PG* environment variable cannot be read, or names a file that cannot; " +
	"the form is postgres://user:password@host:5432/database, with special characters percent-encoded")

// parseURL reads a connection URL or keyword string, and the PG* variables.
func parseURL(url string) (*pgx.ConnConfig, error) {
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
		return parse(withHost(url, addresses))
	}
	return config, nil
}

func parse(url string) (*pgx.ConnConfig, error) {
	// The pool's parser also removes an application's pool_* settings.
	pool, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, errUnreadable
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

// rereadPassword reads the password file anew, as libpq does for each connection
// and pgx only once. A file that is being rewritten leaves the first password.
func rereadPassword(_ context.Context, config *pgx.ConnConfig) error {
	if now, err := parse(config.ConnString()); err == nil && now.Password != "" {
		config.Password = now.Password
	}
	return nil
}
