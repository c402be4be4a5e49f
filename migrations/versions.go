package migrations

import (
	"context"
	"errors"

	"github.com/pressly/goose/v3/database"

	"github.com/postern/postern/internal/pgschema"
)

// versions shows goose the table schema_version, which the scripts keep
// themselves so that it is right whichever tool runs them.
type versions struct{ schema pgschema.Name }

func (v versions) Tablename() string { return v.schema.SQL("@schema@.schema_version") }

func (versions) TableExists(context.Context, database.DBTxConn) (bool, error) { return true, nil }

func (versions) CreateVersionTable(context.Context, database.DBTxConn) error { return nil }

func (versions) Insert(context.Context, database.DBTxConn, database.InsertRequest) error { return nil }

func (versions) Delete(context.Context, database.DBTxConn, int64) error { return errors.ErrUnsupported }

func (v versions) GetLatestVersion(ctx context.Context, db database.DBTxConn) (int64, error) {
	var latest int64
	err := db.QueryRowContext(ctx, v.schema.VersionSQL()).Scan(&latest)
	return latest, err
}

func (v versions) GetMigration(ctx context.Context, db database.DBTxConn, version int64) (*database.GetMigrationResult, error) {
	latest, err := v.GetLatestVersion(ctx, db)
	if err == nil && version > latest {
		err = database.ErrVersionNotFound
	}
	return &database.GetMigrationResult{IsApplied: err == nil}, err
}

// ListMigrations counts down to goose's version zero: scripts run in order.
func (v versions) ListMigrations(ctx context.Context, db database.DBTxConn) ([]*database.ListMigrationsResult, error) {
	latest, err := v.GetLatestVersion(ctx, db)
	var list []*database.ListMigrationsResult
	for version := latest; version >= 0; version-- {
		list = append(list, &database.ListMigrationsResult{Version: version, IsApplied: true})
	}
	return list, err
}
