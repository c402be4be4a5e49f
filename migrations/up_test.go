package migrations_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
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

// apply runs a script as another tool would, and goes on after an error as psql does.
func apply(t *testing.T, conn *pgx.Conn, s migrations.Script) (failed error) {
	statements := []string{s.SQL}
	if s.OutsideTransaction {
		statements = strings.Split(s.SQL, ";\n")
	}
	for _, statement := range statements {
		_, err := conn.Exec(t.Context(), statement)
		failed = errors.Join(failed, err)
	}
	return failed
}

func connect(t *testing.T, db string) *pgx.Conn {
	conn, err := pgx.Connect(t.Context(), db)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// stopBefore returns a database that has the scripts before the named one, and the others.
func stopBefore(t *testing.T, name string) (db string, rest []migrations.Script) {
	db = testenv.Database(t)
	scripts, err := migrations.Scripts("")
	require.NoError(t, err)
	conn := connect(t, db)
	for ; !strings.HasSuffix(scripts[0].Name, name); scripts = scripts[1:] {
		require.NoError(t, apply(t, conn, scripts[0]))
	}
	return db, scripts
}

// use returns an open transaction that has a writer's lock on a table.
func use(t *testing.T, db, table string) pgx.Tx {
	tx, err := connect(t, db).Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), "LOCK postern."+table+" IN ROW EXCLUSIVE MODE")
	require.NoError(t, err)
	return tx
}

func awaitLockWait(t *testing.T, db, since string) {
	testenv.Eventually(t, "the migration to wait", func() bool {
		return testenv.Value[bool](t, db, `SELECT count(*) > 0 FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event_type = 'Lock' AND query_start < now() - $1::text::interval`, since)
	})
}

func TestAToolThatGoesOnAfterAnErrorSkipsNoScript(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]string{"_position_default.sql": "outbox", "_conflict_index.sql": "inbox_conflict"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, rest := stopBefore(t, name)
			long, tool := use(t, db, table), connect(t, db+"&lock_timeout=100")
			require.Equal(t, "55P03", pg.SQLState(apply(t, tool, rest[0])))
			require.NoError(t, long.Commit(t.Context()))
			require.ErrorContains(t, apply(t, tool, rest[1]), fmt.Sprint("needs the schema at version ", rest[0].Version))
			for _, s := range rest[2:] {
				// An index may be built early, but is not recorded.
				require.True(t, apply(t, tool, s) != nil || s.OutsideTransaction, s.Name)
			}
			applied, err := migrations.Up(t.Context(), db, "")
			require.NoError(t, err)
			require.Len(t, applied, len(rest))
		})
	}
}

func TestTheDatabasesTimeoutsDoNotStopUp(t *testing.T) {
	t.Parallel()
	for name, table := range map[string]string{"_position_default.sql": "outbox", "_conflict_index.sql": "inbox_conflict"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db, _ := stopBefore(t, name)
			long := use(t, db, table)
			var migrating sync.WaitGroup
			migrating.Go(func() {
				_, err := migrations.Up(t.Context(), db+"&statement_timeout=500&lock_timeout=50", "")
				assert.NoError(t, err)
			})
			awaitLockWait(t, db, "550 ms")
			require.NoError(t, long.Commit(t.Context()))
			migrating.Wait()
		})
	}
}

// An idempotent command that starts a process takes these tables in this order.
func TestAMigrationDeadlocksNoWriter(t *testing.T) {
	t.Parallel()
	db, _ := stopBefore(t, "_outbox_retention_guard.sql")
	writer := use(t, db+"&deadlock_timeout=1", "idempotency_record")
	var migrating sync.WaitGroup
	migrating.Go(func() {
		_, err := migrations.Up(t.Context(), db, "")
		assert.NoError(t, err)
	})
	awaitLockWait(t, db, "0")
	_, err := writer.Exec(t.Context(), "LOCK postern.workflow_record IN ROW EXCLUSIVE MODE")
	assert.NoError(t, err)
	require.NoError(t, writer.Rollback(t.Context()))
	migrating.Wait()
}

func TestBinariesNeedTheLastScript(t *testing.T) {
	t.Parallel()
	scripts, err := migrations.Scripts("")
	require.NoError(t, err)
	require.Equal(t, scripts[len(scripts)-1].Version, pg.SchemaVersion)
}
