package migrations

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/pressly/goose/v3/database"

	"github.com/postern/postern/internal/pgdb"
	"github.com/postern/postern/internal/pgschema"
)

// A lock on the transaction, unlike goose's on the session, works through a
// pooler and ends with a killed process. The statements after it must see what
// its last holder did, whatever the database's default isolation.
const lockSQL = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SELECT pg_advisory_xact_lock(hashtextextended('postern migrations', 0));`

// Up applies the migrations that a schema lacks, each in a transaction, and
// returns their names. An empty schema name means "postern". Any number of
// processes may call it at once, directly or through PgBouncer.
func Up(ctx context.Context, databaseURL, schema string) ([]string, error) {
	scripts, err := Scripts(schema)
	if err != nil {
		return nil, err
	}
	config, err := pgdb.ParseURL(databaseURL)
	if err != nil {
		return nil, fmt.Errorf("postern: migrate: %w", err)
	}
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	db := stdlib.OpenDB(*config)
	name, _ := pgschema.Parse(schema) // Scripts has checked it.
	applied, err := up(ctx, db, versions{name}, scripts)
	if err := errors.Join(err, db.Close()); err != nil {
		return applied, fmt.Errorf("postern: migrate: %w", err)
	}
	return applied, nil
}

func up(ctx context.Context, db *sql.DB, store versions, scripts []Script) ([]string, error) {
	var applied []string
	steps := make([]*goose.Migration, len(scripts))
	for i, script := range scripts {
		steps[i] = goose.NewGoMigration(int64(script.Version), &goose.GoFunc{RunTx: func(ctx context.Context, tx *sql.Tx) error {
			if _, err := tx.ExecContext(ctx, lockSQL); err != nil {
				return err
			}
			// No error means that another process got here first.
			if _, err := store.GetMigration(ctx, tx, int64(script.Version)); !errors.Is(err, database.ErrVersionNotFound) {
				return err
			}
			if _, err := tx.ExecContext(ctx, script.SQL); err != nil {
				return err
			}
			applied = append(applied, script.Name)
			return nil
		}}, nil)
	}
	provider, err := goose.NewProvider(goose.DialectCustom, db, nil,
		goose.WithStore(store), goose.WithGoMigrations(steps...), goose.WithDisableGlobalRegistry(true))
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, lockSQL+store.schema.SQL(versionTableSQL)); err != nil {
		return nil, err
	}
	_, err = provider.Up(ctx)
	return applied, err
}
