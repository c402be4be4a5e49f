package main

import (
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
	"github.com/postern/postern/migrations"
)

// database returns the URL of a new, migrated database.
func (r *run) database() string {
	url := testenv.Database(r)
	_, err := migrations.Up(r.ctx, url, "")
	r.must(err)
	return url
}

// pool opens a pgx pool of that many connections.
func (r *run) pool(url string, size int) *pgxpool.Pool {
	config, err := pgxpool.ParseConfig(url)
	r.must(err)
	config.MaxConns = int32(size)
	pool, err := pgxpool.NewWithConfig(r.ctx, config)
	r.must(err)
	r.Cleanup(pool.Close)
	return pool
}

// sqlDB opens a database/sql pool of that many connections.
func (r *run) sqlDB(driver, url string, size int) *sql.DB {
	db, err := sql.Open(driver, url)
	r.must(err)
	db.SetMaxOpenConns(size)
	db.SetMaxIdleConns(size)
	r.Cleanup(func() { _ = db.Close() })
	return db
}

// exec runs statements one by one, with no deadline but the run's.
func (r *run) exec(url string, statements ...string) {
	conn := r.connect(url)
	defer conn.Close(r.ctx)
	for _, statement := range statements {
		_, err := conn.Exec(r.ctx, statement)
		r.must(err)
	}
}

// load copies n rows into a table, then vacuums and analyzes it.
func (r *run) load(url string, table pgx.Identifier, columns []string, n int, values func(i int) ([]any, error)) {
	conn := r.connect(url)
	defer conn.Close(r.ctx)
	_, err := conn.CopyFrom(r.ctx, table, columns, pgx.CopyFromSlice(n, values))
	r.must(err)
	_, err = conn.Exec(r.ctx, "VACUUM ANALYZE "+table.Sanitize())
	r.must(err)
}

func (r *run) connect(url string) *pgx.Conn {
	conn, err := pgx.Connect(r.ctx, url)
	r.must(err)
	return conn
}

// reach returns the URL by which a relay reaches its database: the same one,
// unless the run has a distance.
func (r *run) reach(url string) string {
	return testenv.WithAddr(r, url, r.reachAddr(testenv.Addr(r, url)))
}

func (r *run) reachAddr(addr string) string {
	if r.distance == 0 {
		return addr
	}
	p := proxy.Start(r, addr)
	p.Latency(r.distance)
	return p.Addr
}
