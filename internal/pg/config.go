package pg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Database says how to connect: a URL or keyword string, or a config that pgx has
// parsed. A pool's config brings its BeforeConnect and AfterConnect, which are
// called for each new connection. The first can set a short-lived password.
type Database interface {
	string | *pgx.ConnConfig | *pgxpool.Config
}

// Config opens Postern's own connections. They prepare no statement, so that any
// pooler works; speak UTF-8; and apply or refuse those of libpq's options that pgx
// does not know.
type Config struct {
	*pgx.ConnConfig
	// StrictUTF8 keeps the check of text even in a database that converts nothing.
	// pgx's simple protocol insists on it.
	StrictUTF8 bool

	before func(context.Context, *pgx.ConnConfig) error
	after  func(context.Context, *pgx.Conn) error
}

// NewConfig checks and copies a user's settings.
func NewConfig[D Database](database D) (_ *Config, err error) {
	c := &Config{}
	switch database := any(database).(type) {
	case string:
		c.before = rereadPassword
		c.ConnConfig, err = parseURL(database)
	case *pgx.ConnConfig:
		c.ConnConfig = database
	case *pgxpool.Config:
		if database != nil {
			c.ConnConfig, c.before, c.after = database.ConnConfig, database.BeforeConnect, database.AfterConnect
			err = refuseLendingHooks(database)
		}
	}
	if err != nil {
		return nil, err
	}
	if c.ConnConfig == nil || c.DialFunc == nil {
		return nil, errors.New("the connection's config must come from pgx.ParseConfig or pgxpool.ParseConfig")
	}
	c = c.Copy()
	if err := c.complete(); err != nil {
		return nil, err
	}
	return c, nil
}

func refuseLendingHooks(pool *pgxpool.Config) error {
	for _, hook := range []struct {
		name string
		set  bool
	}{
		{"BeforeAcquire", pool.BeforeAcquire != nil}, //nolint:staticcheck // Deprecated, but still in use.
		{"PrepareConn", pool.PrepareConn != nil},
		{"AfterRelease", pool.AfterRelease != nil},
		{"BeforeClose", pool.BeforeClose != nil},
		{"ShouldPing", pool.ShouldPing != nil},
	} {
		if hook.set {
			return fmt.Errorf("pgxpool.Config.%s belongs to your own pool, since Postern calls only BeforeConnect and AfterConnect; "+
				"pass a copy without it", hook.name)
		}
	}
	return nil
}

// formats are the settings that pgx's text formats depend on. PgBouncer carries each.
var formats = map[string]string{"client_encoding": "UTF8", "datestyle": "ISO", "standard_conforming_strings": "on"}

func (c *Config) complete() error {
	c.DefaultQueryExecMode = pgx.QueryExecModeExec
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, 5*time.Second)
	if c.RuntimeParams == nil {
		c.RuntimeParams = map[string]string{}
	}
	if c.ValidateConnect == nil && (len(servers(&c.Config)) > 1 || strings.Contains(c.RuntimeParams["hostaddr"], ",")) {
		c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	// A startup parameter outranks "options" and the role's and database's settings.
	maps.DeleteFunc(c.RuntimeParams, func(name, _ string) bool { return formats[strings.ToLower(name)] != "" })
	maps.Copy(c.RuntimeParams, formats)
	return applyOptions(&c.Config)
}

// Copy returns a Config that can be changed without changing c.
func (c *Config) Copy() *Config {
	copied := *c
	copied.ConnConfig = c.ConnConfig.Copy()
	return &copied
}

// Connect opens a connection.
func (c *Config) Connect(ctx context.Context) (*pgx.Conn, error) {
	config := c.ConnConfig.Copy()
	if err := c.beforeConnect(ctx, config); err != nil {
		return nil, err
	}
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := c.afterConnect(ctx, conn); err != nil {
		_ = conn.Close(ctx) // The socket is closed whatever the error.
		return nil, err
	}
	return conn, nil
}

// PgxPool returns a pool of pgx's, of at most size connections that open as in
// [Config.Connect].
func (c *Config) PgxPool(size int) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(fmt.Sprintf("pool_max_conns=%d", size))
	if err != nil {
		return nil, errUnreadable
	}
	config.ConnConfig, config.BeforeConnect, config.AfterConnect = c.ConnConfig, c.beforeConnect, c.afterConnect
	return pgxpool.NewWithConfig(context.Background(), config)
}

// beforeConnect bounds the hook, since pgx's pool connects with no deadline.
func (c *Config) beforeConnect(ctx context.Context, config *pgx.ConnConfig) error {
	if c.before == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
	defer cancel()
	if err := c.before(ctx, config); err != nil {
		return fmt.Errorf("BeforeConnect: %w", err)
	}
	return nil
}

func (c *Config) afterConnect(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, c.ConnectTimeout)
	defer cancel()
	if c.after != nil {
		if err := c.after(ctx, conn); err != nil {
			return fmt.Errorf("AfterConnect: %w", err)
		}
	}
	if c.StrictUTF8 {
		return nil
	}
	return passBytes(ctx, conn.PgConn())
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
