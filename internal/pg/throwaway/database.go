// Package throwaway makes PostgreSQL servers and databases that last for one test or demo.
package throwaway

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Variable names the server to use, if there is one already.
const Variable = "POSTERN_TEST_DATABASE_URL"

// Database creates an empty database on a server, with options such as "ENCODING 'UTF8'".
// drop removes it, whatever is still connected.
func Database(server, options string) (database string, drop func() error, err error) {
	return Copy(server, "template0", options)
}

// Copy is [Database] with the contents of a template, whose name must need no quotes.
func Copy(server, template, options string) (database string, drop func() error, err error) {
	name := newName()
	if database, err = withName(server, name); err != nil {
		return "", nil, err
	}
	if err := create(server, name, template, options); err != nil {
		return "", nil, err
	}
	return database, func() error { return execute(server, dropSQL(name)) }, nil
}

func newName() string { return "test_" + strings.ToLower(rand.Text()[:12]) }

func create(server, name, template, options string) error {
	if err := execute(server, "CREATE DATABASE "+name+" TEMPLATE "+template+" "+options); err != nil {
		return fmt.Errorf("create a database: %w", err)
	}
	return nil
}

func dropSQL(name string) string { return "DROP DATABASE IF EXISTS " + name + " WITH (FORCE)" }

// withName points a URL or a string of keywords at another database.
func withName(server, name string) (string, error) {
	server = strings.TrimSpace(server)
	if !strings.HasPrefix(server, "postgres://") && !strings.HasPrefix(server, "postgresql://") {
		return server + " dbname=" + name, nil
	}
	u, err := url.Parse(server)
	if err != nil {
		return "", errors.New("the server's URL is malformed") // The error would quote its password.
	}
	u.Path, u.RawPath = "/"+name, ""
	if query := u.Query(); query.Has("dbname") || query.Has("database") {
		query.Del("dbname")
		query.Del("database")
		u.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	}
	return u.String(), nil
}

func connect(ctx context.Context, server string) (*pgx.Conn, error) {
	config, err := pg.NewConfig(server)
	if err != nil {
		return nil, err
	}
	return config.Connect(ctx)
}

func execute(server, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := connect(ctx, server)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return conn.PgConn().Exec(ctx, sql).Close()
}
