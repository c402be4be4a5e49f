package migrations_test

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testenv"
	"github.com/postern/postern/migrations"
)

func scriptNames(t *testing.T) []string {
	scripts, err := migrations.Scripts("")
	require.NoError(t, err)
	var names []string
	for _, s := range scripts {
		names = append(names, s.Name)
	}
	return names
}

func TestUpAppliesEachScriptOnce(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	applied, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	assert.Equal(t, scriptNames(t), applied)

	applied, err = migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	assert.Empty(t, applied)
}

func TestManyMigratorsShareTheWork(t *testing.T) {
	t.Parallel()
	for _, via := range []string{"direct", "pgbouncer", "serializable"} {
		t.Run(via, func(t *testing.T) {
			t.Parallel()
			db := testenv.Database(t)
			switch via {
			case "pgbouncer":
				db = testenv.ViaPgBouncer(t, db)
			case "serializable":
				name := testenv.Value[string](t, db, "SELECT current_database()")
				testenv.Exec(t, db, "ALTER DATABASE "+name+" SET default_transaction_isolation = serializable")
			}
			results := make([][]string, 12)
			var wg sync.WaitGroup
			for i := range results {
				wg.Go(func() {
					var err error
					results[i], err = migrations.Up(t.Context(), db, "")
					assert.NoError(t, err)
				})
			}
			wg.Wait()
			assert.ElementsMatch(t, scriptNames(t), slices.Concat(results...))
		})
	}
}

func TestAnySchemaName(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	for _, schema := range []string{
		"public", "Postern", "postern", "select", `a "b".c; -- 'd' \`, "$$ $q0$ $1 %s ? @schema@ @role@", "zäh\n日本", strings.Repeat("x", 63),
	} {
		_, err := migrations.Up(t.Context(), db, schema)
		require.NoError(t, err, schema)
		quoted := pgx.Identifier{schema}.Sanitize()
		testenv.Exec(t, db, "SELECT "+quoted+".enqueue('r', 't', 'T', '')")
		assert.Equal(t, 1, testenv.Value[int](t, db, "SELECT count(*) FROM "+quoted+".outbox_event"), schema)
	}
}

func TestUpContinuesFromAnotherToolsWork(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	scripts, err := migrations.Scripts("Own")
	require.NoError(t, err)
	testenv.Exec(t, db, scripts[0].SQL)

	applied, err := migrations.Up(t.Context(), db, "Own")
	require.NoError(t, err)
	assert.Equal(t, scriptNames(t)[1:], applied)
}

func TestUpLeavesANewerSchemaAlone(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	_, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	testenv.Exec(t, db, "INSERT INTO postern.schema_version VALUES (900)")

	applied, err := migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	assert.Empty(t, applied)
}

func TestFailedScriptLeavesNothingAndCanBeRunAgain(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	testenv.Exec(t, db, "CREATE SCHEMA postern; CREATE TABLE postern.outbox_gap ()")
	applied, err := migrations.Up(t.Context(), db, "")
	require.ErrorContains(t, err, "outbox_gap")
	assert.Empty(t, applied)
	assert.True(t, testenv.Value[bool](t, db, "SELECT to_regclass('postern.outbox') IS NULL"))

	testenv.Exec(t, db, "DROP TABLE postern.outbox_gap")
	applied, err = migrations.Up(t.Context(), db, "")
	require.NoError(t, err)
	assert.Equal(t, scriptNames(t), applied)
}

func TestOwningTheSchemaIsEnough(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	owner, asOwner := testenv.Role(t, db, "owner")
	testenv.Exec(t, db, "CREATE SCHEMA postern AUTHORIZATION "+owner)
	_, err := migrations.Up(t.Context(), asOwner, "")
	require.NoError(t, err)
}

func TestUpRefusesBadInput(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ url, schema, want string }{
		{"", "", "the database URL is empty"},
		{"postgres://user:hunter2@127.0.0.1:port/db", "", "cannot be read"},
		{"", strings.Repeat("x", 64), "Schema is 64 bytes; the limit is 63"},
		{"", "a\x00", "NUL"},
	} {
		_, err := migrations.Up(t.Context(), tt.url, tt.schema)
		require.ErrorContains(t, err, tt.want)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
