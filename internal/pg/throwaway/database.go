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
	name := "test_" + strings.ToLower(rand.Text()[:12])
	if database, err = withName(strings.TrimSpace(server), name); err != nil {
		return "", nil, err
	}
	if err := execute(server, "CREATE DATABASE "+name+" TEMPLATE "+template+" "+options); err != nil {
		return "", nil, fmt.Errorf("create a database: %w", err)
	}
	return database, func() error { return execute(server, "DROP DATABASE IF EXISTS "+name+" WITH (FORCE)") }, nil
}

// withName points a URL or a string of keywords at another database.
func withName(server, name string) (string, error) {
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

func execute(server, sql string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	config, err := pg.NewConfig(server)
	if err != nil {
		return err
	}
	conn, err := config.Connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return conn.PgConn().Exec(ctx, sql).Close()
}
