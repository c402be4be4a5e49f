package main

import (
	"context"
	"database/sql"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox"
)

// posternSQL does the same work on the database/sql pool that GORM would use.
const posternSQL = "postern-sql"

func init() {
	job := inboxJob{source: memorySource}
	register(scenario{name: "inbox/gorm", targets: []target{{atLeast: 0.9, against: posternSQL}}, systems: systems{
		postern:        func(r *run) { job.consume(r, 1, r.consumerOnGORM) },
		posternBatched: func(r *run) { job.consume(r, r.tuned("inbox.batch", 100), r.consumerOnGORM) },
		posternSQL:     func(r *run) { job.consume(r, 1, r.consumerOnSQL) },
	}})
}

func (r *run) gorm(pool *sql.DB) *gorm.DB {
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	r.must(err)
	return db
}

// forGORM rewrites a statement of one argument.
func forGORM(statement string) string { return strings.Replace(statement, "$1", "?", 1) }

// sqlInstead replaces a pgx pool with one of database/sql, with every connection open.
func (r *run) sqlInstead(pool *pgxpool.Pool) *sql.DB {
	config := pool.Config()
	pool.Close()
	db := r.sqlDB("pgx", config.ConnString(), int(config.MaxConns))
	for range config.MaxConns {
		conn, err := db.Conn(r.ctx)
		r.must(err)
		defer conn.Close()
	}
	return db
}

func (r *run) consumerOnGORM(pool *pgxpool.Pool, cfg inbox.Config) (*inbox.Consumer, error) {
	upsert := forGORM(quoteUpsertSQL)
	return inbox.New(gormtx.Inbox(r.gorm(r.sqlInstead(pool))), cfg, func(_ context.Context, tx *gorm.DB, e core.Event) error {
		return tx.Exec(upsert, e.Key).Error
	})
}

func (r *run) consumerOnSQL(pool *pgxpool.Pool, cfg inbox.Config) (*inbox.Consumer, error) {
	return inbox.New(inbox.SQL(r.sqlInstead(pool)), cfg, func(ctx context.Context, tx *sql.Tx, e core.Event) error {
		_, err := tx.ExecContext(ctx, quoteUpsertSQL, e.Key)
		return err
	})
}
