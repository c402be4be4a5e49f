// Package pgdb opens Postern's own connections to PostgreSQL.
package pgdb

import (
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ParseURL reads a connection URL or keyword string. Unless it names a
// default_query_exec_mode, statements are not prepared, so that any pooler works.
func ParseURL(url string) (*pgx.ConnConfig, error) {
	url = strings.TrimSpace(url)
	if url == "" {
		return nil, errors.New("the database URL is empty")
	}
	// The pool's parser also removes an application's pool_* settings.
	pool, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx cannot always find the password to mask in a malformed URL.
		return nil, errors.New("the database URL cannot be read, or names a file that cannot; " +
			"the form is postgres://user:password@host:5432/database, with special characters percent-encoded")
	}
	config := pool.ConnConfig
	if !strings.Contains(url, "default_query_exec_mode") {
		config.DefaultQueryExecMode = pgx.QueryExecModeExec
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 5 * time.Second
	}
	if config.ValidateConnect == nil && len(config.Fallbacks) > 0 {
		for _, other := range config.Fallbacks {
			if other.Host != config.Host || other.Port != config.Port {
				config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
			}
		}
	}
	return config, nil
}
