package inbox

import (
	"database/sql"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"

	"github.com/postern/postern/internal/pg/txpool"
)

// Database is your application's pool, whose transactions have the type Tx.
// Get one from [SQL], [SQLX], [Pgx] or package gormtx.
type Database[Tx any] txpool.Pool[Tx]

// SQL gives handlers a *sql.Tx, from the pgx or lib/pq driver.
func SQL(db *sql.DB) Database[*sql.Tx] { return Database[*sql.Tx](txpool.SQL(db)) }

// SQLX gives handlers a *sqlx.Tx.
func SQLX(db *sqlx.DB) Database[*sqlx.Tx] { return Database[*sqlx.Tx](txpool.SQLX(db)) }

// Pgx gives handlers a pgx.Tx.
func Pgx(pool *pgxpool.Pool) Database[pgx.Tx] { return Database[pgx.Tx](txpool.Pgx(pool)) }
