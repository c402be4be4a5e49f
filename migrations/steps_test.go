package migrations

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestReleasedScriptsNeverChange(t *testing.T) {
	t.Parallel()
	scripts, err := Scripts("")
	require.NoError(t, err)
	digest := sha256.New()
	for _, s := range scripts[:8] {
		fmt.Fprintf(digest, "-- %s\nBEGIN;\n%sCOMMIT;\n\n", s.Name, s.SQL)
	}
	// That of what `postern migrate sql` printed in format 1.
	assert.Equal(t, "35ca34cda3aa882be0b6042327b3ff74429428a52b6e6ed43fc4f3b638339c45", fmt.Sprintf("%x", digest.Sum(nil)))
}

const (
	tableScript = "CREATE TABLE @schema@.t (n integer);\n"
	alterScript = "@lock t@\nALTER TABLE @schema@.t ADD m integer;\n"
	indexScript = outsideMark + "DROP INDEX CONCURRENTLY IF EXISTS @schema@.t_n;\nCREATE INDEX CONCURRENTLY t_n ON @schema@.t (n);\n"
)

// runScripts applies scripts to the schema s, numbered 3, 6, 9 and so on.
func runScripts(ctx context.Context, url string, bodies ...string) ([]string, error) {
	config, err := pg.NewConfig(url)
	if err != nil {
		return nil, err
	}
	steps := make([]step, len(bodies))
	for i, body := range bodies {
		if steps[i], err = newStep("s", 3*i, fmt.Sprintf("%d_x", 3*(i+1)), body); err != nil {
			return nil, err
		}
	}
	return migrator{config, "s"}.run(ctx, steps)
}

// busyTable returns a database with the table t, and an open transaction that has written to it.
func busyTable(t *testing.T) (string, pgx.Tx) {
	db := testenv.Database(t)
	_, err := runScripts(t.Context(), db, tableScript)
	require.NoError(t, err)
	conn, err := pgx.Connect(t.Context(), db)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	require.NoError(t, err)
	_, err = tx.Exec(t.Context(), "INSERT INTO s.t VALUES (1)")
	require.NoError(t, err)
	return db, tx
}

func waitUntilBlocked(t *testing.T, db string) {
	testenv.Eventually(t, "the migration to wait", func() bool {
		return testenv.Value[bool](t, db, `SELECT count(*) > 0 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)
	})
}

func TestALongTransactionDelaysTheMigrationAndNoWriter(t *testing.T) {
	t.Parallel()
	db, long := busyTable(t)
	var migrating sync.WaitGroup
	migrating.Go(func() {
		applied, err := runScripts(t.Context(), db, tableScript, alterScript)
		assert.NoError(t, err)
		assert.Equal(t, []string{"6_x"}, applied)
	})
	waitUntilBlocked(t, db)
	testenv.Exec(t, db, "INSERT INTO s.t VALUES (2)")
	assert.Contains(t, testenv.Value[string](t, db, oldestSQL, "s", false), fmt.Sprint("process ", long.Conn().PgConn().PID(), ","))
	require.NoError(t, long.Commit(t.Context()))
	migrating.Wait()
}

func TestAnInterruptedIndexBuildIsRunAgainByOneOfMany(t *testing.T) {
	t.Parallel()
	db, long := busyTable(t)
	ctx, interrupt := context.WithCancel(t.Context())
	var migrating sync.WaitGroup
	migrating.Go(func() {
		_, err := runScripts(ctx, db, tableScript, indexScript)
		assert.Error(t, err)
	})
	waitUntilBlocked(t, db)
	interrupt()
	migrating.Wait()
	const valid = `SELECT indisvalid FROM pg_index WHERE indexrelid = 's.t_n'::regclass`
	require.False(t, testenv.Value[bool](t, db, valid))
	require.NoError(t, long.Commit(t.Context()))

	results := make([][]string, 4)
	for i := range results {
		migrating.Go(func() {
			var err error
			results[i], err = runScripts(t.Context(), testenv.ViaPgBouncer(t, db), tableScript, indexScript)
			assert.NoError(t, err)
		})
	}
	migrating.Wait()
	assert.Equal(t, []string{"6_x"}, slices.Concat(results...))
	assert.True(t, testenv.Value[bool](t, db, valid))
}

func TestAnIndexIsBuiltThroughAPoolOfOne(t *testing.T) {
	t.Parallel()
	db := testenv.Database(t)
	pooled := testenv.StartPgBouncer(t, db, "default_pool_size = 1").URL
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	applied, err := runScripts(ctx, pooled, tableScript, indexScript)
	require.NoError(t, err)
	assert.Equal(t, []string{"3_x", "6_x"}, applied)
	assert.True(t, testenv.Value[bool](t, db, `SELECT indisvalid FROM pg_index WHERE indexrelid = 's.t_n'::regclass`))

	// A long build would keep the only connection from the application.
	testenv.Exec(t, db, "INSERT INTO s.t SELECT generate_series(1, 50000)")
	_, err = runScripts(ctx, pooled, tableScript, indexScript, indexScript)
	require.ErrorContains(t, err, "migrate over a direct connection")
}
