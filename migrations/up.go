package migrations

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// Locks are on the transaction, so they work through a pooler and end with a
// killed process. The statements after one must see what its last holder did,
// whatever the database's default isolation.
const (
	lockSQL = `SELECT pg_advisory_xact_lock(hashtextextended('postern migrations', 0))`
	// An index build waits for every older snapshot, so nobody may wait for its
	// lock inside a statement.
	tryIndexLockSQL = `SELECT pg_try_advisory_xact_lock(hashtextextended('postern index builds', 0))`
)

// liftTimeoutsSQL frees a transaction, or a session, of the limits that are meant for
// the application. Each script sets its own on the waits that hold writers up.
const liftTimeoutsSQL = `SELECT set_config(name, '0', %t) FROM pg_settings
	WHERE name IN ('statement_timeout', 'lock_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout')`

// Up applies the migrations that a schema lacks, and returns their names. An
// empty schema name means "postern". Any number of processes may call it at once,
// directly or through PgBouncer, and an interrupted call can be made again.
//
// It holds writers up for less than a second at a time. While a long transaction
// is in its way it tells [log/slog.Default] which, and tries again for up to five
// minutes.
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func Up[D pg.Database](ctx context.Context, database D, schema string) ([]string, error) {
	applied, err := up(ctx, database, schema)
	if err != nil {
		return applied, fmt.Errorf("postern: migrate: %w", err)
	}
	return applied, nil
}

func up[D pg.Database](ctx context.Context, database D, schema string) ([]string, error) {
	name, err := pg.ParseSchema(schema)
	if err != nil {
		return nil, err
	}
	steps, err := loadSteps(name)
	if err != nil {
		return nil, err
	}
	config, err := pg.NewConfig(database)
	if err != nil {
		return nil, err
	}
	return migrator{config, name}.run(ctx, steps)
}

type migrator struct {
	config *pg.Config
	schema pg.Schema
}

func (m migrator) run(ctx context.Context, steps []step) (applied []string, err error) {
	err = m.connected(ctx, func(conn *pgx.Conn) error {
		version := 0
		err := transact(ctx, conn, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, lockSQL+";"+m.schema.SQL(versionTableSQL)); err != nil {
				return err
			}
			return tx.QueryRow(ctx, m.schema.VersionSQL()).Scan(&version)
		})
		if err != nil {
			return err
		}
		for _, s := range steps {
			if s.Version <= version {
				continue
			}
			ran, err := m.persist(ctx, conn, s, m.apply)
			if errors.Is(err, errOneConnection) {
				ran, err = m.persist(ctx, conn, s, m.applySmall)
			}
			if err != nil {
				return fmt.Errorf("%s: %w", s.Name, err)
			}
			if ran {
				applied = append(applied, s.Name)
			}
		}
		return nil
	})
	return applied, err
}

// apply runs a step. An index is built on a second connection, while the first holds the lock.
func (m migrator) apply(ctx context.Context, conn *pgx.Conn, s step) (ran bool, err error) {
	if !s.OutsideTransaction {
		return m.once(ctx, conn, s, execute(ctx, s.SQL))
	}
	err = m.connected(ctx, func(builder *pgx.Conn) error {
		ran, err = m.once(ctx, conn, s, func(pgx.Tx) error { return m.build(ctx, builder, s) })
		return err
	})
	return ran, err
}

// applySmall builds an index with one connection.
func (m migrator) applySmall(ctx context.Context, conn *pgx.Conn, s step) (ran bool, err error) {
	return m.once(ctx, conn, s, execute(ctx, s.smallBuild))
}

func execute(ctx context.Context, sql string) func(pgx.Tx) error {
	return func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return err
	}
}

// once does a step's work under its lock, unless another process got to it first.
func (m migrator) once(ctx context.Context, conn *pgx.Conn, s step, work func(pgx.Tx) error) (ran bool, err error) {
	err = transact(ctx, conn, func(tx pgx.Tx) error {
		if err := lock(ctx, tx, s); err != nil {
			return err
		}
		// The simple protocol leaves no portal behind, whose snapshot an index build would wait for.
		var version int
		if err := tx.QueryRow(ctx, m.schema.VersionSQL(), pgx.QueryExecModeSimpleProtocol).Scan(&version); err != nil {
			return err
		}
		if ran = version < s.Version; !ran {
			return nil
		}
		return work(tx)
	})
	return ran, err
}

func lock(ctx context.Context, tx pgx.Tx, s step) error {
	if !s.OutsideTransaction {
		_, err := tx.Exec(ctx, lockSQL)
		return err
	}
	var locked bool
	if err := tx.QueryRow(ctx, tryIndexLockSQL).Scan(&locked); err != nil || locked {
		return err
	}
	return errBuilding
}

// build sends the statements of an index build.
func (m migrator) build(ctx context.Context, conn *pgx.Conn, s step) error {
	// Behind a pool of one this waits for the lock's transaction, as do the pool's other clients.
	limited, cancel := context.WithTimeout(ctx, lockWaitMillis*time.Millisecond)
	defer cancel()
	// A pooler would hand the session's settings to others. It gives out process ids of its own.
	_, err := conn.Exec(limited, fmt.Sprintf(liftTimeoutsSQL+" AND pg_backend_pid() = %d", false, conn.PgConn().PID()))
	if err != nil && limited.Err() != nil {
		return cmp.Or(ctx.Err(), errOneConnection)
	} else if err != nil {
		return err
	}
	defer m.watchBuild(ctx, s.Name)()
	for _, statement := range s.statements {
		if _, err := conn.Exec(ctx, statement); pg.SQLState(err) == "57014" {
			return fmt.Errorf("%w; through a pooler statement_timeout limits the index build, so migrate over a direct connection", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (m migrator) connected(ctx context.Context, fn func(*pgx.Conn) error) error {
	config := m.config.Copy()
	config.StrictUTF8 = true // It reads no stored text, and uses pgx's simple protocol.
	conn, err := config.Connect(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }() // The socket is closed whatever the error.
	return fn(conn)
}

func transact(ctx context.Context, conn *pgx.Conn, fn func(pgx.Tx) error) error {
	return pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, fmt.Sprintf(liftTimeoutsSQL, true)); err != nil {
			return err
		}
		return fn(tx)
	})
}
